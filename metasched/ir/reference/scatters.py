"""A scatter, or a reduction with `where=(X[k] == b)`, in time that follows its terms.

Both mean a reduction over all terms at every point. Here each point gets a list of the terms that
may count there, and the reduction, conditions and all, runs over that list alone.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from metasched.errors import BoundsError
from metasched.ir.algebra.equalities import solutions, unmasked
from metasched.ir.bounds.safety import obligations, written_element
from metasched.ir.dtypes import DType
from metasched.ir.nodes import FALSE, TRUE, Call, Const, Dim, Node, Var, loads_in
from metasched.ir.operations import Op
from metasched.ir.reference.exact import identities
from metasched.ir.reference.operations import Array, cast
from metasched.ir.reference.points import Scope
from metasched.ir.reference.semantics import Interval, Terms
from metasched.ir.reference.stage import BOX_POINTS, Box, StageEvaluation, all_hold
from metasched.ir.tensor import Combiner, Definition, Reduction, ReductionKind

_WITH_INDEX = (ReductionKind.ARGMAX, ReductionKind.ARGMIN)


@lru_cache(maxsize=256)
def scattered_indices(definition: Definition) -> dict[Var, Node]:
    """For each axis along which a term counts at one point at most, the index of that point."""
    reduction = definition.value
    if not isinstance(reduction, Reduction):
        return {}
    if reduction.scatter:
        return dict(definition.scattered.items())
    if reduction.scan or reduction.rank_axis is not None:
        return {}
    variables = [variable for bound in reduction.bounds for variable in bound.variables]
    if any(x.reads for x in reduction.bounds) or not all(isinstance(v, Dim) for v in variables):
        return {}
    tests = list(reduction.conditions)
    if reduction.kind not in _WITH_INDEX:
        tests += unmasked(reduction.values, identities(reduction))[0]
    found = solutions(tests, definition.axes, reduction.axes)
    indices = {axis: solution.value for axis, solution in found.items()}
    # A bad read in another test is an error even at the points that a term does not go to.
    unseen = set(loads_in(tests)) - set(loads_in(indices.values()))
    return {} if indices and any(x.load in unseen for x in obligations(definition)) else indices


def is_scatter(definition: Definition) -> bool:
    value = definition.value
    return isinstance(value, Reduction) and bool(value.scatter or scattered_indices(definition))


class _Lists(NamedTuple):
    """The numbers of the terms that may count, in one run for each place, in their order."""

    terms: Array
    places: Array
    starts: Array
    counts: Array


class ScatterEvaluation(StageEvaluation):
    """The terms go alike to all points of a *row*. The other axes number the *places* of rows.

    Arrays have one axis for places, those of a row, and one for terms.
    """

    def __init__(
        self, scope: Scope, definition: Definition, names: Mapping[object, str], box: Box
    ) -> None:
        super().__init__(scope, definition, names, box)
        assert isinstance(definition.value, Reduction)
        self._written, self._indices = definition.value, scattered_indices(definition)
        self._guards = self._written.conditions if self._written.scatter else ()
        self._reduction = _as_plain_reduction(self._written, self._indices)
        used = {v for root in (*self._indices.values(), *self._guards) for v in root.variables}
        sides = dict[Var, range](zip(definition.axes, box, strict=True))
        self._places = {a: side for a, side in sides.items() if a in used or a in self._indices}
        self._row = {axis: side for axis, side in sides.items() if axis not in self._places}
        self._ndim = len(self._row) + 2
        self._row_points = {
            axis: self._along(n, side) for n, (axis, side) in enumerate(self._row.items(), 1)
        }
        bounds = [int(each[0].item()) for each in self._values(self._written.bounds, {})]
        self._steps = dict[Var, range](
            zip(self._written.axes, map(range, bounds[::2], bounds[1::2]), strict=True)
        )

    def run(self) -> list[Interval]:
        is_small = _volume(self._places) * _volume(self._row) * _volume(self._steps) <= BOX_POINTS
        if (is_small and not self._written.scatter) or (lists := self._lists()) is None:
            return StageEvaluation(self._scope, self._definition, self._names, self._box).run()
        results = self._untouched()
        for chosen, width in self._batches(lists.counts):
            folded = self._folded(lists, chosen, width)
            for planes, value in zip(results, folded[-len(results) :], strict=True):
                if len(value) > len(planes):
                    planes.append(planes[0].copy())
                for plane, part in zip(planes, (value[0], value[-1]), strict=False):
                    plane[lists.places[chosen]] = part
        stored = [*self._places, *self._row]
        shape = [len(side) for side in (*self._places.values(), *self._row.values())]
        order = [stored.index(axis) for axis in self._definition.axes]
        return [
            tuple(cast(x, tensor.dtype).reshape(shape).transpose(order).copy() for x in planes)
            for planes, tensor in zip(results, self._definition.outputs, strict=True)
        ]

    def _lists(self) -> _Lists | None:
        """None if a read in an index is bad, where only the whole walk can tell if that matters."""
        updates = {a: side for a, side in self._places.items() if a not in self._indices}
        count = _volume(updates | self._steps) if _volume(self._row) else 0
        places, terms = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for first in range(0, count, BOX_POINTS):
            numbers = np.arange(first, min(first + BOX_POINTS, count))
            point = _points(updates | self._steps, numbers.reshape(-1, *(1,) * (self._ndim - 1)))
            if (destination := self._destination(point)) is None:
                return None
            owners, reached = self._reached(destination, len(numbers))
            places.append(reached)
            terms.append(numbers[owners] % _volume(self._steps))
        every_place = np.concatenate(places)
        # NumPy sorts 16-bit keys in linear time.
        keys = every_place.astype(np.min_scalar_type(max(_volume(self._places) - 1, 0)))
        counts = np.bincount(every_place, minlength=_volume(self._places))
        # A user's reducer may round an initial value even as it takes in the identity.
        rounds = self._written.combiner and self._written.scatter and self._written.scatter.initial
        listed = np.arange(len(counts)) if rounds else np.flatnonzero(counts)
        ordered = np.concatenate(terms)[np.argsort(keys, kind="stable")]
        return _Lists(ordered, listed, (np.cumsum(counts) - counts)[listed], counts[listed])

    def _destination(self, point: dict[Var, Array]) -> dict[Var, Interval] | None:
        """The index along each axis of the places. It is -1 for an update that does not count."""
        indices = list(self._indices.values())
        if self._written.scatter:
            values = self._values([*self._guards, *indices], point, (), len(self._guards))
            guards, values = values[: len(self._guards)], values[len(self._guards) :]
            self._refuse_bad_writes(values, [guard[0] for guard in guards])
            for guard in guards:
                values = [tuple(np.where(guard[-1], end, -1) for end in each) for each in values]
        else:
            marked = self._scope.evaluate(indices, point, self._ndim)
            if any(each.faults is not None for each in marked):
                return None
            values = [each.value for each in marked]
        found = dict(zip(self._indices, values, strict=True))
        return {axis: found.get(axis) or (point[axis],) for axis in self._places}

    def _refuse_bad_writes(self, indices: Sequence[Interval], guards: Sequence[Array]) -> None:
        element = written_element(self._definition)
        shape = tuple(int(size[0].item()) for size in self._values(element.source.extents, {}))
        sizes = dict[Var, int](zip(self._definition.axes, shape, strict=True))
        for axis, ends in zip(self._indices, indices, strict=True):
            is_bad = (ends[-1] < 0) | (ends[0] >= sizes[axis])
            if np.logical_and.reduce(np.broadcast_arrays(is_bad, *guards)).any():
                raise BoundsError(self._describe_bad_access("writes", element, shape))

    def _reached(self, destination: Mapping[Var, Interval], count: int) -> tuple[Array, Array]:
        """Pairs of an update and a place. An index that rounding leaves open reaches several."""
        owners, places = np.arange(count), np.zeros(count, np.int64)
        for axis, side in self._places.items():
            low, high = (np.broadcast_to(destination[axis][n].ravel(), count) for n in (0, -1))
            first = low[owners].clip(side.start, side.stop) - side.start
            spans = high[owners].clip(side.start - 1, side.stop - 1) - side.start - first + 1
            further = np.arange(spans.sum()) - np.repeat(np.cumsum(spans) - spans, spans)
            places = np.repeat(places * len(side) + first, spans) + further
            owners = np.repeat(owners, spans)
        return owners, places

    def _untouched(self) -> list[list[Array]]:
        """The results at places that no term goes to."""
        count, row = _volume(self._places), [len(side) for side in self._row.values()]
        values: list[Interval] = [(each,) for each in identities(self._reduction)]
        if self._written.kind in _WITH_INDEX:
            values.insert(0, (np.array(-1),))
        elif self._written.scatter and self._written.scatter.initial and count * _volume(self._row):
            places = np.arange(count).reshape(-1, *(1,) * (self._ndim - 1))
            initial = self._values(self._written.scatter.initial, self._point_of(places))
            values = [tuple(end[..., 0] for end in each) for each in initial]
        return [
            [np.broadcast_to(end, (count, *row)).copy() for end in value]
            for value in values[-len(self._written.dtypes) :]
        ]

    def _batches(self, counts: Array) -> Iterator[tuple[Array, int]]:
        """Lists that are about equally long, and a length that none of them exceeds."""
        classes = np.frexp(counts)[1]
        for size in np.unique(classes) if _volume(self._row) else ():
            members = np.flatnonzero(classes == size)
            width = int(counts[members].max())
            step = max(BOX_POINTS // (max(width, 1) * _volume(self._row)), 1)
            yield from ((members[n : n + step], width) for n in range(0, len(members), step))

    def _folded(self, lists: _Lists, chosen: Array, width: int) -> Sequence[Interval]:
        places, starts, counts = (
            x[chosen].reshape(-1, *(1,) * (self._ndim - 1)) for x in lists[1:]
        )
        point, reduction = self._point_of(places), self._reduction
        sizes = (len(chosen), *map(len, self._row.values()))

        def spread(value: Interval, length: int) -> Interval:
            return tuple(np.broadcast_to(end, (*sizes, length)) for end in value)

        def parts() -> Iterator[Terms]:
            if reduction.scatter and reduction.scatter.initial:
                initial = self._values(reduction.scatter.initial, point)
                yield Terms(tuple(spread(each, 1) for each in initial), None, None)
            step = max(BOX_POINTS // math.prod(sizes), 1)
            for first in range(0, width, step):
                ranks = np.arange(first, min(first + step, width))
                numbers = lists.terms[starts + np.minimum(ranks, counts - 1)]
                inner = point | _points(self._steps, numbers)
                masks, tests = [(ranks < counts,)], len(reduction.conditions)
                values = self._values(
                    [*reduction.conditions, *reduction.values], inner, masks, tests
                )
                values, active = values[tests:], all_hold([*masks, *values[:tests]])
                position = inner[reduction.axes[0]] if len(reduction.axes) == 1 else numbers
                yield Terms(
                    tuple(spread(each, len(ranks)) for each in values),
                    active and spread(active, len(ranks)),
                    spread((position,), len(ranks))[0] if reduction.kind in _WITH_INDEX else None,
                )

        # A schedule may give a user's reducer the identity in place of every other term.
        length = _volume(self._steps) if reduction.combiner else width
        return self._scope.semantics.fold(reduction, parts(), length + 1)

    def _point_of(self, places: Array) -> dict[Var, Array]:
        return _points(self._places, places) | self._row_points


def _volume(sides: Mapping[Var, range]) -> int:
    return math.prod(map(len, sides.values()))


def _points(sides: Mapping[Var, range], numbers: Array) -> dict[Var, Array]:
    """The points that have these numbers, in row-major order."""
    point = {}
    for axis, side in reversed(list(sides.items())):
        numbers, step = np.divmod(numbers, len(side))
        point[axis] = step + side.start
    return point


def _as_plain_reduction(reduction: Reduction, indices: Mapping[Var, Node]) -> Reduction:
    """With a scatter's indices as conditions. The last value is the latest with a flag set."""
    if not reduction.scatter:
        return reduction
    arrives = [Call(Op.EQ, (index, axis), DType.BOOL) for axis, index in indices.items()]
    reduction = replace(reduction, conditions=(*reduction.conditions, *arrives))
    if reduction.kind is not ReductionKind.LAST:
        return reduction
    assert reduction.scatter
    (value,), initial = reduction.values, reduction.scatter.initial
    left, right = (
        tuple(Var.unique(side, each.limits, each) for each in (DType.BOOL, value.dtype))
        for side in ("earlier", "later")
    )
    is_set = Call(Op.OR, (left[0], right[0]), DType.BOOL)
    latest = Call(Op.SELECT, (right[0], right[1], left[1]), value.dtype)
    identity = (Const(False, DType.BOOL), Const(0, value.dtype))
    return replace(
        reduction,
        kind=ReductionKind.CUSTOM,
        values=(TRUE, value),
        combiner=Combiner(left, right, (is_set, latest), identity, commutative=False),
        scatter=replace(reduction.scatter, initial=(FALSE, *initial) if initial else ()),
    )
