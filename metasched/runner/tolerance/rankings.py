"""What a top-k or a sort of inexact terms may give. Terms whose intervals overlap may swap."""

from dataclasses import replace

import numpy as np

from metasched.ir.nodes import Var
from metasched.ir.reference.exact import Exact
from metasched.ir.reference.operations import Array
from metasched.ir.reference.points import Scope
from metasched.ir.reference.semantics import Interval
from metasched.ir.tensor import Reduction, ReductionKind, Tensor
from metasched.runner.tolerance.extremes import ranks
from metasched.runner.tolerance.intervals import between, is_float, is_unknown


def rank_intervals(terms: Interval, largest: bool) -> list[Interval]:
    """The indices and the values that may stand at each rank, along the last axis."""
    if len(terms) == 1:
        return Exact().rank(terms, largest)
    low, high = terms
    if is_float(high):
        high = np.where(is_unknown(terms), high.dtype.type(np.nan), high)
    # No value of any rank falls when a term rises, so the ends can be sorted apart.
    ends = [np.sort(end)[..., :: -1 if largest else 1] for end in (low, high)]
    return [_rivals(terms, largest), between(*ends)]


def _rivals(terms: Interval, largest: bool) -> Interval:
    """Terms that overlap, directly or through others, may take each other's ranks."""
    indices = np.broadcast_to(np.arange(terms[0].shape[-1]), terms[0].shape)
    earliest, latest = _places(terms, indices, largest)
    order = np.argsort(earliest)
    earliest, latest = (np.take_along_axis(x, order, -1) for x in (earliest, latest))
    starts_group = np.ones(order.shape, bool)
    starts_group[..., 1:] = np.maximum.accumulate(latest, -1)[..., :-1] < earliest[..., 1:]
    starts, group = np.flatnonzero(starts_group), np.cumsum(starts_group) - 1
    ends = [pick.reduceat(order.ravel(), starts)[group] for pick in (np.minimum, np.maximum)]
    return between(*(end.reshape(order.shape) for end in ends))


def _places(terms: Interval, indices: Array, largest: bool) -> tuple[Array, Array]:
    """Each term's two ends, numbered in the order of the ranking, in which indices break ties."""
    low, high = ranks(terms, greatest_wins=True)
    ends = np.stack((~high, ~low) if largest else (low, high), -1).reshape(*low.shape[:-1], -1)
    order = np.lexsort((np.repeat(indices, 2, -1), ends))
    places = np.empty_like(order)
    np.put_along_axis(places, order, np.arange(order.shape[-1]), -1)
    return places[..., 0::2], places[..., 1::2]


class RankedTies:
    """As `Ties`, for a ranking. The chosen terms must also differ, and may stand in their order."""

    def __init__(self, index: Tensor, scope: Scope) -> None:
        definition, tensors = index.definition, scope.tensors
        assert definition and isinstance(definition.value, Reduction)
        self._ranking, self._values = definition.value, tensors[definition.outputs[1]]
        self._scope = replace(scope, tensors={t: tensors[t] for t in definition.reads})
        shape = self._values[0].shape
        origin = scope.origins.get(index, (0,) * len(shape))
        coordinates = map(np.add, np.indices(shape, sparse=True), origin)
        self._axes: dict[Var, Array] = dict(zip(definition.axes, coordinates, strict=True))

    def losers(self, indices: Array) -> Array:
        """The flat positions of the indices whose terms cannot have that rank."""
        ranking, shape, dtype = self._ranking, self._values[0].shape, self._values[0].dtype
        axis, chosen = ranking.rank_axis, indices.reshape(shape)
        assert axis is not None
        axes = {**self._axes, ranking.axes[0]: chosen}
        (term,) = self._scope.evaluate(ranking.values, axes, len(shape))
        terms = tuple(np.broadcast_to(end, shape).astype(dtype) for end in term.value)
        (low, high), (least, greatest) = (ranks(x, True) for x in (terms, self._values))
        rows = tuple(np.moveaxis(end, axis, -1) for end in terms)
        largest = ranking.kind is ReductionKind.LARGEST
        misplaced = _misplaced(rows, np.moveaxis(chosen, axis, -1), largest)
        return np.flatnonzero((high < least) | (low > greatest) | np.moveaxis(misplaced, -1, axis))


def _misplaced(terms: Interval, indices: Array, largest: bool) -> Array:
    """Where an index comes again, or its term surely belongs before an earlier one."""
    earliest, latest = _places(terms, indices, largest)
    order = np.argsort(indices, kind="stable")
    is_repeat = np.diff(np.take_along_axis(indices, order, -1), prepend=-1) == 0
    repeated = np.empty_like(is_repeat)
    np.put_along_axis(repeated, order, is_repeat, -1)
    return np.asarray(repeated | (np.maximum.accumulate(earliest, -1) > latest))
