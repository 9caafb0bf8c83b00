"""ONNX Runtime's `Attention`, which includes its projections, and its `MultiHeadAttention`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.language.elementwise import where
from metasched.ir.open_sizes import is_open
from metasched.model.builder import attention
from metasched.model.builder.bands import Band, banded
from metasched.model.builder.fitting import fits
from metasched.model.builder.joining import concatenate
from metasched.model.builder.normalization import softmax
from metasched.model.builder.operations import cast, pointwise
from metasched.model.builder.products import matmul
from metasched.model.builder.sizes import positions
from metasched.model.builder.views import along, reshape, split, transpose, with_new_axes, without
from metasched.model.from_onnx.contributed.fused import plus_bias
from metasched.model.from_onnx.contributed.table import REQUIRED, contributes
from metasched.model.from_onnx.node import OnnxNode
from metasched.model.graph.assumptions import proves
from metasched.model.graph.buffers import TensorView, constant

_SHARED: dict[str, Any] = {
    "mask_filter_value": -10000.0,
    "num_heads": REQUIRED,
    "scale": 0.0,
    "unidirectional": 0,
}


class _Attended(NamedTuple):
    result: TensorView
    keys: TensorView
    values: TensorView
    logits: TensorView


@contributes(
    "Attention",
    most_inputs=6,
    **_SHARED,
    do_rotary=0,
    past_present_share_buffer=0,
    qkv_hidden_sizes=None,
    rotary_embedding_dim=0,
)
def _projected_attention(node: OnnxNode) -> list[TensorView]:
    """`rotary_embedding_dim` counts only with `do_rotary`."""
    node.choice("do_rotary", 0)
    node.choice("past_present_share_buffer", 0)
    projected = plus_bias(matmul(node[0], node[1]), node.optional(2))
    widths = node("qkv_hidden_sizes") or [int(projected.shape[-1]) // 3] * 3
    parts = [attention.split_heads(x, node("num_heads")) for x in split(projected, -1, widths)]
    past = _unstacked(node[4], 0, 2) if node.optional(4) else []
    made = _attend(node, parts, past, mask=node.optional(3), bias=node.optional(5))
    if node.output_count == 1:
        return [made.result]
    return [made.result, concatenate([with_new_axes(x, [0]) for x in (made.keys, made.values)], 0)]


@contributes("MultiHeadAttention", most_inputs=8, **_SHARED)
def _multi_head_attention(node: OnnxNode) -> list[TensorView]:
    past = [node[6], node[7]] if node.optional(6) or node.optional(7) else []
    made = _attend(node, _biased_heads(node), past, mask=node.optional(4), bias=node.optional(5))
    return [*made[:3], cast(attention.ungrouped(made.logits), node[0].dtype)]


def _biased_heads(node: OnnxNode) -> list[TensorView]:
    """Keys and values that come by head are those of an earlier run, and have their bias."""
    parts = _heads(node)
    if not (bias := node.optional(3)):
        return parts
    heads = node("num_heads")
    biases = split(bias, 0, [heads * x.shape[3] for x in parts])
    count = 1 if node.optional(1) and node[1].rank == 4 else 3
    biased = [
        pointwise(operator.add, x, reshape(own, (heads, 1, x.shape[3])))
        for x, own in zip(parts[:count], biases, strict=False)
    ]
    return biased + parts[count:]


def _heads(node: OnnxNode) -> list[TensorView]:
    """The queries, keys and values, from each of the ways in which they may be packed."""

    def unpacked(x: TensorView, count: int) -> list[TensorView]:
        return [transpose(each, [0, 2, 1, 3]) for each in _unstacked(x, 3, count)]

    heads = node("num_heads")
    match [x.rank for x in node.inputs[:3] if x]:
        case [5]:
            return unpacked(node[0], 3)
        case [3, 5]:
            return [attention.split_heads(node[0], heads), *unpacked(node[1], 2)]
        case [3, 4, 4]:
            return [attention.split_heads(node[0], heads), node[1], node[2]]
        case _:
            return [attention.split_heads(node[n], heads) for n in range(3)]


def _unstacked(x: TensorView, axis: int, count: int) -> list[TensorView]:
    return [without(each, [axis]) for each in split(x, axis, [1] * count)]


def _attend(
    node: OnnxNode,
    parts: Sequence[TensorView],
    past: Sequence[TensorView],
    mask: TensorView | None,
    bias: TensorView | None,
) -> _Attended:
    queries, keys, values = parts
    if past:
        keys, values = (concatenate(pair, 2) for pair in zip(past, (keys, values), strict=True))
    logits = attention.scores_of(queries, keys, values, node("scale") or None)
    if bias:
        logits = pointwise(operator.add, logits, attention.spread_over(logits, bias))
    if mask:
        logits = _lowered_by_mask(logits, mask, node("mask_filter_value"))
    if node.choice("unidirectional", 0, 1) and not proves(1 - queries.shape[2]):
        earlier = past[0].shape[2] if past else 0
        # Otherwise ONNX Runtime's own kernels disagree.
        if not fits([keys.shape[2] - earlier], [queries.shape[2]]):
            raise ModelError("if it is unidirectional, it needs as many new keys as queries")
        logits = banded(attention.hidden_unless, logits, Band(None, earlier))
    result = attention.weighted(softmax(logits, [4]), values, queries.dtype)
    return _Attended(attention.merged_heads(result), keys, values, logits)


def _lowered_by_mask(logits: TensorView, mask: TensorView, penalty: float) -> TensorView:
    """A mask does not hide a key, but adds the penalty to its score."""
    batch, keys = logits.shape[0], logits.shape[-1]
    if mask.rank in (2, 3):
        if mask.shape[-1] == 1 and mask.rank == 2:  # Exporters write this for "no mask".
            return logits
        flags = attention.spread_over(logits, with_new_axes(mask, range(1, 5 - mask.rank)))
        return pointwise(lambda v, flag: v + where(flag > 0, 0, penalty), logits, flags)
    if mask.shape not in [(batch,), (2 * batch,), (3 * batch + 2,)]:
        if mask.rank == 1 and is_open(batch, mask.size):
            sizes = " and ".join(str(n) for n in (batch, mask.size) if is_open(n))
            raise ModelError(f"what its mask means depends on {sizes}; fix that in shapes=")
        raise ModelError(f"a mask of the shape {mask.shape} is not supported")
    # The longest form also has the offsets of packed sequences, which say nothing new.
    ends, rest = split(mask, 0, [batch, mask.size - batch])
    starts = rest if rest.size == batch else constant(0, mask.dtype)
    limits = [along(each, 0, logits.rank) for each in (starts, ends)]
    return pointwise(
        lambda v, key, start, end: v + where((start <= key) & (key < end), 0, penalty),
        logits,
        positions(keys, dtype=DType.INT32),
        *limits,
    )
