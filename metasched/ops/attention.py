"""Scaled dot-product attention."""

import math

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr, Operand
from metasched.ir.language import elementwise
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Size, Tensor
from metasched.ops.broadcasting import broadcast_indices, broadcast_shape
from metasched.ops.checks import require_rank, require_shape, require_tensors
from metasched.ops.formulas.precision import float_type
from metasched.ops.linear import matmul
from metasched.ops.normalization import softmax


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    name: str = "attention",
) -> Tensor:
    """`softmax(query @ key.T * scale + mask) @ value`, on `[..., tokens, width]` tensors.

    `scale` defaults to `1 / sqrt(width)`. A bool `mask` is true where a query may attend to a key;
    any other is added. With `causal`, query `i` attends only to keys `0..i`.
    """
    for tensor in (query, key, value):
        require_rank(name, tensor, 2, or_more=True)
    wide = float_type(query).computed_as
    scores = matmul(query, key, transpose_b=True, out_dtype=wide, name=f"{name}_scores")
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

    weights = softmax(compute(scores.shape, logit, f"{name}_logits"), name=f"{name}_softmax")
    return matmul(weights, value, out_dtype=float_type(value), name=name)


def _inverse_root(width: Size, dtype: DType) -> Operand:
    if isinstance(width, int):
        return 1 / math.sqrt(max(width, 1))
    return elementwise.rsqrt(elementwise.maximum(width, 1).astype(dtype))
