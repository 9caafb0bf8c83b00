"""ONNX Runtime's `GroupQueryAttention`: causal attention over a cache that the node extends.

Shapes give the cache its capacity, and data says how much of it each sequence fills.
"""

import operator

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import clip, maximum, where
from metasched.ir.open_sizes import Size, is_open
from metasched.model.builder import attention, normalization
from metasched.model.builder.bands import Band
from metasched.model.builder.fitting import fits
from metasched.model.builder.indexing import rows_at
from metasched.model.builder.operations import broadcast, cast, operation, pointwise
from metasched.model.builder.padding import pad
from metasched.model.builder.rotary import rotated
from metasched.model.builder.sizes import positions, size_tensor, sizes_in
from metasched.model.builder.views import along, reshape, sliced, split
from metasched.model.from_onnx.contributed.rotary import counted_from, positions_of
from metasched.model.from_onnx.contributed.table import REQUIRED, contributes
from metasched.model.from_onnx.node import OnnxNode
from metasched.model.graph import assumptions
from metasched.model.graph.assumptions import proves, require_at_least
from metasched.model.graph.buffers import Kind, TensorView, constant
from metasched.ops.formulas.readers import Point, Reader

_PAST_KEYS, _PAST_VALUES, _LAST_POSITIONS, _TOTAL_LENGTH, _COSINES, _SINES = range(3, 9)
_POSITIONS, _BIAS, _SINKS = range(9, 12)


@contributes(
    "GroupQueryAttention",
    most_inputs=12,
    causal=1,
    do_rotary=0,
    k_quant_type="NONE",
    kv_num_heads=REQUIRED,
    local_window_size=-1,
    num_heads=REQUIRED,
    qk_output=0,
    rotary_interleaved=0,
    scale=0.0,
    sliding_window_cache=0,
    smooth_softmax=-1,
    softcap=0.0,
    v_quant_type="NONE",
)
def _grouped_query_attention(node: OnnxNode) -> list[TensorView]:
    node.choice("k_quant_type", "NONE")
    node.choice("v_quant_type", "NONE")
    node.choice("qk_output", 0)
    node.choice("sliding_window_cache", 0)
    queries, keys, values = _heads(node)
    batch, _, tokens, _ = queries.shape
    past = _past(node, keys)
    capacity, longest = _capacity(node, tokens, past[0].shape[2])
    # Looking the lengths up raises for one that the cache cannot hold.
    possible = positions(longest, 1, dtype=DType.INT32)
    lengths = rows_at(possible, reshape(node[_LAST_POSITIONS], (batch,)))
    # A prompt may be padded at its end, and then has more tokens than its length.
    starts = None if proves(tokens - longest) else _starts(lengths, tokens)

    if node.choice("do_rotary", 0, 1):
        places = _positions(node, starts, batch, tokens)
        queries, keys = (_rotated(node, x, places) for x in (queries, keys))
    keys, values = (
        _extended(old, new, starts, capacity) for old, new in zip(past, (keys, values), strict=True)
    )

    used_keys, used_values = (sliced(x, {2: slice(longest)}) for x in (keys, values))
    scores = attention.scores_of(queries, used_keys, used_values, node("scale") or None)
    logits = attention.capped(scores, node("softcap"))
    if bias := node.optional(_BIAS):
        logits = pointwise(operator.add, logits, attention.spread_over(logits, _cut(bias, longest)))
    weights = _weights(node, _masked(logits, lengths, starts, _band(node)))
    result = attention.merged_heads(attention.weighted(weights, used_values, queries.dtype))
    return [result, keys, values]


def _heads(node: OnnxNode) -> list[TensorView]:
    """The first input may hold the keys and the values too."""
    counts = [node("num_heads"), node("kv_num_heads"), node("kv_num_heads")]
    if not (node.optional(1) or node.optional(2)):
        return split(attention.split_heads(node[0], sum(counts)), 1, counts)
    parts = [attention.split_heads(node[n], count) for n, count in enumerate(counts)]
    queries, keys, values = (x.shape for x in parts)
    if not (fits(keys, values) and fits(keys[:1] + keys[2:3], queries[:1] + queries[2:3])):
        raise ModelError("its new keys and values must have one shape, and the queries' tokens")
    return parts


def _past(node: OnnxNode, keys: TensorView) -> list[TensorView]:
    none = sliced(keys, {2: slice(0)})
    if not (node.optional(_PAST_KEYS) or node.optional(_PAST_VALUES)):
        return [none, none]
    past = [node[_PAST_KEYS], node[_PAST_VALUES]]
    fitting = (*keys.shape[:2], past[0].shape[2], keys.shape[3])
    if any(not fits(x.shape, fitting) or x.dtype is not keys.dtype for x in past):
        raise ModelError(f"its past keys and values must be {keys.dtype}, of the shape {fitting}")
    return past


def _capacity(node: OnnxNode, tokens: Size, past: Size) -> tuple[Size, Size]:
    """How many tokens the new cache has room for, and the most that a sequence can have."""
    if node[_TOTAL_LENGTH].is_constant or sizes_in(node[_TOTAL_LENGTH]):
        (total,) = node.listed(_TOTAL_LENGTH, "")
    elif is_open(past):
        total = past + tokens
    else:
        total = node.stated_size(1, axis=2) or assumptions.maximum(past, tokens)
    require_at_least(total, tokens, f"its total length, {total}, to include {tokens} new tokens")
    return assumptions.maximum(total, past), assumptions.minimum(total, past + tokens)


def _starts(lengths: TensorView, tokens: Size) -> TensorView:
    """Where each sequence's new tokens go."""
    count = cast(size_tensor(tokens), lengths.dtype)
    return pointwise(lambda length, new: maximum(length - new, 0), lengths, count)


def _positions(node: OnnxNode, starts: TensorView | None, batch: Size, tokens: Size) -> TensorView:
    """As ONNX Runtime defines it, the first prompt heeds only the first of the given positions."""
    if not node.optional(_POSITIONS):
        return counted_from(starts or constant(0, DType.INT32), tokens)
    given = positions_of(node[_POSITIONS], batch, tokens)
    counted = counted_from(sliced(given, {0: slice(1), 1: slice(1)}), tokens)
    total = reshape(node[_TOTAL_LENGTH], ())
    operands = given, counted, total, cast(size_tensor(tokens), total.dtype)
    return pointwise(lambda own, first, n, new: where(n == new, first, own), *operands)


def _rotated(node: OnnxNode, x: TensorView, places: TensorView) -> TensorView:
    cosines, interleaved = node[_COSINES], bool(node.choice("rotary_interleaved", 0, 1))
    width = 2 * int(cosines.shape[-1])
    return rotated(x, places, cosines, node[_SINES], width, interleaved=interleaved)


def _extended(
    past: TensorView, new: TensorView, starts: TensorView | None, capacity: Size
) -> TensorView:
    """Zeros follow the new tokens. What lay there might be NaN, which no weight of 0 would hide."""
    batch, heads, tokens, width = new.shape
    if starts is None:
        return _cut(new, capacity, axis=2)

    def element(at: Point, old: Reader, added: Reader, firsts: Reader) -> Expr:
        sequence, head, position, column = at
        number = position - firsts[[sequence]]
        kept = old[[sequence, head, clip(position, 0, past.shape[2] - 1), column]]
        fresh = added[[sequence, head, clip(number, 0, tokens - 1), column]]
        return where(number < 0, kept, where(number < tokens, fresh, 0))

    return operation(Kind.MOVE, [past, new, starts], element, (batch, heads, capacity, width))


def _cut(x: TensorView, size: Size, axis: int = 3) -> TensorView:
    """To that size, or filled up to it with zeros."""
    return pad(x, {axis: (0, size - x.shape[axis])}, constant(0, x.dtype))


def _band(node: OnnxNode) -> Band | None:
    """The keys that a query sees, counted from its own. The window includes that one."""
    window = node("local_window_size")
    if window != -1 and (window < 1 or not node("causal")):
        raise ModelError(
            f"its local_window_size is {window}; it must be -1, or positive and causal"
        )
    if not node.choice("causal", 1, 0):
        return None
    return Band(None if window == -1 else 1 - window, 0)


def _masked(
    logits: TensorView, lengths: TensorView, starts: TensorView | None, band: Band | None
) -> TensorView:
    """With no `starts`, the band compares only indices, so schedules can skip what it hides."""

    def element(at: Point, source: Reader, counts: Reader, *firsts: Reader) -> Expr:
        query, key = sum((each[at] for each in firsts), at[-2]), at[-1]
        score = attention.hidden_unless(source[at], key < counts[at])
        return attention.hidden_unless(score, band.holds(query, key)) if band else score

    limits = [broadcast(along(x, 0, logits.rank), logits.shape) for x in (lengths, starts) if x]
    return operation(Kind.POINTWISE, [logits, *limits], element, logits.shape)


def _weights(node: OnnxNode, logits: TensorView) -> TensorView:
    if sinks := node.optional(_SINKS):
        by_head = reshape(cast(sinks, logits.dtype), (*logits.shape[1:3], 1, 1))
        return normalization.softmax_beside(logits, [4], by_head)
    if node("smooth_softmax") == 1:
        return normalization.softmax_beside(logits, [4], constant(0, logits.dtype))
    # The window of a token that only pads its prompt may hold no key.
    has_window = node("local_window_size") != -1
    return (normalization.softmax_or_zeros if has_window else normalization.softmax)(logits, [4])
