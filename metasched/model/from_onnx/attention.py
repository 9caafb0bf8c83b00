"""`Attention`. The standard's own definition would store its masks, and copy grouped heads."""

import math
import operator

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType, promote
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import tanh, where
from metasched.model.builder import normalization
from metasched.model.builder.bands import Band, banded
from metasched.model.builder.joining import concatenate, pad
from metasched.model.builder.operations import broadcast, cast, operation, pointwise
from metasched.model.builder.products import matmul
from metasched.model.builder.views import along, matrix_transpose, reshape, transpose
from metasched.model.from_onnx.node import OnnxNode, converts, dtype_of
from metasched.model.graph.buffers import Kind, Shape, TensorView, constant
from metasched.ops.formulas.readers import Point, Reader

_MASK, _PAST_KEYS, _PAST_VALUES, _LENGTHS = range(3, 7)


@converts("Attention")
def _attention(node: OnnxNode) -> list[TensorView]:
    queries = _by_head(node, node[0], "q_num_heads")
    keys, values = _keys_and_values(node)
    (batch, heads, tokens, _), groups = queries.shape, keys.shape[1]
    if heads % groups or values.shape[1] != groups:
        counts = f"{heads} heads of queries, {groups} of keys and {values.shape[1]} of values"
        raise ModelError(f"its {counts} do not form groups")

    # From here on the heads have two axes: the group, and the place in it.
    scores = _scores(node, _grouped(queries, groups), _grouped(keys, groups))
    cap = node("softcap", 0)
    capped = pointwise(lambda v: tanh(v / cap) * cap, scores) if cap > 0 else scores
    logits, may_hide_rows = _masked(node, capped, (batch, heads, tokens, keys.shape[2]))
    precision = dtype_of(node("softmax_precision")) if node("softmax_precision") else logits.dtype
    softmax = normalization.softmax_or_zeros if may_hide_rows else normalization.softmax
    weights = cast(softmax(cast(logits, promote(logits.dtype, precision)), [4]), scores.dtype)
    result = _ungrouped(matmul(weights, _grouped(values, groups), queries.dtype))

    if node[0].rank == 3:
        result = reshape(transpose(result, [0, 2, 1, 3]), (batch, tokens, heads * values.shape[3]))
    shown = [scores, capped, logits, weights][node.choice("qk_matmul_output_mode", 0, 1, 2, 3)]
    return [result, keys, values, _ungrouped(cast(shown, queries.dtype))]


def _by_head(node: OnnxNode, x: TensorView, attribute: str) -> TensorView:
    """As `[batch, heads, tokens, width]`."""
    heads = node(attribute)
    if x.rank not in (3, 4) or x.rank != node[0].rank:
        raise ModelError("its queries, keys and values must all have 3 axes, or all 4")
    if x.rank == 4:
        return x
    if not heads or x.shape[2] % heads:
        raise ModelError(f"its {attribute} must be given, and divide {x.shape[2]}")
    return transpose(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), [0, 2, 1, 3])


def _keys_and_values(node: OnnxNode) -> list[TensorView]:
    """With those of the past before them."""
    new = [_by_head(node, node[position], "kv_num_heads") for position in (1, 2)]
    if not (node.optional(_PAST_KEYS) or node.optional(_PAST_VALUES)):
        return new
    if node.optional(_LENGTHS):
        raise ModelError("it cannot have both past keys and nonpad_kv_seqlen")
    past = node[_PAST_KEYS], node[_PAST_VALUES]
    return [concatenate(pair, 2) for pair in zip(past, new, strict=True)]


def _grouped(x: TensorView, groups: int) -> TensorView:
    batch, heads, *rest = x.shape
    return reshape(x, (batch, groups, heads // groups, *rest))


def _ungrouped(x: TensorView) -> TensorView:
    batch, groups, members, *rest = x.shape
    return reshape(x, (batch, groups * members, *rest))


def _scores(node: OnnxNode, queries: TensorView, keys: TensorView) -> TensorView:
    scale = node("scale", 1 / math.sqrt(max(queries.shape[-1], 1)))
    products = matmul(queries, matrix_transpose(keys), queries.dtype.computed_as)
    return pointwise(lambda v: v * scale, products)


def _masked(node: OnnxNode, scores: TensorView, shape: Shape) -> tuple[TensorView, bool]:
    """And whether a query may be left with no key. `shape` is that of the scores, ungrouped."""
    mask, lengths, band = node.optional(_MASK), node.optional(_LENGTHS), _band(node)
    if mask:
        spread = _grouped(broadcast(_padded(mask, shape[-1]), shape), scores.shape[1])
        combine = _hidden_unless if mask.dtype is DType.BOOL else operator.add
        scores = pointwise(combine, scores, spread)
    if lengths:
        return _within_lengths(scores, lengths, band), True
    if band is None:
        return scores, bool(mask)
    past = node[_PAST_KEYS].shape[2] if node.optional(_PAST_KEYS) else 0
    first, last = (None if end is None else end + past for end in (band.first, band.last))
    tokens, keys = shape[-2:]
    leaves_the_keys = first is not None and tokens - 1 + first >= keys
    return banded(_hidden_unless, scores, Band(first, last)), bool(mask) or leaves_the_keys


def _band(node: OnnxNode) -> Band | None:
    """The keys that a query sees, counted from its own."""
    left, right = node("left_window_size", -1), node("right_window_size", -1)
    if min(left, right) < -1:
        raise ModelError(f"its window sizes must be -1 or more, not {min(left, right)}")
    right = 0 if node("is_causal") else right
    if left == right == -1:
        return None
    return Band(None if left < 0 else -left, None if right < 0 else right)


def _padded(mask: TensorView, keys: int) -> TensorView:
    """A mask that is too short hides the keys beyond it."""
    if not mask.rank or mask.shape[-1] >= keys:
        return mask
    filling = constant(False if mask.dtype is DType.BOOL else -np.inf, mask.dtype)
    return pad(mask, {mask.rank - 1: (0, keys - mask.shape[-1])}, filling)


def _within_lengths(scores: TensorView, lengths: TensorView, band: Band | None) -> TensorView:
    """Each sequence has so many keys, of which the last are the queries' own."""

    def element(at: Point, source: Reader, counts: Reader) -> Expr:
        query, key, length = at[-2], at[-1], counts[at]
        is_seen = key < length
        if band:
            is_seen &= band.holds(query + length - scores.shape[-2], key)
        return _hidden_unless(source[at], is_seen)

    spread = broadcast(along(lengths, 0, scores.rank), scores.shape)
    return operation(Kind.POINTWISE, [scores, spread], element, scores.shape)


def _hidden_unless(score: Expr, is_seen: Expr) -> Expr:
    return where(is_seen, score, -math.inf)
