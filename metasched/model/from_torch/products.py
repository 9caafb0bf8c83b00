"""Matrix products, distances and attention."""

import math
import operator

import numpy as np

from metasched.errors import ModelError
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise as ew
from metasched.ir.language import reductions as language
from metasched.ir.open_sizes import typical_of
from metasched.model.builder import attention, normalization, reductions, views
from metasched.model.builder.bands import Band, banded
from metasched.model.builder.operations import cast, pointwise, reduction, widened
from metasched.model.builder.products import gemm, matmul
from metasched.model.from_torch.call import Call, converts
from metasched.model.graph.buffers import TensorView

# A gradient of attention stores all its scores, where PyTorch's holds only a block.
_MOST_STORED_SCORES = 1 << 25


@converts("mm", "bmm")
def _matmul(call: Call, a: TensorView, b: TensorView) -> TensorView:
    return cast(matmul(a, b, a.dtype.computed_as), call.dtype)


@converts("addmm", "baddbmm")
def _gemm(
    call: Call, addend: TensorView, a: TensorView, b: TensorView, beta: float = 1, alpha: float = 1
) -> TensorView:
    if not a.dtype.is_float and (alpha, beta) != (1, 1):
        raise ModelError("it scales a product of integers")
    return gemm(a, b, addend, alpha, beta)


@converts("_cdist_forward")
def _distances(call: Call, x: TensorView, y: TensorView, p: float, _: object) -> TensorView:
    if p == 0:
        raise ModelError("it has the order 0")
    gaps = pointwise(operator.sub, views.with_new_axes(x, [-2]), views.with_new_axes(y, [-3]))
    return call.shaped(reductions.vector_norm(gaps, [gaps.rank - 1], p))


def _logits(
    queries: TensorView,
    keys: TensorView,
    values: TensorView,
    is_causal: bool,
    mask: TensorView | None,
    scale: float | None,
) -> tuple[TensorView, bool]:
    """With whether a query may be left with no key."""
    scores = attention.scores_of(queries, keys, values, scale)
    if is_causal:
        scores = banded(attention.hidden_unless, scores, Band(None, 0))
    if mask is None or (mask.array is not None and not mask.array.any()):
        return scores, False
    if band := _band_of(mask, scores):
        return banded(attention.hidden_unless, scores, band), True
    return pointwise(operator.add, scores, attention.spread_over(scores, widened(mask))), True


def _band_of(mask: TensorView, scores: TensorView) -> Band | None:
    """A constant mask that is a triangle or a band need not be stored."""
    bias = mask.array if mask.shape[-2:] == scores.shape[-2:] else None
    if bias is None or not np.all((bias == 0) | (bias == -math.inf)):
        return None
    return Band.of(bias == 0)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    call: Call,
    queries: TensorView,
    keys: TensorView,
    values: TensorView,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: TensorView | None = None,
    scale: float | None = None,
) -> list[TensorView]:
    """The second result, which only a gradient needs, is the logarithm of each softmax's sum."""
    logits, may_hide_rows = _logits(queries, keys, values, is_causal, attn_mask, scale)
    if any(user.args[1] == 1 and user.users for user in call.node.users):
        _require_few(logits)
    softmax = normalization.softmax_or_zeros if may_hide_rows else normalization.softmax
    result = attention.weighted(softmax(logits, [4]), values, call.dtype)
    totals = reductions.log_sum_exp(logits, [4])
    finite = pointwise(lambda v: ew.where(v == -math.inf, 0, v), totals)
    return [result, call.shaped(finite, 1)]


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_gradients(
    call: Call,
    gradient: TensorView,
    queries: TensorView,
    keys: TensorView,
    values: TensorView,
    result: TensorView,
    totals: TensorView,
    dropout_p: float,
    is_causal: bool,
    attn_mask: TensorView | None = None,
    scale: float | None = None,
) -> list[TensorView]:
    logits, _ = _logits(queries, keys, values, is_causal, attn_mask, scale)
    _require_few(logits)
    groups, wide = keys.shape[1], logits.dtype
    factor = 1 / math.sqrt(int(queries.shape[-1])) if scale is None else scale
    q, k, v, y, dy = (
        attention.grouped(x, groups) for x in (queries, keys, values, result, gradient)
    )
    shift = attention.grouped(views.with_new_axes(totals, [-1]), groups)
    weights = pointwise(lambda x, total: ew.exp(x - total), logits, shift)
    along = reduction(language.sum, pointwise(operator.mul, widened(dy), widened(y)), [4])

    def of_score(of_weight: Expr, weight: Expr, mean: Expr) -> Expr:
        return weight * (of_weight - mean) * factor

    of_scores = pointwise(of_score, matmul(dy, views.matrix_transpose(v), wide), weights, along)

    def over_the_queries(a: TensorView, b: TensorView) -> TensorView:
        """The heads of a group share their keys and values, so their gradients add up."""
        product = matmul(views.matrix_transpose(a), b, wide)
        return product if a.shape[2] == 1 else reduction(language.sum, product, [2])

    found = (
        matmul(of_scores, k, wide),
        over_the_queries(of_scores, q),
        over_the_queries(weights, dy),
    )
    return [call.shaped(each, position) for position, each in enumerate(found)]


def _require_few(scores: TensorView) -> None:
    if typical_of(scores.size) > _MOST_STORED_SCORES:
        raise ModelError("its gradient would store more scores than PyTorch's does")
