"""`Attention`. The standard's own definition would store its masks, and copy grouped heads."""

import operator

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType, promote
from metasched.ir.expr import Expr
from metasched.ir.open_sizes import Size, is_open
from metasched.model.builder import attention, normalization
from metasched.model.builder.bands import Band, banded
from metasched.model.builder.joining import concatenate
from metasched.model.builder.operations import broadcast, cast, operation, pointwise
from metasched.model.builder.padding import pad
from metasched.model.builder.views import along
from metasched.model.from_onnx.node import OnnxNode, converts, dtype_of
from metasched.model.graph.assumptions import equal, proves, require_at_least
from metasched.model.graph.buffers import Kind, TensorView, constant
from metasched.ops.formulas.readers import Point, Reader

_MASK, _PAST_KEYS, _PAST_VALUES, _LENGTHS = range(3, 7)


@converts("Attention")
def _attention(node: OnnxNode) -> list[TensorView]:
    queries = _by_head(node, node[0], "q_num_heads")
    keys, values = _keys_and_values(node)
    scores = attention.scores_of(queries, keys, values, node("scale"))
    capped = attention.capped(scores, node("softcap", 0))
    logits, may_hide_rows = _masked(node, capped)
    precision = dtype_of(node("softmax_precision")) if node("softmax_precision") else logits.dtype
    softmax = normalization.softmax_or_zeros if may_hide_rows else normalization.softmax
    weights = cast(softmax(cast(logits, promote(logits.dtype, precision)), [4]), scores.dtype)
    result = attention.weighted(weights, values, queries.dtype)

    if node[0].rank == 3:
        result = attention.merged_heads(result)
    shown = [scores, capped, logits, weights][node.choice("qk_matmul_output_mode", 0, 1, 2, 3)]
    return [result, keys, values, attention.ungrouped(cast(shown, queries.dtype))]


def _by_head(node: OnnxNode, x: TensorView, attribute: str) -> TensorView:
    """As `[batch, heads, tokens, width]`."""
    heads = node(attribute)
    if x.rank not in (3, 4) or x.rank != node[0].rank:
        raise ModelError("its queries, keys and values must all have 3 axes, or all 4")
    if x.rank == 4:
        return x
    if not heads or int(x.shape[2]) % heads:
        raise ModelError(f"its {attribute} must be given, and divide {x.shape[2]}")
    return attention.split_heads(x, heads)


def _keys_and_values(node: OnnxNode) -> list[TensorView]:
    """With those of the past before them."""
    new = [_by_head(node, node[position], "kv_num_heads") for position in (1, 2)]
    if not (node.optional(_PAST_KEYS) or node.optional(_PAST_VALUES)):
        return new
    if node.optional(_LENGTHS):
        raise ModelError("it cannot have both past keys and nonpad_kv_seqlen")
    past = node[_PAST_KEYS], node[_PAST_VALUES]
    return [concatenate(pair, 2) for pair in zip(past, new, strict=True)]


def _masked(node: OnnxNode, scores: TensorView) -> tuple[TensorView, bool]:
    """And whether a query may be left with no key."""
    mask, lengths, band = node.optional(_MASK), node.optional(_LENGTHS), _band(node)
    if mask:
        whole = _padded(mask, scores.shape[-1], has_spare_keys=bool(lengths))
        spread = attention.spread_over(scores, whole)
        combine = attention.hidden_unless if mask.dtype is DType.BOOL else operator.add
        scores = pointwise(combine, scores, spread)
    if lengths:
        return _within_lengths(scores, lengths, band), True
    if band is None:
        return scores, bool(mask)
    past = node[_PAST_KEYS].shape[2] if node.optional(_PAST_KEYS) else 0
    first, last = (None if end is None else end + past for end in (band.first, band.last))
    tokens, keys = scores.shape[-2:]
    leaves_the_keys = first is not None and not proves(keys - tokens - first)
    return banded(attention.hidden_unless, scores, Band(first, last)), bool(mask) or leaves_the_keys


def _band(node: OnnxNode) -> Band | None:
    """The keys that a query sees, counted from its own."""
    left, right = node("left_window_size", -1), node("right_window_size", -1)
    if min(left, right) < -1:
        raise ModelError(f"its window sizes must be -1 or more, not {min(left, right)}")
    right = 0 if node("is_causal") else right
    if left == right == -1:
        return None
    return Band(None if left < 0 else -left, None if right < 0 else right)


def _padded(mask: TensorView, keys: Size, *, has_spare_keys: bool) -> TensorView:
    """A mask that is too short hides the keys beyond it.

    One of an open length spans them all, unless the keys are a cache that is only partly filled.
    """
    if not mask.rank or proves(mask.shape[-1] - keys):
        return mask
    if is_open(mask.shape[-1]) and not has_spare_keys:
        equal(mask.shape[-1], keys)
        return mask
    require_at_least(keys, mask.shape[-1], "a key for each column of its mask")
    filling = constant(False if mask.dtype is DType.BOOL else -np.inf, mask.dtype)
    return pad(mask, {mask.rank - 1: (0, keys - mask.shape[-1])}, filling)


def _within_lengths(scores: TensorView, lengths: TensorView, band: Band | None) -> TensorView:
    """Each sequence has so many keys, of which the last are the queries' own."""

    def element(at: Point, source: Reader, counts: Reader) -> Expr:
        query, key, length = at[-2], at[-1], counts[at]
        is_seen = key < length
        if band:
            is_seen &= band.holds(query + length - scores.shape[-2], key)
        return attention.hidden_unless(source[at], is_seen)

    spread = broadcast(along(lengths, 0, scores.rank), scores.shape)
    return operation(Kind.POINTWISE, [scores, spread], element, scores.shape)
