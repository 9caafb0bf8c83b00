"""Between floats and narrow integers. A scale or a zero point broadcasts against its tensor."""

from metasched.errors import ModelError
from metasched.integers import ceil_div
from metasched.ir.dtypes import DType, promote
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise as ew
from metasched.ir.language import reductions
from metasched.model.builder.axes import axis_of
from metasched.model.builder.operations import operation, pointwise, reduction
from metasched.model.builder.views import along, reshape
from metasched.model.graph.buffers import Kind, Shape, TensorView
from metasched.ops.formulas.readers import Point, Reader


def spread(parameter: TensorView, shape: Shape, axis: int, block: int = 0) -> TensorView:
    """It broadcasts a parameter that is for a whole tensor, for one axis, or for blocks on it."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = axis_of(axis, len(shape))
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    expected = (*before, ceil_div(size, block), *after) if block else (size,)
    if parameter.shape != expected:
        raise ModelError(f"parameters of {parameter.shape} do not suit the shape {shape}")
    if not block:
        return along(parameter, axis, len(shape))

    def element(at: Point, source: Reader) -> Expr:
        return source[[*at[:axis], at[axis] // block, *at[axis + 1 :]]]

    return operation(Kind.MOVE, [parameter], element, shape)


def quantize(x: TensorView, scale: TensorView, zero: TensorView, precision: DType) -> TensorView:
    """The division is done in `precision`. The cast to the zero point's type saturates."""

    def code(v: Expr, s: Expr, z: Expr) -> Expr:
        quotient = (v.astype(precision) / s.astype(precision)).astype(precision)
        return ew.round(quotient) + z

    return pointwise(code, x, scale, zero, dtype=zero.dtype)


def dequantize(x: TensorView, scale: TensorView, zero: TensorView, dtype: DType) -> TensorView:
    return pointwise(lambda v, s, z: (v.astype(DType.INT32) - z) * s, x, scale, zero, dtype=dtype)


def quantize_dynamically(x: TensorView) -> tuple[TensorView, TensorView, TensorView]:
    """The uint8 codes, scale and zero point whose range just holds all of `x`, and 0."""

    def step(least: Expr, greatest: Expr) -> Expr:
        span = ew.maximum(greatest, 0) - ew.minimum(least, 0)
        return ew.where(span == 0, 1, span / 255)

    least = reshape(reduction(reductions.min, x, range(x.rank)), ())
    greatest = reshape(reduction(reductions.max, x, range(x.rank)), ())
    scale = pointwise(step, least, greatest)
    zero = pointwise(lambda v, s: ew.round(-ew.minimum(v, 0) / s), least, scale, dtype=DType.UINT8)
    return quantize(x, scale, zero, promote(x.dtype, DType.FLOAT32)), scale, zero


def minus_zero_point(x: TensorView, zero: TensorView | None) -> TensorView:
    """The difference of two 8-bit integers needs 16 bits."""
    if zero is None:
        return x
    return pointwise(lambda v, z: v.astype(DType.INT16) - z, x, zero, dtype=DType.INT16)
