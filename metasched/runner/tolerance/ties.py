"""Whether an `argmax` index may be right, where several terms come within tolerance of the best."""

from dataclasses import replace

import numpy as np

from metasched.ir.nodes import Var
from metasched.ir.reference.operations import Array
from metasched.ir.reference.points import Scope
from metasched.ir.tensor import Reduction, ReductionKind, Tensor
from metasched.runner.tolerance.extremes import ranks
from metasched.runner.tolerance.intervals import is_point
from metasched.runner.tolerance.rankings import RankedTies


def needed_for_ties(tensor: Tensor) -> set[Tensor]:
    """What `Ties` reads to judge this output; nothing, unless it is an index of a best term."""
    definition = tensor.definition
    if not (definition and isinstance(definition.value, Reduction)):
        return set()
    indexed = definition.value.kind in (ReductionKind.ARGMAX, ReductionKind.ARGMIN)
    indexed |= definition.value.rank_axis is not None
    is_index = indexed and tensor is definition.outputs[0]
    return {*definition.outputs, *definition.reads} if is_index else set()


def ties_of(index: Tensor, scope: Scope) -> "Ties | RankedTies":
    assert index.definition and isinstance(index.definition.value, Reduction)
    return (Ties if index.definition.value.rank_axis is None else RankedTies)(index, scope)


class Ties:
    """An index's interval also holds the losers between rivals, so their terms are looked up."""

    def __init__(self, index: Tensor, scope: Scope) -> None:
        definition, tensors = index.definition, scope.tensors
        assert definition and isinstance(definition.value, Reduction)
        self._reduction = definition.value
        self._scope = replace(scope, tensors={t: tensors[t] for t in definition.reads})
        low, high = tensors[index]
        self._points = np.flatnonzero(low < high)
        in_box = np.unravel_index(self._points, low.shape) if low.ndim else ()
        coordinates = map(np.add, in_box, scope.origins.get(index, (0,) * low.ndim))
        self._axes: dict[Var, Array] = dict(zip(definition.axes, coordinates, strict=True))
        self._winning = tuple(end.ravel()[self._points] for end in tensors[definition.outputs[1]])

    def losers(self, indices: Array) -> Array:
        """The flat positions of the indices whose terms cannot be the extreme."""
        reduction = self._reduction
        chosen = indices.ravel()[self._points]
        axes, rest, judged = dict(self._axes), chosen, chosen != -1
        for axis in reversed(reduction.axes):
            if len(reduction.axes) == 1:
                axes[axis] = chosen
                continue
            start, stop = (x.value for x in self._scope.evaluate((axis.start, axis.stop), axes, 1))
            judged = judged & is_point(start) & is_point(stop)
            rest, step = np.divmod(rest, np.maximum(stop[0] - start[0], 1))
            axes[axis] = start[0] + step
        term, *conditions = self._scope.evaluate(reduction.values + reduction.conditions, axes, 1)
        greatest_wins = reduction.kind is ReductionKind.ARGMAX
        stored = tuple(end.astype(self._winning[0].dtype) for end in term.value)
        wins = ranks(stored, greatest_wins)[1] >= ranks(self._winning, greatest_wins)[0]
        for condition in conditions:
            wins = wins & condition.value[-1]
        return np.asarray(self._points[judged & ~wins])
