"""The quantized operators of ONNX Runtime's own domain, which its quantizer and optimizer write.

Most are a standard operator between a `DequantizeLinear` and a `QuantizeLinear`.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from metasched.errors import ModelError
from metasched.integers import ceil_div
from metasched.ir.dtypes import DType
from metasched.model.builder.fitting import fits
from metasched.model.builder.grouped_products import PackedWeights, grouped_matmul
from metasched.model.builder.operations import cast, pointwise
from metasched.model.builder.products import gemm, matmul
from metasched.model.builder.quantization import aligned, quantize_dynamically
from metasched.model.builder.views import matrix_transpose, reshape, transpose
from metasched.model.from_onnx import quantization
from metasched.model.from_onnx.contributed.fused import plus_bias
from metasched.model.from_onnx.contributed.table import REQUIRED, WINDOW, contributes
from metasched.model.from_onnx.node import CONVERTERS, OnnxNode
from metasched.model.from_onnx.quantization import (
    as_codes,
    by_row,
    integer_bias,
    one_number,
    real_values,
)
from metasched.model.graph.buffers import TensorView, constant
from metasched.ops.formulas.grouped import CODE_BITS, middle_code

contributes("DequantizeLinear", axis=1)(quantization.dequantize_linear)
contributes("QuantizeLinear", axis=1)(quantization.quantize_linear)


@contributes("DynamicQuantizeMatMul")
def _dynamic_matmul(node: OnnxNode) -> TensorView:
    a = real_values(*quantize_dynamically(node[0]))
    return plus_bias(matmul(a, real_values(node[1], node[2], node.optional(3))), node.optional(4))


@contributes("MatMulIntegerToFloat")
def _matmul_to_float(node: OnnxNode) -> TensorView:
    a = real_values(node[0], by_row(node[2], node[0]), by_row(node.optional(4), node[0]))
    b = real_values(node[1], node[3], node.optional(5))
    return cast(plus_bias(matmul(a, b), node.optional(6)), node[2].dtype)


@contributes(
    "MatMulNBits", K=None, N=None, accuracy_level=0, bits=4, block_size=None, weight_prepacked=0
)
def _matmul_n_bits(node: OnnxNode) -> TensorView:
    """Level 4 allows int8 activations. Levels 2 and 3 allow 16-bit floats, which we skip."""
    x, weights = node[0], _packed_weights(node)
    if not x.dtype.is_float or not fits(x.shape[-1:], [node("K")]):
        raise ModelError(f"its input must be floats with K={node('K')} columns, not {x.shape}")
    zeros = weights.zero_points
    has_whole_zeros = isinstance(zeros, int) or zeros.dtype.is_integer
    in_int8 = node.choice("accuracy_level", *range(5)) == 4 and has_whole_zeros
    product = grouped_matmul(x, weights, x.dtype.computed_as, int8_activations=in_int8)
    return cast(plus_bias(product, node.optional(5)), x.dtype)


def _packed_weights(node: OnnxNode) -> PackedWeights:
    """Older files have flat scales and zero points."""
    if lacking := [name for name in ("K", "N", "block_size") if node(name, 0) < 1]:
        raise ModelError(f"its attribute {lacking[0]} must be given, and positive")
    if node("weight_prepacked"):
        raise ModelError("its weights are prepacked for a GPU; export the model without that")
    bits, size, columns = node.choice("bits", *CODE_BITS), node("block_size"), node("N")
    if size * bits % 8 or node[1].dtype is not DType.UINT8 or not node[2].dtype.is_float:
        raise ModelError("its blocks must be whole bytes of uint8, with floats as their scales")
    if node.optional(4) and not np.array_equal(node.known(4), np.arange(int(node[4].size)) // size):
        raise ModelError("a g_idx that reorders its weights is not supported")
    groups, zeros = ceil_div(node("K"), size), node.optional(3)
    if zeros:
        if not zeros.dtype.is_float and zeros.dtype is not DType.UINT8:
            raise ModelError(f"its zero points are {zeros.dtype}, not floats or packed in uint8")
        width = groups if zeros.dtype.is_float else ceil_div(groups * bits, 8)
        zeros = reshape(zeros, (columns, width))
    codes = reshape(node[1], (columns, groups, size * bits // 8))
    return PackedWeights(
        codes, reshape(node[2], (columns, groups)), zeros or middle_code(bits), bits
    )


@contributes("QGemm", alpha=1.0, transA=0, transB=0)
def _gemm(node: OnnxNode) -> TensorView:
    """`alpha` applies to the bias too."""
    a_scale = pointwise(operator.mul, one_number(node[1]), constant(node("alpha"), DType.FLOAT32))
    a = real_values(matrix_transpose(node[0]) if node("transA") else node[0], a_scale, node[2])
    codes = matrix_transpose(node[3]) if node("transB") else node[3]
    b = real_values(codes, *(aligned(node[n], codes.shape, -1) for n in (4, 5)))
    bias = node.optional(6)
    result = gemm(a, b, bias and integer_bias(bias, a_scale, node[4]), 1, 1)
    return as_codes(result, node[7], node[8]) if node.optional(7) else result


@contributes("QLinearConv", **WINDOW, channels_last=0, dilations=None, group=1, kernel_shape=None)
def _convolution(node: OnnxNode) -> TensorView:
    return _in_either_layout(quantization.quantized_convolution, node)


@contributes("QLinearAdd")
@contributes("QLinearMul")
def _binary(node: OnnxNode) -> TensorView:
    return _between(node, [_operand(node, 0), _operand(node, 3)], 6)


@contributes("QLinearSigmoid")
@contributes("QLinearLeakyRelu", alpha=0.01)
def _unary(node: OnnxNode) -> TensorView:
    return _between(node, [_operand(node, 0)], 3)


@contributes("QLinearSoftmax", axis=-1, opset=13)
def _softmax(node: OnnxNode) -> TensorView:
    return _unary(replace(node, opset=node("opset")))


@contributes("QLinearGlobalAveragePool", channels_last=0)
@contributes(
    "QLinearAveragePool",
    **WINDOW,
    ceil_mode=0,
    channels_last=0,
    count_include_pad=0,
    kernel_shape=REQUIRED,
)
def _pooling(node: OnnxNode) -> TensorView:
    return _in_either_layout(_unary, node)


@contributes("QLinearWhere")
def _where(node: OnnxNode) -> TensorView:
    return _between(node, [node[0], _operand(node, 1), _operand(node, 4)], 7)


@contributes("QLinearConcat", axis=REQUIRED)
def _concatenate(node: OnnxNode) -> TensorView:
    return _between(node, [_operand(node, n) for n in range(2, len(node.inputs), 3)], 0)


def _operand(node: OnnxNode, position: int) -> TensorView:
    """Its codes, scale and zero point are three inputs in a row."""
    zero = node.optional(position + 2)
    return real_values(node[position], one_number(node[position + 1]), zero and one_number(zero))


def _between(node: OnnxNode, operands: Sequence[TensorView], scale_position: int) -> TensorView:
    """The standard's operator of the same name, with its result quantized."""
    name = node.operator.removeprefix("QLinear")
    result = CONVERTERS[name](replace(node, operator=name, inputs=operands))
    assert isinstance(result, TensorView)
    zero = node.optional(scale_position + 1) or constant(0, node[0].dtype)
    return as_codes(result, node[scale_position], zero)


def _in_either_layout(convert: Callable[[OnnxNode], TensorView], node: OnnxNode) -> TensorView:
    if not node("channels_last"):
        return convert(node)
    rank = node[0].rank
    image = transpose(node[0], (0, rank - 1, *range(1, rank - 1)))
    result = convert(replace(node, inputs=[image, *node.inputs[1:]]))
    return transpose(result, (0, *range(2, rank), 1))
