"""ONNX Runtime's layer norms, with the sums and the embeddings before them. "Simplified" is RMS."""

import operator
from dataclasses import replace
from typing import Any

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.language import reductions
from metasched.model.builder import normalization
from metasched.model.builder.indexing import rows_at
from metasched.model.builder.operations import broadcast, cast, combined, pointwise, reduction
from metasched.model.builder.sizes import positions
from metasched.model.builder.views import sliced, without
from metasched.model.from_onnx.contributed.fused import plus_bias
from metasched.model.from_onnx.contributed.table import BESIDE_THE_STANDARD, contributes
from metasched.model.from_onnx.node import OnnxNode
from metasched.model.from_onnx.normalization import layer_norm, stash_type_of, trailing_axes
from metasched.model.graph.assumptions import require_at_least
from metasched.model.graph.buffers import TensorView, constant

_WORDS, _SEGMENTS, _WORD_TABLE, _POSITION_TABLE, _SEGMENT_TABLE = range(5)
_WEIGHT, _BIAS, _MASK, _POSITIONS = range(5, 9)
_AS_IN_THE_STANDARD: dict[str, Any] = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}


@contributes("LayerNormalization", most_inputs=3, table=BESIDE_THE_STANDARD, **_AS_IN_THE_STANDARD)
def _layer_norm(node: OnnxNode) -> list[TensorView]:
    """Here the result has the type of the weights, which may differ from the input's."""
    x = node[0] if node[0].dtype is node[1].dtype else cast(node[0], node[0].dtype.computed_as)
    result, *statistics = layer_norm(replace(node, inputs=[x, *node.inputs[1:]]))
    return [cast(result, node[1].dtype), *statistics]


@contributes(
    "SimplifiedLayerNormalization", most_inputs=2, table=BESIDE_THE_STANDARD, **_AS_IN_THE_STANDARD
)
def _rms_norm(node: OnnxNode) -> list[TensorView]:
    axes, precision = trailing_axes(node), stash_type_of(node)
    result = normalization.rms_norm(node[0], node[1], axes, node("epsilon"), precision)
    return [result, normalization.inverse_rms(node[0], axes, node("epsilon"), precision)]


@contributes("SkipLayerNormalization", most_inputs=5, epsilon=1e-12)
def _layer_norm_of_sum(node: OnnxNode) -> list[TensorView]:
    total = _with_skip(node, node.optional(4))
    return [*_over_the_last_axis(total, node[2], node.optional(3), node("epsilon")), total]


@contributes("SkipSimplifiedLayerNormalization", most_inputs=4, epsilon=1e-12)
def _rms_norm_of_sum(node: OnnxNode) -> list[TensorView]:
    """Its second output, the mean that it subtracts, is zero."""
    total, epsilon = _with_skip(node, node.optional(3)), node("epsilon")
    axes = [total.rank - 1]
    result = normalization.rms_norm(total, broadcast(node[2], total.shape[-1:]), axes, epsilon)
    scale = normalization.inverse_rms(total, axes, epsilon)
    return [result, broadcast(constant(0, scale.dtype), scale.shape), scale, total]


@contributes("EmbedLayerNormalization", most_inputs=9, epsilon=1e-12, mask_index_type=None)
def _embedding(node: OnnxNode) -> list[TensorView]:
    """`mask_index_type` only tells ONNX Runtime's shape inference which outputs there are."""
    if node[_WORDS].rank != 2:
        raise ModelError(f"its words must have 2 axes, not the shape {node[_WORDS].shape}")
    words = rows_at(node[_WORD_TABLE], node[_WORDS])
    others = [_embedded_positions(node)]
    if node.optional(_SEGMENTS) or node.optional(_SEGMENT_TABLE):
        others.append(rows_at(node[_SEGMENT_TABLE], node[_SEGMENTS]))
    total = combined(operator.add, [words, *(broadcast(each, words.shape) for each in others)])
    result, *_ = _over_the_last_axis(total, node[_WEIGHT], node[_BIAS], node("epsilon"))
    return [result, _counts_of_words(node), total]


def _embedded_positions(node: OnnxNode) -> TensorView:
    table, tokens = node[_POSITION_TABLE], node[_WORDS].shape[1]
    if given := node.optional(_POSITIONS):
        return rows_at(table, given)
    rows = table.shape[0]
    require_at_least(rows, tokens, f"{tokens} positions, but embeds only {rows}")
    return sliced(table, {0: slice(tokens)})


def _counts_of_words(node: OnnxNode) -> TensorView:
    """As in ONNX Runtime, they are zero without a mask."""
    shape = node[_WORDS].shape
    if not (mask := node.optional(_MASK)):
        return positions(shape[0], step=0, dtype=DType.INT32)
    counts = reduction(
        lambda v, k: reductions.sum(v == 1, k), broadcast(mask, shape), [1], DType.INT32
    )
    return without(counts, [1])


def _with_skip(node: OnnxNode, bias: TensorView | None) -> TensorView:
    return plus_bias(pointwise(operator.add, node[0], broadcast(node[1], node[0].shape)), bias)


def _over_the_last_axis(
    x: TensorView, weight: TensorView, bias: TensorView | None, epsilon: float
) -> tuple[TensorView, ...]:
    weight, bias = broadcast(weight, x.shape[-1:]), bias and broadcast(bias, x.shape[-1:])
    return normalization.layer_norm(x, weight, bias, [x.rank - 1], epsilon)
