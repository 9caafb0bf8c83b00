"""A top-k or a sort: the terms of some whole rows at a time, which the semantics then rank."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from metasched.ir.reference.operations import cast
from metasched.ir.reference.points import Scope
from metasched.ir.reference.semantics import Interval
from metasched.ir.reference.stage import BOX_POINTS, Box, StageEvaluation
from metasched.ir.sizes import size_value
from metasched.ir.tensor import Definition, Reduction, ReductionKind, Tensor


def evaluate_ranking(
    scope: Scope, definition: Definition, names: Mapping[object, str], box: Box
) -> list[Interval]:
    """The indices and the values, at the points in `box`."""
    ranking, shape = definition.value, tuple(map(len, box))
    assert isinstance(ranking, Reduction) and ranking.rank_axis is not None
    axis, largest = ranking.rank_axis, ranking.kind is ReductionKind.LARGEST
    results = [[np.empty(shape, tensor.dtype.numpy)] for tensor in definition.outputs]
    terms = _stage_of_terms(definition, ranking, axis)
    names = {**names, terms: names[definition]}
    whole_row = range(size_value(ranking.axes[0].stop, scope.dims))
    for rows in _few_rows(_with(box, axis, whole_row), axis) if math.prod(shape) else ():
        (values,) = StageEvaluation(scope, terms, names, rows).run()
        ranked = scope.semantics.rank(tuple(np.moveaxis(x, axis, -1) for x in values), largest)
        sides = zip(_with(rows, axis, box[axis]), box, strict=True)
        region = tuple(slice(own.start - side.start, own.stop - side.start) for own, side in sides)
        for planes, ends, tensor in zip(results, ranked, definition.outputs, strict=True):
            if len(ends) > len(planes):
                planes.append(planes[0].copy())
            for plane, end in zip(planes, (ends[0], ends[-1]), strict=False):
                wanted = end[..., box[axis].start : box[axis].stop]
                plane[region] = cast(np.moveaxis(wanted, -1, axis), tensor.dtype)
    return [tuple(planes) for planes in results]


def _stage_of_terms(definition: Definition, ranking: Reduction, axis: int) -> Definition:
    axes = (*definition.axes[:axis], *ranking.axes, *definition.axes[axis + 1 :])
    (term,) = ranking.values
    output = Tensor("terms", tuple(each.stop for each in axes), term.dtype, term.dtype.limits)
    return Definition(definition.name, axes, term, (output,))


def _few_rows(box: Box, axis: int) -> Iterator[Box]:
    """The box in parts that are whole along the axis, and small enough to bound the memory."""
    cut = next((n for n, side in enumerate(box) if n != axis and len(side) > 1), None)
    if cut is None or math.prod(map(len, box)) <= BOX_POINTS:
        yield box
        return
    middle = len(box[cut]) // 2
    for half in (box[cut][:middle], box[cut][middle:]):
        yield from _few_rows(_with(box, cut, half), axis)


def _with(box: Box, axis: int, side: range) -> Box:
    return (*box[:axis], side, *box[axis + 1 :])
