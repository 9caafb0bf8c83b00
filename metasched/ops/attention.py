"""Scaled dot-product attention."""

import math

from metasched.errors import WorkloadError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr, Operand
from metasched.ir.language import elementwise
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Size, Tensor
from metasched.ops.broadcasting import broadcast_indices, broadcast_shape
from metasched.ops.checks import require_rank, require_shape, require_tensors
from metasched.ops.formulas import normalization as formulas
from metasched.ops.formulas.precision import as_float, float_type
from metasched.ops.linear import grouped_matmul
from metasched.ops.normalization import softmax
from metasched.ops.slices import TensorSlices


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    zero_masked_rows: bool = False,
    name: str = "attention",
) -> Tensor:
    """`softmax(query @ key.T * scale + mask) @ value`, on `[..., tokens, width]` tensors.

    `scale` defaults to `1 / sqrt(width)`. A bool `mask` is true where a query may attend to a key;
    any other is added. With `causal`, query `i` attends only to keys `0..i`.

    Keys and values may have fewer heads, on axis -3: each then serves a group of neighbouring
    query heads. A query that may attend to no key gives NaN, or with `zero_masked_rows` 0.
    """
    for tensor in (query, key, value):
        require_rank(name, tensor, 2, or_more=True)
    wide = float_type(query).computed_as
    group = _group_size(name, query, key)
    scores = grouped_matmul(f"{name}_scores", query, key, (False, True), wide, group)
    if mask is not None:
        require_tensors(name, mask)
        require_shape(name, scores, broadcast_shape(name, scores.shape, mask.shape))
    factor = _inverse_root(query.shape[-1], wide) if scale is None else scale

    def logit(*i: Expr) -> Expr:
        result = scores[i] * factor
        if mask is not None:
            entry = mask[broadcast_indices(mask.shape, i)]
            is_flag = mask.dtype is DType.BOOL
            result = elementwise.where(entry, result, -math.inf) if is_flag else result + entry
        return elementwise.where(i[-1] <= i[-2], result, -math.inf) if causal else result

    logits = compute(scores.shape, logit, f"{name}_logits")
    weights = (_softmax_or_zeros if zero_masked_rows else softmax)(logits, name=f"{name}_softmax")
    group = _group_size(name, weights, value)
    return grouped_matmul(name, weights, value, (False, False), float_type(value), group)


def _group_size(name: str, query: Tensor, shared: Tensor) -> int:
    """How many query heads share each of the other's. It is 1 where broadcasting does the job."""
    match query.shape[-3:-2], shared.shape[-3:-2]:
        case [int(heads)], [int(groups)] if heads > groups > 1:
            if heads % groups:
                raise WorkloadError(
                    f"{name}: the {groups} heads of {shared.name!r} must divide the {heads} heads "
                    "of the queries"
                )
            return heads // groups
    return 1


def _softmax_or_zeros(logits: Tensor, *, name: str) -> Tensor:
    slices = TensorSlices(name, logits, -1)
    result = formulas.softmax_or_zeros(slices, slices.map(as_float, logits))
    return compute(logits.shape, lambda *at: result[at], name)


def _inverse_root(width: Size, dtype: DType) -> Operand:
    if isinstance(width, int):
        return 1 / math.sqrt(max(width, 1))
    return elementwise.rsqrt(elementwise.maximum(width, 1).astype(dtype))
