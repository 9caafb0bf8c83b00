"""Between floats and narrow integers, and the standard's products of those."""

from collections.abc import Sequence

import onnx

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.language.elementwise import clip
from metasched.model.builder import images
from metasched.model.builder.axes import axis_of
from metasched.model.builder.fitting import fits
from metasched.model.builder.operations import cast, pointwise
from metasched.model.builder.products import matmul
from metasched.model.builder.quantization import (
    aligned,
    dequantize,
    minus_zero_point,
    quantize,
    quantize_dynamically,
    spread,
)
from metasched.model.builder.views import reshape
from metasched.model.from_onnx.images import convolution_window
from metasched.model.from_onnx.node import OnnxNode, converts, dtype_of
from metasched.model.from_onnx.small_integers import bits_of, limits_of, stored_type, with_bits
from metasched.model.graph.buffers import TensorView, constant


def quantizing_parameters(node: OnnxNode) -> tuple[TensorView, TensorView, DType]:
    """The scale and the zero point of a `QuantizeLinear`, and the type in which it divides."""
    zero = zero_point_of(node)
    return spread_over_input(node, node[1]), spread_over_input(node, zero), _precision(node)


def zero_point_of(node: OnnxNode) -> TensorView:
    """Of a `QuantizeLinear`. It has the type of the codes."""
    stated, bits = stored_type(node("output_dtype") or onnx.TensorProto.UINT8)
    zero = node.optional(2) or with_bits(constant(0, stated), bits)
    if node("output_dtype") and (stated, bits) != (zero.dtype, bits_of(zero)):
        wanted, given = _type_name(stated, bits), _type_name(zero.dtype, bits_of(zero))
        raise ModelError(f"its output_dtype is {wanted}, but its zero point is {given}")
    return zero


def _type_name(dtype: DType, bits: int | None) -> str:
    return dtype.replace("8", str(bits)) if bits else dtype


def spread_over_input(node: OnnxNode, parameter: TensorView) -> TensorView:
    return spread(parameter, node[0].shape, node("axis", 1), node("block_size", 0))


def dequantized_type(node: OnnxNode) -> DType:
    return dtype_of(node("output_dtype")) if node("output_dtype") else node[1].dtype


def _precision(node: OnnxNode) -> DType:
    """Before opset 23 the standard names none, and ONNX Runtime divides in float32."""
    dtype = dtype_of(node("precision")) if node("precision") else node[1].dtype
    if not dtype.is_float:  # The quotient is still rounded to the nearest, and not cut off.
        return DType.FLOAT64
    return dtype if node.opset >= 23 else dtype.computed_as


@converts("QuantizeLinear")
def quantize_linear(node: OnnxNode) -> TensorView:
    codes, bits = quantize(node[0], *quantizing_parameters(node)), bits_of(zero_point_of(node))
    if bits:
        least, greatest = limits_of(codes.dtype, bits)
        codes = pointwise(lambda v: clip(v, least, greatest), codes)
    return with_bits(codes, bits)


@converts("DequantizeLinear")
def dequantize_linear(node: OnnxNode) -> TensorView:
    codes, axis, block = node[0], node("axis", 1), node("block_size", 0)
    scale, zero = (x and aligned(x, codes.shape, axis, block) for x in (node[1], node.optional(2)))
    blocks: tuple[int, ...] = ()
    if block and any(x and x.rank for x in (scale, zero)):
        blocks = tuple(block if n == axis_of(axis, codes.rank) else 1 for n in range(codes.rank))
    if zero and bits_of(node[2]) != bits_of(codes):
        raise ModelError("its zero point must have the type of its input")
    return dequantize(codes, scale, zero, dequantized_type(node), blocks, bits_of(codes))


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(node: OnnxNode) -> Sequence[TensorView]:
    return quantize_dynamically(node[0])


@converts("MatMulInteger")
def _integer_matmul(node: OnnxNode) -> TensorView:
    a = minus_zero_point(node[0], by_row(node.optional(2), node[0]))
    return matmul(a, minus_zero_point(node[1], node.optional(3)), DType.INT32)


@converts("ConvInteger")
def _convolve_integers(node: OnnxNode) -> TensorView:
    x = minus_zero_point(node[0], node.optional(2))
    weight = minus_zero_point(node[1], _by_filter(node.optional(3), node[1]))
    window = convolution_window(node, weight)
    return images.convolution_sums(x, weight, window, node("group"), DType.INT32)


@converts("QLinearMatMul")
def _quantized_matmul(node: OnnxNode) -> TensorView:
    a = real_values(node[0], by_row(node[1], node[0]), by_row(node[2], node[0]))
    product = matmul(a, real_values(node[3], node[4], node[5]))
    return as_codes(product, node[6], node[7])


@converts("QLinearConv")
def quantized_convolution(node: OnnxNode) -> TensorView:
    x = real_values(node[0], one_number(node[1]), one_number(node[2]))
    weight = real_values(node[3], _by_filter(node[4], node[3]), _by_filter(node[5], node[3]))
    bias = node.optional(8)
    bias = bias and integer_bias(bias, node[1], node[4])
    result = images.convolution(x, weight, bias, convolution_window(node, weight), node("group"))
    return as_codes(result, node[6], node[7])


def real_values(codes: TensorView, scale: TensorView | None, zero: TensorView | None) -> TensorView:
    """An operand of an operator that takes codes. Whatever the scale's type, it is float32."""
    if not scale or not scale.dtype.is_float:
        raise ModelError("each of its quantized inputs needs a scale, which is a float")
    if not codes.dtype.is_integer or (zero and zero.dtype is not codes.dtype):
        raise ModelError(f"its codes are {codes.dtype}, not integers of their zero point's type")
    scale, zero = (x and (one_number(x) if x.size == 1 else x) for x in (scale, zero))
    return dequantize(codes, scale and cast(scale, DType.FLOAT32), zero, DType.FLOAT32)


def as_codes(result: TensorView, scale: TensorView, zero: TensorView) -> TensorView:
    if not scale.dtype.is_float or not zero.dtype.is_integer:
        raise ModelError("its result needs a scale that is a float, and an integer zero point")
    return quantize(result, one_number(scale), one_number(zero), DType.FLOAT32)


def integer_bias(codes: TensorView, a_scale: TensorView, b_scale: TensorView) -> TensorView:
    """It has the scale of the sums."""
    scale = pointwise(lambda a, b: a * b, one_number(a_scale), b_scale, dtype=DType.FLOAT32)
    return real_values(codes, scale, None)


def one_number(parameter: TensorView) -> TensorView:
    if not fits(parameter.shape, [1] * parameter.rank):
        raise ModelError(f"a parameter of {parameter.shape} must be one number")
    return reshape(parameter, ())


def by_row(parameter: TensorView | None, a: TensorView) -> TensorView | None:
    """For the left factor, a vector has one element for each row."""
    is_vector = parameter and parameter.rank == 1 and a.rank > 1
    return reshape(parameter, (parameter.size, 1)) if parameter and is_vector else parameter


def _by_filter(parameter: TensorView | None, weight: TensorView) -> TensorView | None:
    return parameter and aligned(parameter, weight.shape, 0)
