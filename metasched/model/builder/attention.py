"""The steps of attention, which fusion joins into one layer.

Queries, keys and values are `[batch, heads, tokens, width]`. Scores are `[batch, groups, members,
queries, keys]`: the heads of a group share their keys and values, which are not copied.
"""

import math

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import tanh, where
from metasched.ir.open_sizes import Size
from metasched.model.builder.fitting import fits
from metasched.model.builder.operations import broadcast, pointwise
from metasched.model.builder.products import matmul
from metasched.model.builder.views import matrix_transpose, reshape, transpose
from metasched.model.graph.buffers import TensorView


def split_heads(x: TensorView, heads: int) -> TensorView:
    """From `[batch, tokens, heads * width]`."""
    if x.rank != 3 or heads < 1 or int(x.shape[2]) % heads:
        raise ModelError(f"the shape {x.shape} is not [batch, tokens, width] with {heads} heads")
    return transpose(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), [0, 2, 1, 3])


def merged_heads(x: TensorView) -> TensorView:
    batch, heads, tokens, width = x.shape
    return reshape(transpose(x, [0, 2, 1, 3]), (batch, tokens, heads * width))


def grouped(x: TensorView, groups: Size) -> TensorView:
    batch, heads, *rest = x.shape
    return reshape(x, (batch, groups, heads // groups, *rest))


def ungrouped(x: TensorView) -> TensorView:
    batch, groups, members, *rest = x.shape
    return reshape(x, (batch, groups * members, *rest))


def scores_of(
    queries: TensorView, keys: TensorView, values: TensorView, scale: float | None
) -> TensorView:
    """The values are only checked. The scale defaults to `1 / sqrt(width)`."""
    heads, groups = int(queries.shape[1]), int(keys.shape[1])
    if heads % groups or not fits([values.shape[1]], [groups]):
        counts = f"{heads} heads of queries, {groups} of keys and {values.shape[1]} of values"
        raise ModelError(f"its {counts} do not form groups")
    factor = 1 / math.sqrt(max(int(queries.shape[-1]), 1)) if scale is None else scale
    rows, columns = grouped(queries, groups), matrix_transpose(grouped(keys, groups))
    return pointwise(lambda v: v * factor, matmul(rows, columns, queries.dtype.computed_as))


def capped(scores: TensorView, cap: float) -> TensorView:
    """Smoothly, if the cap is positive."""
    return pointwise(lambda v: tanh(v / cap) * cap, scores) if cap > 0 else scores


def spread_over(scores: TensorView, x: TensorView) -> TensorView:
    """A mask or a bias that broadcasts to `[batch, heads, queries, keys]`, in the scores' shape."""
    batch, groups, members, *rest = scores.shape
    return grouped(broadcast(x, (batch, groups * members, *rest)), groups)


def hidden_unless(score: Expr, is_seen: Expr) -> Expr:
    return where(is_seen, score, -math.inf)


def weighted(weights: TensorView, values: TensorView, dtype: DType) -> TensorView:
    return ungrouped(matmul(weights, grouped(values, weights.shape[1]), dtype))
