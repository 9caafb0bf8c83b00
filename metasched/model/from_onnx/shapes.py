"""Operators that make constants, or that only change how a tensor is indexed."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.open_sizes import Size, is_open
from metasched.model.builder.axes import axes_of, axis_of, distinct_axes_of
from metasched.model.builder.operations import broadcast, pointwise
from metasched.model.builder.padding import diagonals
from metasched.model.builder.sizes import positions, size_tensor
from metasched.model.builder.views import (
    reshape,
    sliced,
    split,
    tile,
    transpose,
    with_new_axes,
    with_size_inferred,
    without,
)
from metasched.model.from_onnx.node import (
    OnnxNode,
    converts,
    dtype_of,
)
from metasched.model.graph.assumptions import broadcast_shapes, maximum, require_at_least
from metasched.model.graph.buffers import TensorView, constant
from metasched.runtime.memory import machine_memory


@converts("Identity")
def _identity(node: OnnxNode) -> TensorView:
    return node[0]


@converts("Constant")
def _constant(node: OnnxNode) -> TensorView:
    ((name, value),) = node.attributes.items()
    if isinstance(value, TensorView):
        return value
    if not name.startswith(("value_float", "value_int")):
        raise ModelError(f"its {name} is not supported")
    return constant(value, DType.INT64 if "int" in name else DType.FLOAT32)


@converts("ConstantOfShape")
def _constant_of_shape(node: OnnxNode) -> TensorView:
    value = node("value", constant(0, DType.FLOAT32))
    return broadcast(reshape(value, ()), tuple(node.listed(0, "")))


@converts("Shape")
def _shape(node: OnnxNode) -> TensorView:
    return size_tensor(node[0].shape[node("start") : node("end")])


@converts("Size")
def _size(node: OnnxNode) -> TensorView:
    return size_tensor(node[0].size)


@converts("Range")
def _range(node: OnnxNode) -> TensorView:
    (start,), (limit,), (step,) = (node.listed(n, "") for n in range(3))
    if is_open(start, limit, step):
        return _open_range(start, limit, step, node[0].dtype)
    # A float could not hold the quotient of large integers exactly.
    steps = (limit - start) / step if node[0].dtype.is_float else Fraction(limit - start, step)
    count = max(math.ceil(steps), 0)
    if 8 * count > machine_memory():
        raise ModelError(f"its {count} elements would not fit into memory")
    return constant(start + np.arange(count) * step, node[0].dtype)


def _open_range(start: Any, limit: Any, step: Any, dtype: DType) -> TensorView:
    if any(isinstance(each, float) and not each.is_integer() for each in (start, limit, step)):
        raise ModelError("with an open size, its other inputs must be whole; fix that in shapes=")
    start, limit = (each if is_open(each) else int(each) for each in (start, limit))
    distance, stride = limit - start if int(step) > 0 else start - limit, abs(int(step))
    return positions((maximum(distance, 0) + stride - 1) // stride, start, int(step), dtype)


@converts("EyeLike")
def _eye_like(node: OnnxNode) -> TensorView:
    dtype = dtype_of(node("dtype")) if node("dtype") else node[0].dtype
    diagonal = node("k")
    return pointwise(lambda each: each == diagonal, diagonals(*node[0].shape), dtype=dtype)


@converts("NonZero")
def _nonzero(node: OnnxNode) -> TensorView:
    return constant(np.argwhere(node.known(0)).T, DType.INT64)


@converts("Reshape")
def _reshape(node: OnnxNode) -> TensorView:
    x, sizes = node[0], node.listed(1, "shape")
    if not node("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return reshape(x, with_size_inferred(sizes, x.size))


@converts("Flatten")
def _flatten(node: OnnxNode) -> TensorView:
    shape, axis = node[0].shape, node("axis")
    # A scalar is flattened with the default axis too.
    axis = axis if axis in (len(shape), 1) else axis_of(axis, len(shape))
    return reshape(node[0], (math.prod(shape[:axis]), math.prod(shape[axis:])))


@converts("Squeeze")
def _squeeze(node: OnnxNode) -> TensorView:
    x = node[0]
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = axes_of(node.listed(1, "axes") or ones, x.rank)
    if not node.listed(1, "axes"):
        for size in filter(is_open, x.shape):
            require_at_least(size, 2, f"{size} to be 2 or more, or it would drop that axis too")
    return without(x, axes)


@converts("Unsqueeze")
def _unsqueeze(node: OnnxNode) -> TensorView:
    return with_new_axes(node[0], node.listed(1, "axes"))


@converts("Transpose")
def _transpose(node: OnnxNode) -> TensorView:
    return transpose(node[0], node("perm", range(node[0].rank)[::-1]))


@converts("Expand")
def _expand(node: OnnxNode) -> TensorView:
    return broadcast(node[0], broadcast_shapes(node[0].shape, node.listed(1, "")))


@converts("Tile")
def _tile(node: OnnxNode) -> TensorView:
    return tile(node[0], node.listed(1, ""))


@converts("Slice")
def _slice(node: OnnxNode) -> TensorView:
    x, starts, ends = node[0], node.listed(1, "starts"), node.listed(2, "ends")
    axes = distinct_axes_of(node.listed(3, "axes", range(len(starts))), x.rank)
    steps = node.listed(4, "", [1] * len(starts))
    ranges = zip(axes, starts, ends, steps, strict=True)
    return sliced(x, {axis: _cut(x.shape[axis], *ends) for axis, *ends in ranges})


def _cut(size: Size, start: Size, end: Size, step: int) -> slice:
    """Going backwards, ONNX clamps a start before the axis to its first element."""
    if step < 0 and not is_open(start) and start < -1:
        start = maximum(size + start, 0)
    return slice(start, end, step)


@converts("Split")
def _split(node: OnnxNode) -> list[TensorView]:
    x, count = node[0], len(node.outputs)
    if node("num_outputs", count) != count:
        raise ModelError(f"its num_outputs is {node('num_outputs')}, but it has {count} outputs")
    axis = axis_of(node("axis"), x.rank)
    even = [(x.shape[axis] + count - 1) // count] * (count - 1)
    return split(x, axis, node.listed(1, "split", [*even, x.shape[axis] - sum(even)]))


@converts("DepthToSpace")
def _depth_to_space(node: OnnxNode) -> TensorView:
    (n, c, h, w), block = node[0].shape, node("blocksize")
    depth = c // block**2
    if node.choice("mode", "DCR", "CRD") == "DCR":
        x = transpose(reshape(node[0], (n, block, block, depth, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        x = transpose(reshape(node[0], (n, depth, block, block, h, w)), (0, 1, 4, 2, 5, 3))
    return reshape(x, (n, depth, h * block, w * block))


@converts("SpaceToDepth")
def _space_to_depth(node: OnnxNode) -> TensorView:
    (n, c, h, w), block = node[0].shape, node("blocksize")
    x = reshape(node[0], (n, c, h // block, block, w // block, block))
    axes = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(x, axes), (n, c * block**2, h // block, w // block))
