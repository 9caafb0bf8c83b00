"""Between floats and 8-bit integers."""

from collections.abc import Sequence

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.model.builder.quantization import dequantize, quantize, quantize_dynamically, spread
from metasched.model.from_onnx.node import OnnxNode, converts, dtype_of
from metasched.model.graph.buffers import TensorView, constant


def _spread(node: OnnxNode, parameter: TensorView) -> TensorView:
    return spread(parameter, node[0].shape, node("axis", 1), node("block_size", 0))


def _precision(node: OnnxNode) -> DType:
    """Before opset 23 the standard names none, and ONNX Runtime divides in float32."""
    dtype = dtype_of(node("precision")) if node("precision") else node[1].dtype
    if not dtype.is_float:  # The quotient is still rounded to the nearest, and not cut off.
        return DType.FLOAT64
    return dtype if node.opset >= 23 else dtype.computed_as


@converts("QuantizeLinear")
def _quantize(node: OnnxNode) -> TensorView:
    stated = dtype_of(node("output_dtype")) if node("output_dtype") else None
    zero = node.optional(2) or constant(0, stated or DType.UINT8)
    if stated and stated is not zero.dtype:
        raise ModelError(f"its output_dtype is {stated}, but its zero point is {zero.dtype}")
    return quantize(node[0], _spread(node, node[1]), _spread(node, zero), _precision(node))


@converts("DequantizeLinear")
def _dequantize(node: OnnxNode) -> TensorView:
    zero = _spread(node, node.optional(2) or constant(0, DType.INT32))
    dtype = dtype_of(node("output_dtype")) if node("output_dtype") else node[1].dtype
    return dequantize(node[0], _spread(node, node[1]), zero, dtype)


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(node: OnnxNode) -> Sequence[TensorView]:
    return quantize_dynamically(node[0])
