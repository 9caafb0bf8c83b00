"""Between floats and narrow integers. A scale or a zero point broadcasts against its tensor."""

import math
import operator
from dataclasses import replace

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType, promote
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise as ew
from metasched.ir.language.reducer import reducer
from metasched.ir.language.reductions import reduce_axis
from metasched.model.builder.axes import axis_of
from metasched.model.builder.decoding import as_parameter
from metasched.model.builder.fitting import fits
from metasched.model.builder.operations import cast, dequantized, operation, pointwise
from metasched.model.builder.views import along, reshape, reshapes_freely, split, transpose
from metasched.model.graph.assumptions import broadcast_shapes
from metasched.model.graph.buffers import Kind, Quantized, Shape, TensorView
from metasched.ops.formulas.readers import Point, Reader


def aligned(parameter: TensorView, shape: Shape, axis: int, block: int = 0) -> TensorView:
    """A parameter for a whole tensor, for one axis or for blocks on it, as `Quantized` takes it."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = axis_of(axis, len(shape))
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    expected = (*before, (size + block - 1) // block, *after) if block else (size,)
    if not fits(parameter.shape, expected):
        raise ModelError(f"parameters of {parameter.shape} do not suit the shape {shape}")
    return parameter if block else along(parameter, axis, len(shape))


def spread(parameter: TensorView, shape: Shape, axis: int, block: int = 0) -> TensorView:
    """As `aligned`, but it broadcasts even if it is for blocks."""
    parameter = aligned(parameter, shape, axis, block)
    if not (block and parameter.rank):
        return parameter
    axis = axis_of(axis, len(shape))

    def element(at: Point, source: Reader) -> Expr:
        return source[[*at[:axis], at[axis] // block, *at[axis + 1 :]]]

    return operation(Kind.MOVE, [parameter], element, shape)


def dequantize(
    codes: TensorView,
    scale: TensorView | None,
    zero: TensorView | None,
    dtype: DType,
    blocks: tuple[int, ...] = (),
    bits: int | None = None,
) -> TensorView:
    """`(codes - zero) * scale`, which stays a quantized tensor. The rest is as in `Quantized`."""
    if zero and _is_zero(zero):
        zero = None
    form = Quantized(codes, scale, zero, blocks, bits)
    for each in form.parameters:
        if not blocks and not fits(broadcast_shapes(each.shape, codes.shape), codes.shape):
            raise ModelError(f"parameters of {each.shape} do not suit the shape {codes.shape}")
    return dequantized(form, dtype)


def minus_zero_point(codes: TensorView, zero: TensorView | None) -> TensorView:
    """As a factor of an integer product."""
    return dequantize(codes, None, zero, DType.INT32) if zero else codes


def quantize(x: TensorView, scale: TensorView, zero: TensorView, precision: DType) -> TensorView:
    """The division is done in `precision`. The cast to the zero point's type saturates."""
    form = x.quantized
    if form and x.dtype is precision is DType.FLOAT32:
        if _has_parameters(form, scale, zero):
            return form.codes
        if form.scale and form.codes.dtype is DType.INT32 and not form.blocks:
            return _rescaled(
                form, pointwise(operator.truediv, form.scale, scale, dtype=precision), zero
            )
    if x.buffer.operation:  # A model's input is quantized once, so its layer has no equal.
        scale, zero = as_parameter(scale), as_parameter(zero)
    return rounded_to_codes(x, scale, zero, precision)


def rounded_to_codes(
    x: TensorView, scale: TensorView, zero: TensorView, precision: DType
) -> TensorView:
    """As `quantize`, with no regard to what `x` is."""

    def code(v: Expr, s: Expr, z: Expr) -> Expr:
        return _code((v.astype(precision) / s.astype(precision)).astype(precision), z)

    return pointwise(code, x, scale, zero, dtype=zero.dtype)


def quantize_dynamically(x: TensorView) -> tuple[TensorView, TensorView, TensorView]:
    """The uint8 codes, scale and zero point whose range just holds all of `x`, and 0."""
    flat = transpose(x, x.order)
    if reshapes_freely(flat, (x.size,)):
        flat = reshape(flat, (x.size,))
    extremes = reducer(_wider_range, identity=(math.inf, -math.inf), check=False)

    def element(at: Point, source: Reader) -> Expr:
        """One pass finds both ends, and one buffer holds both parameters."""
        axes = [reduce_axis(size, f"k{n}") for n, size in enumerate(flat.shape)]
        least, greatest = extremes((source[axes], source[axes]), axes)
        scale = dynamic_scale(least, greatest).astype(x.dtype)
        return ew.where(at[0] == 0, scale, dynamic_zero_point(least, scale))

    both = operation(Kind.REDUCTION, [flat], element, (2,))
    scale, zero = (reshape(each, ()) for each in split(both, 0, [1, 1]))
    precision = promote(x.dtype, DType.FLOAT32)
    zero = cast(zero, DType.UINT8)
    return rounded_to_codes(x, scale, zero, precision), scale, zero


def dynamic_scale(least: Expr, greatest: Expr) -> Expr:
    span = ew.maximum(greatest, 0) - ew.minimum(least, 0)
    return ew.where(span == 0, 1, span / 255)


def dynamic_zero_point(least: Expr, scale: Expr) -> Expr:
    return ew.round(-ew.minimum(least, 0) / scale)


def _wider_range(a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
    return ew.minimum(a[0], b[0]), ew.maximum(a[1], b[1])


def _is_zero(x: TensorView) -> bool:
    return x.array is not None and not x.array.any()


def _code(steps: Expr, zero: Expr) -> Expr:
    return ew.round(steps) + zero


def _rescaled(sums: Quantized, ratio: TensorView, zero: TensorView) -> TensorView:
    """As in ONNX Runtime, by one multiplication."""
    steps = dequantized(replace(sums, scale=ratio), DType.FLOAT32)
    if _is_zero(zero):
        codes = pointwise(ew.round, steps, dtype=zero.dtype)
    else:
        codes = pointwise(_code, steps, as_parameter(zero), dtype=zero.dtype)
    if codes.buffer.operation:
        codes.buffer.operation.rescales_sums = True
    return codes


def _has_parameters(form: Quantized, scale: TensorView, zero: TensorView) -> bool:
    """Whether quantizing with these gives its own codes back."""
    own_scale, own_zero = form.constant_scale, form.constant_zero
    if own_scale is None or own_zero is None or scale.array is None or zero.array is None:
        return False
    if form.blocks or form.codes.dtype is not zero.dtype or zero.dtype.itemsize > 2:
        return False
    # Beyond these, a value would overflow, or lose digits as a subnormal.
    is_ordinary = (own_scale > 2.0**-100) & (own_scale < 2.0**100)
    return bool(np.all(is_ordinary & (own_scale == scale.array)) and np.all(own_zero == zero.array))
