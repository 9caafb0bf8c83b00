"""How quantized operators, casts, attention and running sums were once converted.

Stored records are found by the keys of the layers that this gives, so none of it may change.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import onnx

from metasched.errors import ModelError
from metasched.ir.dtypes import DType, promote
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.model.builder import images
from metasched.model.builder.axes import axis_of
from metasched.model.builder.casts import are_narrow_weights
from metasched.model.builder.operations import operation, pointwise, reduction
from metasched.model.builder.products import matmul
from metasched.model.builder.quantization import dynamic_scale, dynamic_zero_point, rounded_to_codes
from metasched.model.builder.views import along, reshape
from metasched.model.from_onnx.contributed.table import CONTRIBUTED_DOMAIN
from metasched.model.from_onnx.images import convolution_window
from metasched.model.from_onnx.node import Converter, OnnxNode, dtype_of
from metasched.model.from_onnx.normalization import softmax_of
from metasched.model.from_onnx.operators import CONVERTERS
from metasched.model.from_onnx.quantization import (
    by_row,
    dequantized_type,
    quantizing_parameters,
    spread_over_input,
    zero_point_of,
)
from metasched.model.from_onnx.small_integers import SMALL_TYPES, bits_of
from metasched.model.graph.buffers import Kind, TensorView, constant
from metasched.ops.formulas.readers import Point, Reader

_ADDED_SINCE = frozenset(
    {"CumProd", "GRU", "LSTM", "QLinearConv", "QLinearMatMul", "RNN"}
    | {"Scatter", "ScatterElements", "TensorScatter", "TopK"}
)
_QUANTIZED = frozenset(
    {"ConvInteger", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "QuantizeLinear"}
)
_ONCE_EXPANDED = frozenset({"Attention"})
_HALVES = frozenset({onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16})
_NARROW = _HALVES | {onnx.TensorProto.INT8, onnx.TensorProto.UINT8, onnx.TensorProto.INT16}
# The contents of a smaller constant might decide a shape.
_SMALLEST_HOLLOW = 1024


def has_former_layers(model: onnx.ModelProto) -> bool:
    """Whether it could be taken then, and gave other layers."""
    nodes = [*_all_in(model.graph.node), *(x for f in model.functions for x in _all_in(f.node))]
    if any(x.domain == CONTRIBUTED_DOMAIN or x.op_type in _ADDED_SINCE for x in nodes):
        return False
    if any(x.data_type in SMALL_TYPES for x in model.graph.initializer):
        return False
    changed = _QUANTIZED | _ONCE_EXPANDED | {"CumSum"}
    return any(x.op_type in changed for x in nodes) or _has_narrow_tensors(model, nodes)


def former_converters(*, hollow: bool) -> dict[str, Converter]:
    """With `hollow`, the layers are the same, but large weights are zeros that take no memory."""
    fold = _hollow if hollow else pointwise
    return {name: each for name, each in CONVERTERS.items() if name not in _ONCE_EXPANDED} | {
        "Cast": lambda node: _cast(fold, node[0], dtype_of(node("to"))),
        "CastLike": lambda node: _cast(fold, node[0], node[1].dtype),
        "ConvInteger": partial(_convolve_integers, fold),
        "CumSum": _running_sum,
        "DequantizeLinear": partial(_dequantize, fold),
        "DynamicQuantizeLinear": _quantize_dynamically,
        "LogSoftmax": lambda node: softmax_of(node, node[0]),
        "MatMulInteger": partial(_integer_matmul, fold),
        "QuantizeLinear": _quantize,
        "Softmax": lambda node: softmax_of(node, node[0]),
    }


_Pointwise = Callable[..., TensorView]


def _all_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_in(attribute.g.node)


def _has_narrow_tensors(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> bool:
    """16-bit floats were rounded after each operator, and weights widened at once."""
    attributes = [(node, each) for node in nodes for each in node.attribute]
    graphs = [model.graph, *(each.g for _, each in attributes)]
    constants = [x for graph in graphs for x in graph.initializer] + [x.t for _, x in attributes]
    made = [each.i for node, each in attributes if node.op_type == "Cast" and each.name == "to"]
    given = [each.type.tensor_type.elem_type for each in model.graph.input]
    return any(x.data_type in _NARROW for x in constants) or not _HALVES.isdisjoint(made + given)


def _hollow(fn: Callable[..., Expr], *operands: TensorView, dtype: DType) -> TensorView:
    if operands[0].size < _SMALLEST_HOLLOW or not all(each.is_constant for each in operands):
        return pointwise(fn, *operands, dtype=dtype)
    return constant(np.zeros(operands[0].shape, dtype.numpy))


def _cast(fold: _Pointwise, x: TensorView, dtype: DType) -> TensorView:
    convert = fold if are_narrow_weights(x, dtype) else pointwise
    return x if x.dtype is dtype else convert(lambda v: v.astype(dtype), x, dtype=dtype)


def _running_sum(node: OnnxNode) -> TensorView:
    """Each element has a sum of its own."""
    x, skipped = node[0], node.choice("exclusive", 0, 1)
    axis = axis_of(node.known(1).item(), x.rank)

    def element(at: Point, source: Reader) -> Expr:
        i = at[axis]
        bounds = (i + skipped, x.shape[axis]) if node("reverse") else i + 1 - skipped
        k = reductions.reduce_axis(bounds)
        return reductions.sum(source[[*at[:axis], k, *at[axis + 1 :]]], k)

    return operation(Kind.WINDOW, [x], element, x.shape, order=x.order)


def _quantize(node: OnnxNode) -> TensorView:
    if bits := bits_of(zero_point_of(node)):
        raise ModelError(f"there were no integers of {bits} bits")
    return rounded_to_codes(node[0], *quantizing_parameters(node))


def _dequantize(fold: _Pointwise, node: OnnxNode) -> TensorView:
    zero = spread_over_input(node, node.optional(2) or constant(0, DType.INT32))
    operands, dtype = [node[0], spread_over_input(node, node[1]), zero], dequantized_type(node)
    return fold(lambda v, s, z: (v.astype(DType.INT32) - z) * s, *operands, dtype=dtype)


def _quantize_dynamically(node: OnnxNode) -> Sequence[TensorView]:
    x = node[0]
    least = reshape(reduction(reductions.min, x, range(x.rank)), ())
    greatest = reshape(reduction(reductions.max, x, range(x.rank)), ())
    scale = pointwise(dynamic_scale, least, greatest)
    zero = pointwise(dynamic_zero_point, least, scale, dtype=DType.UINT8)
    return rounded_to_codes(x, scale, zero, promote(x.dtype, DType.FLOAT32)), scale, zero


def _integer_matmul(fold: _Pointwise, node: OnnxNode) -> TensorView:
    a = _minus_zero_point(fold, node[0], by_row(node.optional(2), node[0]))
    return matmul(a, _minus_zero_point(fold, node[1], node.optional(3)), DType.INT32)


def _convolve_integers(fold: _Pointwise, node: OnnxNode) -> TensorView:
    of_weights = node.optional(3)
    x = _minus_zero_point(fold, node[0], node.optional(2))
    weight = _minus_zero_point(fold, node[1], of_weights and along(of_weights, 0, x.rank))
    window = convolution_window(node, weight)
    return images.convolution_sums(x, weight, window, node("group"), DType.INT32)


def _minus_zero_point(fold: _Pointwise, x: TensorView, zero: TensorView | None) -> TensorView:
    if zero is None:
        return x
    return fold(lambda v, z: v.astype(DType.INT16) - z, x, zero, dtype=DType.INT16)
