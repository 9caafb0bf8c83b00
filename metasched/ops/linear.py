"""Matrix products."""

from collections.abc import Sequence

from metasched.errors import WorkloadError
from metasched.ir.dtypes import DType
from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.expr import Expr
from metasched.ir.tensor import Size, Tensor, same_size
from metasched.ops.broadcasting import broadcast_indices, broadcast_shape
from metasched.ops.checks import require_rank, require_shape
from metasched.ops.precision import product, product_type


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: object = None,
    name: str = "matmul",
) -> Tensor:
    """`a @ b` as in NumPy: leading axes broadcast, and either operand may be a vector.

    The `transpose` flags swap an operand's last two axes. Narrow integers give int32.
    """
    require_rank(name, a, 1, or_more=True)
    require_rank(name, b, 1, or_more=True)
    left, right = _Operand(a, depth_last=not transpose_a), _Operand(b, depth_last=transpose_b)
    if not same_size(left.depth, right.depth):
        raise WorkloadError(
            f"{name}: cannot multiply {a.name!r} of shape {a.shape} by {b.name!r} of shape "
            f"{b.shape}: the sizes to sum over, {left.depth} and {right.depth}, differ"
        )
    batch = broadcast_shape(name, a.shape[:-2], b.shape[:-2])
    dtype = product_type(a, b, out_dtype)
    k = reductions.reduce_axis(left.depth, "k")

    def element(*i: Expr) -> Expr:
        outer, inner = i[: len(batch)], i[len(batch) :]
        row, column = inner[: len(left.kept)], inner[len(left.kept) :]
        term = product(left.read(outer, row, k), right.read(outer, column, k), dtype)
        return reductions.sum(term, k).astype(dtype)

    return compute((*batch, *left.kept, *right.kept), element, name)


class _Operand:
    """`depth` is the size summed over. `kept` holds the other one, unless it is a vector."""

    def __init__(self, tensor: Tensor, depth_last: bool) -> None:
        self._tensor, self._step = tensor, 1 if depth_last else -1
        *self.kept, self.depth = tensor.shape[-2:][:: self._step]

    def read(self, batch: Sequence[Expr], kept: Sequence[Size], k: Expr) -> Expr:
        outer = broadcast_indices(self._tensor.shape[:-2], batch)
        return self._tensor[(*outer, *(*kept, k)[:: self._step])]


def batch_matmul(
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: object = None,
    name: str = "batch_matmul",
) -> Tensor:
    """`matmul` of two stacks of matrices, each of rank 3."""
    require_rank(name, a, 3)
    require_rank(name, b, 3)
    return matmul(
        a, b, transpose_a=transpose_a, transpose_b=transpose_b, out_dtype=out_dtype, name=name
    )


def dense(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    out_dtype: object = None,
    name: str = "dense",
) -> Tensor:
    """`x @ weight.T + bias`, for `x` of shape `[..., in]` and `weight` of shape `[out, in]`."""
    require_rank(name, x, 1, or_more=True)
    require_rank(name, weight, 2)
    dtype = product_type(x, weight, out_dtype)
    summed_as = dtype if bias is None else dtype.computed_as
    products = matmul(x, weight, transpose_b=True, out_dtype=summed_as, name=name)
    return with_bias(name, products, bias, -1, dtype)


def with_bias(name: str, sums: Tensor, bias: Tensor | None, axis: int, dtype: DType) -> Tensor:
    """`sums` plus a bias along one axis, rounded to `dtype` if both are floats."""
    if bias is None:
        return sums
    require_shape(name, bias, (sums.shape[axis],))

    def element(*i: Expr) -> Expr:
        value = sums[i] + bias[i[axis]]
        return value.astype(dtype) if dtype.is_float else value

    return compute(sums.shape, element, f"{name}_bias")
