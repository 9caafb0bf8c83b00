"""Where an access first leaves its tensor, and which values lead it there."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from metasched.ir.bounds.safety import Obligation
from metasched.ir.nodes import MAX_EXTENT, Load, Node, Var, loads_in
from metasched.ir.reference.operations import Array
from metasched.ir.reference.points import Scope
from metasched.ir.sizes import size_value
from metasched.ir.tensor import Axis, Tensor

_BATCH_POINTS = 1 << 16
# An error should not take much longer than a few seconds to be worded.
_MOST_POINTS = 1 << 27
_MOST_READS_SHOWN = 4

Points = dict[Var, Array]
"""The value of each axis, at each of several points."""


def tensors_behind(obligation: Obligation) -> set[Tensor]:
    """What `describe_fault` reads. The tensor that is indexed is seldom among them."""
    return {tensor for node in _deciding(obligation) for tensor in node.reads}


def describe_fault(
    obligation: Obligation, scope: Scope, names: Mapping[object, str], row: int | None = None
) -> str | None:
    """The first index that breaks the obligation, in row-major order, or None if none is found.

    With a `row`, it looks only there along the first axis, as at one step of a recurrence.
    """
    subscript = obligation.load.args[obligation.axis]
    limit = obligation.load.source.extents[obligation.axis]
    varying = {variable for node in _deciding(obligation) for variable in node.variables}
    visited = 0
    axes = obligation.axes
    outer: Points = {} if row is None else {axes[0]: np.array([row])}
    for points in _batches(axes[len(outer) :], varying, outer, scope):
        index, size, *path = _evaluate([subscript, limit, *obligation.written_path], points, scope)
        is_fault = np.logical_and.reduce([(index < 0) | (index >= size), *path])
        if is_fault.any():
            first = int(is_fault.argmax())
            point = {axis: values[first : first + 1] for axis, values in points.items()}
            return f"the index is {index[first]}{_origin(subscript, point, scope, names)}"
        visited += index.size
        if visited > _MOST_POINTS:
            break
    return None


def _deciding(obligation: Obligation) -> list[Node]:
    bounds = [bound for axis in obligation.axes for bound in (axis.start, axis.stop)]
    return [obligation.load.args[obligation.axis], *obligation.written_path, *bounds]


def _batches(
    axes: Sequence[Axis], varying: Collection[Var], outer: Points, scope: Scope
) -> Iterator[Points]:
    """The points of `axes` inside each outer point. One that is not `varying` only starts."""
    if not axes:
        yield outer
        return
    axis, *inner_axes = axes
    starts, stops = _evaluate([axis.start, axis.stop], outer, scope)
    # Unsigned, the difference is right even where it overflows int64.
    lengths = np.minimum((stops - starts).view(np.uint64), MAX_EXTENT if axis in varying else 1)
    lengths = np.where(starts < stops, lengths.astype(np.int64), 0)
    # All the outer points' steps are numbered in one run, which is cut into batches.
    ends = np.cumsum(lengths)
    for first in range(0, ends[-1], _BATCH_POINTS):
        numbers = np.arange(first, min(first + _BATCH_POINTS, ends[-1]))
        owners = np.searchsorted(ends, numbers, side="right")
        steps = numbers - (ends - lengths)[owners]
        points = {each: values[owners] for each, values in outer.items()}
        yield from _batches(inner_axes, varying, points | {axis: starts[owners] + steps}, scope)


def _evaluate(roots: Sequence[Node], points: Points, scope: Scope) -> list[Array]:
    count = max(map(len, points.values()), default=1)
    with np.errstate(all="ignore"):
        results = scope.evaluate(roots, points, ndim=1)
    return [np.broadcast_to(result.value[0], count) for result in results]


def _origin(subscript: Node, point: Points, scope: Scope, names: Mapping[object, str]) -> str:
    """The axes and the elements on which the index depends, through a ragged axis's bounds too."""
    roots = [subscript]
    for axis in point:
        if isinstance(axis, Axis) and axis in subscript.variables:
            roots += [axis.start, axis.stop]
    axes = [axis for axis in point if any(axis in root.variables for root in roots)]
    place = ", ".join(f"{axis.name} = {point[axis][0]}" for axis in axes)
    elements = (_element(load, point, scope, names) for load in loads_in(roots))
    shown = " and ".join(list(dict.fromkeys(filter(None, elements)))[:_MOST_READS_SHOWN])
    return (place and f" at {place}") + (shown and f", where {shown}")


def _element(load: Load, point: Points, scope: Scope, names: Mapping[object, str]) -> str | None:
    """None for a read that `where` excludes, and that has no element."""
    value, *position = (each[0] for each in _evaluate([load, *load.args], point, scope))
    shape = [size_value(extent, scope.dims) for extent in load.source.extents]
    if not all(0 <= index < size for index, size in zip(position, shape, strict=True)):
        return None
    return f"{names[load.source]}[{', '.join(map(str, position)) or '()'}] = {value}"
