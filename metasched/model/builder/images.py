"""Convolution and pooling.

Vectors run along the channels, so results are stored with their channels last, and the formulas
read their operands that way too.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType, Number
from metasched.ir.expr import Expr, as_expr
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Size, Tensor
from metasched.model.builder.operations import cast, laid_out, operation, pointwise
from metasched.model.builder.products import matmul
from metasched.model.builder.views import along, reshape, reshapes_freely, transpose
from metasched.model.graph.buffers import Kind, Order, TensorView, constant, dense_strides
from metasched.ops.formulas.convolution import Convolution, Groups
from metasched.ops.formulas.pooling import Pooling, least_value
from metasched.ops.formulas.readers import Point, Reader, permuted
from metasched.ops.formulas.transposed import TransposedAxis, TransposedConvolution
from metasched.ops.formulas.windows import Layout, Window

_LAYOUT = Layout(channels_last=True)


def convolution(
    x: TensorView, weight: TensorView, bias: TensorView | None, window: Window, groups: int
) -> TensorView:
    """`weight` is `[out, in / groups, *kernel]`."""
    sums = convolution_sums(x, weight, window, groups, x.dtype.computed_as)
    return _with_bias(sums, bias, x.dtype)


def convolution_sums(
    x: TensorView, weight: TensorView, window: Window, groups: int, dtype: DType
) -> TensorView:
    """With no bias, and in `dtype` throughout."""
    outputs, inputs = weight.shape[:2]
    group = Groups.of("convolution", groups, x.shape[1], outputs)
    if group.inputs != inputs:
        raise ModelError(f"weights of {weight.shape} do not suit the shape {x.shape}")
    pixels = transpose(x, _channels_last(x.rank))
    rows = (math.prod(pixels.shape[:-1]), inputs)
    if groups == 1 and _is_one_pixel(window) and reshapes_freely(pixels, rows):
        sums = matmul(pixels, transpose(reshape(weight, (outputs, inputs)), (1, 0)), dtype)
        return transpose(sums, (0, x.rank - 1, *range(1, x.rank - 1)))

    formula = Convolution(_LAYOUT, window, group, dtype)
    kernel_first = (*range(2, x.rank), 1, 0)

    def element(at: Point, image: Reader, weights: Reader) -> Expr:
        return formula.element(_padded(x, image, window, 0), permuted(weights, kernel_first), at)

    return _on_image([x, laid_out(weight, kernel_first)], element, window.output, outputs, dtype)


def transposed_convolution(
    x: TensorView,
    weight: TensorView,
    bias: TensorView | None,
    axes: Sequence[TransposedAxis],
    groups: int,
) -> TensorView:
    """`weight` is `[in, out / groups, *kernel]`."""
    inputs, group_outputs, *kernel = weight.shape
    outputs, dtype = groups * group_outputs, x.dtype.computed_as
    group = Groups.of("convolution", groups, x.shape[1], outputs)
    if inputs != x.shape[1]:
        raise ModelError(f"weights of {weight.shape} do not suit the shape {x.shape}")
    by_group = reshape(weight, (groups, inputs // groups, group_outputs, *kernel))
    kernel_first = transpose(by_group, (*range(3, by_group.rank), 1, 0, 2))
    weight = reshape(kernel_first, (*kernel, inputs // groups, outputs))
    formula = TransposedConvolution(_LAYOUT, axes, group)

    def element(at: Point, image: Reader, weights: Reader) -> Expr:
        pixels = _as_tensor(x, image, _channels_last(x.rank))
        factors = _as_tensor(weight, weights, range(weight.rank))
        return formula.stages("conv_transpose", pixels, factors, dtype)[at]

    sums = _on_image([x, weight], element, [axis.output for axis in axes], outputs, dtype)
    return _with_bias(sums, bias, x.dtype)


def max_pool(x: TensorView, window: Window) -> TensorView:
    return _pooled(x, window, least_value(x.dtype), Pooling(_LAYOUT, window).maximum, x.dtype)


def max_pool_offsets(x: TensorView, window: Window, order: Order) -> TensorView:
    """Where each window's maximum would lie in `x`, if that were stored densely in this order."""
    strides = dense_strides(x.shape, order)

    def offset(padded: Reader, at: Point) -> Expr:
        batch, _, channel = _LAYOUT.split(at)
        point = [batch, channel, *Pooling(_LAYOUT, window).place_of_maximum(padded, at)]
        total: Expr = reduce(operator.add, map(operator.mul, point, strides))
        return total

    return _pooled(x, window, least_value(x.dtype), offset, DType.INT64)


def average_pool(x: TensorView, window: Window, counts_padding: bool) -> TensorView:
    formula, wide = Pooling(_LAYOUT, window), x.dtype.computed_as
    sums = _pooled(x, window, 0, lambda padded, at: formula.sum(padded, at, wide), wide)

    def count(output: Point) -> Expr:
        return as_expr(formula.count(output, counts_padding))

    # With no operands, the counts are folded into a table, or into one number if all are equal.
    counts = operation(Kind.POINTWISE, [], count, sums.shape[2:], DType.INT64).array
    assert counts is not None
    divisor = constant(counts.max() if np.ptp(counts) == 0 else counts, wide)
    return pointwise(operator.truediv, sums, divisor, dtype=x.dtype)


def _channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def _is_one_pixel(window: Window) -> bool:
    """Whether each output reads only the pixel at its own place."""
    return all(axis.kernel == axis.stride == 1 and not any(axis.border) for axis in window.axes)


def _with_bias(sums: TensorView, bias: TensorView | None, dtype: DType) -> TensorView:
    if bias:
        sums = pointwise(operator.add, sums, along(bias, 1, sums.rank))
    return cast(sums, dtype)


def _pooled(
    x: TensorView,
    window: Window,
    filling: Number,
    pool: Callable[[Reader, Point], Expr],
    dtype: DType,
) -> TensorView:
    def element(at: Point, image: Reader) -> Expr:
        return pool(_padded(x, image, window, filling), at)

    return _on_image([x], element, window.output, x.shape[1], dtype)


def _on_image(
    operands: Sequence[TensorView],
    element: Callable[..., Expr],
    sizes: Sequence[Size],
    channels: int,
    dtype: DType,
) -> TensorView:
    """An operation whose first operand is an image. `element` gets its point with channels last."""
    image = operands[0]
    order = _channels_last(image.rank)

    def reordered(at: Point, *readers: Reader) -> Expr:
        return element([at[axis] for axis in order], *readers)

    shape = (image.shape[0], channels, *map(int, sizes))
    return operation(Kind.WINDOW, operands, reordered, shape, dtype, order)


def _padded(x: TensorView, image: Reader, window: Window, filling: Number) -> Reader:
    """The image that reads `x`, with its channels last and inside the window's border."""
    order = _channels_last(x.rank)
    if not any(map(any, window.border)):
        return permuted(image, order)
    return _LAYOUT.padded("image", _as_tensor(x, image, order), window.border, filling)


def _as_tensor(x: TensorView, reader: Reader, order: Sequence[int]) -> Tensor:
    """With its axes in this order. The stage only renames, so every schedule inlines it."""
    shape = [x.shape[axis] for axis in order]
    return compute(shape, lambda *at: permuted(reader, order)[at], "view")
