"""Between floats and 8-bit integers."""

import math

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType, promote
from metasched.ir.language import elementwise as ew
from metasched.ir.language import reductions
from metasched.ir.language.expr import Expr
from metasched.model.from_onnx.node import Node, axis_of, converts, dtype_of
from metasched.model.graph import Kind, Reader, Value, constant
from metasched.model.operations import operation, pointwise, reduction
from metasched.model.views import along, reshape


def _spread(node: Node, parameter: Value) -> Value:
    """A scale or a zero point, which is for the tensor, for one axis, or for blocks along it."""
    x, block = node[0], node("block_size", 0)
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = axis_of(node("axis", 1), x.rank)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if parameter.shape != ((*before, math.ceil(size / block), *after) if block else (size,)):
        raise ModelError(f"parameters of {parameter.shape} do not suit the shape {x.shape}")
    if not block:
        return along(parameter, axis, x.rank)

    def element(at: list[Expr], source: Reader) -> Expr:
        return source[[i // block if n == axis else i for n, i in enumerate(at)]]

    return operation(Kind.MOVE, [parameter], element, x.shape)


def _quantized(x: Value, scale: Value, zero: Value, precision: DType) -> Value:
    """The division is done in `precision`. The cast to the zero point's type saturates."""

    def code(v: Expr, s: Expr, z: Expr) -> Expr:
        quotient = (v.astype(precision) / s.astype(precision)).astype(precision)
        return ew.round(quotient) + z

    return pointwise(code, x, scale, zero, dtype=zero.dtype)


def _precision(node: Node) -> DType:
    """Before opset 23 the standard names none, and ONNX Runtime divides in float32."""
    dtype = dtype_of(node("precision")) if node("precision") else node[1].dtype
    if not dtype.is_float:  # The quotient is still rounded to the nearest, and not cut off.
        return DType.FLOAT64
    return dtype if node.opset >= 23 else dtype.computed_as


@converts("QuantizeLinear")
def _quantize(node: Node) -> Value:
    stated = dtype_of(node("output_dtype")) if node("output_dtype") else None
    zero = node.optional(2) or constant(0, stated or DType.UINT8)
    if stated and stated is not zero.dtype:
        raise ModelError(f"its output_dtype is {stated}, but its zero point is {zero.dtype}")
    return _quantized(node[0], _spread(node, node[1]), _spread(node, zero), _precision(node))


@converts("DequantizeLinear")
def _dequantize(node: Node) -> Value:
    def value(x: Expr, scale: Expr, zero: Expr) -> Expr:
        return (x.astype(DType.INT32) - zero) * scale

    zero = _spread(node, node.optional(2) or constant(np.int32(0)))
    dtype = dtype_of(node("output_dtype")) if node("output_dtype") else node[1].dtype
    return pointwise(value, node[0], _spread(node, node[1]), zero, dtype=dtype)


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(node: Node) -> list[Value]:
    def step(least: Expr, greatest: Expr) -> Expr:
        span = ew.maximum(greatest, 0) - ew.minimum(least, 0)
        return ew.where(span == 0, 1, span / 255)

    x = node[0]
    least, greatest = (
        reshape(reduction(fn, x, range(x.rank)), ()) for fn in (reductions.min, reductions.max)
    )
    scale = pointwise(step, least, greatest)
    zero = pointwise(lambda v, s: ew.round(-ew.minimum(v, 0) / s), least, scale, dtype=DType.UINT8)
    return [_quantized(x, scale, zero, promote(x.dtype, DType.FLOAT32)), scale, zero]
