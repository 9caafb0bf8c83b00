"""A scan, or a reduction over a triangle that amounts to one, in linear time."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from metasched.ir.algebra import index
from metasched.ir.algebra.diagonals import find_diagonal
from metasched.ir.bounds.domain import Domain
from metasched.ir.nodes import Var
from metasched.ir.reference.operations import Array
from metasched.ir.reference.points import Scope
from metasched.ir.reference.prefixes import Prefixes
from metasched.ir.reference.semantics import Interval, Terms
from metasched.ir.reference.stage import BOX_POINTS, Box, StageEvaluation, all_hold, place_in
from metasched.ir.tensor import Definition, Direction, Reduction, ReductionKind


class Running(NamedTuple):
    """The directions in which a stage's totals run, the outermost first.

    For each reduction axis, `newest` has the `(slope, offset)` of the line that gives, from the
    place along its direction, how far into the axis's range that point's new term lies.
    """

    directions: tuple[Direction, ...]
    newest: tuple[tuple[int, int], ...] = ()

    def sources(self, box: Box, shape: Sequence[int]) -> Box:
        """The points whose terms the box's results take."""
        sides = list(box)
        for axis, reverse in self.directions:
            sides[axis] = range(box[axis].start, shape[axis]) if reverse else range(box[axis].stop)
        return tuple(sides)


def running_totals(definition: Definition) -> Running | None:
    """None unless the stage is a scan, or each axis of its reduction has a diagonal."""
    reduction, rank = definition.value, len(definition.axes)
    if not isinstance(reduction, Reduction):
        return None
    if reduction.scan:
        return Running((reduction.scan,))
    if not reduction.axes or reduction.kind in (ReductionKind.ARGMAX, ReductionKind.ARGMIN):
        return None
    limits = (*reduction.bounds, *reduction.conditions)
    if any(bound.reads for bound in reduction.bounds) or not any(
        limit.variables.intersection(definition.axes) for limit in limits
    ):
        return None
    domain = Domain(definition, ())
    counters = list(domain.extents)
    spatial = {counter: domain.extents[counter] for counter in counters[:rank]}
    values, conditions = domain.normalize(reduction.values), domain.normalize(reduction.conditions)
    directions, newest = [], []
    for counter in counters[rank:]:
        others = [domain.extents[other] for other in counters[rank:] if other is not counter]
        extent = domain.extents[counter]
        diagonal = find_diagonal(spatial, counter, extent, [*values, *others], conditions)
        if diagonal is None:
            return None
        offset, slopes = index.terms_of(diagonal.newest)
        directions.append(Direction(counters.index(diagonal.axis), diagonal.reverse))
        newest.append((slopes.get(diagonal.axis, 0), offset))
    return Running(tuple(directions), tuple(newest))


class ScanEvaluation(StageEvaluation):
    """`shape` is the whole stage's."""

    def __init__(
        self,
        scope: Scope,
        definition: Definition,
        names: Mapping[object, str],
        box: Box,
        running: Running,
        shape: Sequence[int],
    ) -> None:
        super().__init__(scope, definition, names, box)
        assert isinstance(definition.value, Reduction)
        self._reduction, self._running, self._whole = definition.value, running, shape
        self._ndim = len(box)

    def _attempt(self, box: Box, as_product: bool) -> Sequence[Interval] | int:
        """A box is halved only across the directions, since each half would start from the edge."""
        directions, sources = self._running.directions, self._running.sources(box, self._whole)
        along = tuple(direction.axis for direction in reversed(directions))
        across = [axis for axis, side in enumerate(box) if len(side) > 1 and axis not in along]
        if across and math.prod(map(len, sources)) > BOX_POINTS:
            return across[0]
        flipped = tuple(axis for axis, reverse in directions if reverse)
        sizes, wanted = tuple(map(len, sources)), tuple(map(place_in, sources, box))

        def in_order(value: Interval) -> Interval:
            return tuple(np.flip(np.broadcast_to(end, sizes), flipped) for end in value)

        values, active = self._new_terms(sources)
        terms = Terms(tuple(map(in_order, values)), active and in_order(active), None)
        # A reduction's terms count in the order of its axis, whichever way its totals grow.
        prefixes = Prefixes(along, frozenset(flipped if self._reduction.axes else ()))
        results = self._scope.semantics.scan(self._reduction, terms, prefixes)
        return [tuple(end[wanted] for end in in_order(value)) for value in results]

    def _new_terms(self, box: Box) -> tuple[list[Interval], Interval | None]:
        """The term that each point adds, and where it counts."""
        reduction, spatial = self._reduction, self._definition.axes
        axes: dict[Var, Array] = {axis: self._along(n, box[n]) for n, axis in enumerate(spatial)}
        masks: list[Interval] = []
        lines = zip(reduction.axes, self._running.directions, self._running.newest, strict=False)
        for axis, direction, (slope, offset) in lines:
            (start,), (stop,) = self._values((axis.start, axis.stop), axes)
            k = axes[axis] = start + slope * axes[spatial[direction.axis]] + offset
            masks.append(((start <= k) & (k < stop),))
        count = len(reduction.conditions)
        values = self._values([*reduction.conditions, *reduction.values], axes, masks, count)
        return values[count:], all_hold([*masks, *values[:count]])
