"""Convolution and pooling.

Vectors run along the channels, so results are stored with their channels last, and the formulas
read their operands that way too.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType, Number
from metasched.ir.expr import Expr, as_expr
from metasched.ir.language.compute import compute
from metasched.ir.open_sizes import Size, is_open, size_of
from metasched.ir.tensor import Tensor
from metasched.model.builder.few_channels import has_few_channels, with_channels_in_rows
from metasched.model.builder.fitting import fits
from metasched.model.builder.operations import cast, dequantized, laid_out, operation, pointwise
from metasched.model.builder.products import matrix_sums
from metasched.model.builder.quantized_products import plus_bias, quantized_sums
from metasched.model.builder.views import along, reshape, reshapes_freely, transpose
from metasched.model.graph.buffers import (
    Kind,
    Order,
    Quantized,
    TensorView,
    constant,
    dense_strides,
)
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
    _groups(groups, inputs * groups if is_open(x.shape[1]) else x.shape[1], outputs)
    if not fits([x.shape[1]], [inputs * groups]):
        raise ModelError(f"weights of {weight.shape} do not suit the shape {x.shape}")
    if groups == 1 and has_few_channels(x, weight, window):
        x, weight, window = with_channels_in_rows(x, weight, window)
    product = _Convolving(window, groups)
    if x.quantized or weight.quantized:
        return quantized_sums(product, x, weight, dtype)
    return product.sums(x, weight, dtype, None)


@dataclass(frozen=True, slots=True)
class _Convolving:
    """A `Product` of an image `a` and weights `b`."""

    window: Window
    groups: int

    @property
    def summed_in_a(self) -> range:
        """With the batch, since the border is one number."""
        return range(-len(self.window.axes) - 2, 0)

    @property
    def summed_in_b(self) -> range:
        return range(-len(self.window.axes) - 1, 0)

    def sums(
        self, a: TensorView, b: TensorView, dtype: DType, border: TensorView | None
    ) -> TensorView:
        (outputs, inputs), window = b.shape[:2], self.window
        pixels = transpose(a, _channels_last(a.rank))
        rows = (math.prod(pixels.shape[:-1]), inputs)
        if self.groups == 1 and _is_one_pixel(window) and reshapes_freely(pixels, rows):
            sums = matrix_sums(pixels, transpose(reshape(b, (outputs, inputs)), (1, 0)), dtype)
            return transpose(sums, (0, a.rank - 1, *range(1, a.rank - 1)))

        group = _groups(self.groups, a.shape[1], outputs)
        formula = Convolution(_LAYOUT, window, group, dtype)
        kernel_first = (*range(2, a.rank), 1, 0)

        def element(
            at: Point, image: Reader, weights: Reader, outside: Reader | None = None
        ) -> Expr:
            filling = outside[[0] * border.rank] if outside and border else 0
            bordered = padded(a, image, window, filling)
            return formula.element(bordered, permuted(weights, kernel_first), at)

        operands = [a, laid_out(b, kernel_first), *filter(None, [border])]
        return _on_image(operands, element, window.output, outputs, dtype)

    def sums_of_a(self, a: TensorView, border: TensorView | None) -> TensorView | None:
        if self.groups > 1:
            return None
        kernel = [axis.kernel for axis in self.window.axes]
        ones = constant(np.broadcast_to(np.int8(1), (1, int(a.shape[1]), *kernel)))
        return self.sums(a, ones, DType.INT32, border)

    def along_result(self, of_b: TensorView) -> TensorView:
        return along(reshape(of_b, (of_b.size,)), 1, len(self.window.axes) + 2)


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
    if not fits([x.shape[1]], [inputs]):
        raise ModelError(f"weights of {weight.shape} do not suit the shape {x.shape}")
    group = _groups(groups, inputs, outputs)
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
    form = x.quantized
    if form and _greatest_code_wins(form, window):
        return dequantized(replace(form, codes=max_pool(form.codes, window)), x.dtype)
    return _pooled(x, window, least_value(x.dtype), Pooling(_LAYOUT, window).maximum, x.dtype)


def max_pool_offsets(x: TensorView, window: Window, order: Sequence[int]) -> TensorView:
    """Where each window's maximum would lie in `x`, if these axes were stored densely, in order."""
    strides = dense_strides(x.shape, tuple(order))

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

    def mean(at: Point, totals: Reader) -> Expr:
        return totals[at] / count(at[2:]).astype(wide)

    if is_open(*sums.shape[2:]):
        return operation(Kind.POINTWISE, [sums], mean, sums.shape, x.dtype, sums.order)
    # With no operands, the counts are folded into a table, or into one number if all are equal.
    counts = operation(Kind.POINTWISE, [], count, sums.shape[2:], DType.INT64).array
    assert counts is not None
    divisor = constant(counts.max() if np.ptp(counts) == 0 else counts, wide)
    return pointwise(operator.truediv, sums, divisor, dtype=x.dtype)


def _groups(count: int, inputs: Size, outputs: Size) -> Groups:
    if count != 1:
        inputs, outputs = int(inputs), int(outputs)
    return Groups.of("convolution", count, inputs, outputs)


def _channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def _is_one_pixel(window: Window) -> bool:
    """Whether each output reads only the pixel at its own place."""
    return all(axis.kernel == axis.stride == 1 and not any(axis.border) for axis in window.axes)


def _greatest_code_wins(form: Quantized, window: Window) -> bool:
    """No code stands for the `-inf` of a window that lies wholly in the border."""
    scale = form.constant_scale
    rises = scale is not None and bool(np.all(scale > 0)) and form.codes.dtype.itemsize <= 2
    meets_image = all(x.dilation == 1 and max(x.border) < x.kernel for x in window.axes)
    return rises and meets_image and form.is_uniform_along(range(-len(window.axes), 0))


def _with_bias(sums: TensorView, bias: TensorView | None, dtype: DType) -> TensorView:
    if bias:
        sums = plus_bias(sums, along(bias, 1, sums.rank))
    return cast(sums, dtype)


def _pooled(
    x: TensorView,
    window: Window,
    filling: Number,
    pool: Callable[[Reader, Point], Expr],
    dtype: DType,
) -> TensorView:
    def element(at: Point, image: Reader) -> Expr:
        return pool(padded(x, image, window, filling), at)

    return _on_image([x], element, window.output, x.shape[1], dtype)


def _on_image(
    operands: Sequence[TensorView],
    element: Callable[..., Expr],
    sizes: Sequence[int | Expr],
    channels: Size,
    dtype: DType,
) -> TensorView:
    """An operation whose first operand is an image. `element` gets its point with channels last."""
    image = operands[0]
    order = _channels_last(image.rank)

    def reordered(at: Point, *readers: Reader) -> Expr:
        return element([at[axis] for axis in order], *readers)

    shape = (image.shape[0], channels, *map(size_of, sizes))
    return operation(Kind.WINDOW, operands, reordered, shape, dtype, order)


def padded(x: TensorView, image: Reader, window: Window, filling: Number | Expr) -> Reader:
    """The image that reads `x`, with its channels last and inside the window's border."""
    order = _channels_last(x.rank)
    if not any(map(any, window.border)):
        return permuted(image, order)
    return _LAYOUT.padded("image", _as_tensor(x, image, order), window.border, filling)


def _as_tensor(x: TensorView, reader: Reader, order: Sequence[int]) -> Tensor:
    """With its axes in this order. The stage only renames, so every schedule inlines it."""
    shape = [x.shape[axis] for axis in order]
    return compute(shape, lambda *at: permuted(reader, order)[at], "view")
