"""Matrix products."""

from collections.abc import Sequence

from metasched.errors import WorkloadError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Tensor, same_size
from metasched.ops.broadcasting import broadcast_indices, broadcast_shape
from metasched.ops.checks import require_rank, require_shape
from metasched.ops.formulas.precision import factor_type, product_type
from metasched.ops.formulas.products import matrix_product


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
    return grouped_matmul(name, a, b, (transpose_a, transpose_b), out_dtype, group=1)


def grouped_matmul(
    name: str, a: Tensor, b: Tensor, transposed: tuple[bool, bool], out_dtype: object, group: int
) -> Tensor:
    """Along the last axis of the batch, each matrix of `b` serves `group` neighbours of `a`."""
    require_rank(name, a, 1, or_more=True)
    require_rank(name, b, 1, or_more=True)
    left = _Operand(a, transposed[0], is_left=True)
    right = _Operand(b, transposed[1], is_left=False, group=group)
    if not same_size(left.depth, right.depth):
        raise WorkloadError(
            f"{name}: cannot multiply {a.name!r} of shape {a.shape} by {b.name!r} of shape "
            f"{b.shape}: the sizes to sum over, {left.depth} and {right.depth}, differ"
        )
    batch = broadcast_shape(name, left.batch, right.batch)
    dtype = product_type(a, b, out_dtype)
    multiplied_as = factor_type(a, b, dtype)

    def element(*at: Expr) -> Expr:
        inner = iter(at[len(batch) :])
        row = next(inner) if left.kept else 0
        column = next(inner) if right.kept else 0
        point = [*at[: len(batch)], row, column]
        return matrix_product(left, right, point, left.depth, multiplied_as).astype(dtype)

    return compute((*batch, *left.kept, *right.kept), element, name)


class _Operand:
    """A tensor, read as a stack of matrices with all the batch's axes.

    `depth` is the size summed over. `kept` holds the other one, unless the tensor is a vector.
    """

    def __init__(self, tensor: Tensor, transposed: bool, *, is_left: bool, group: int = 1) -> None:
        self.batch, self._group = list(tensor.shape[:-2]), group
        if group > 1:
            self.batch[-1] *= group
        self._tensor, self._transposed, self._is_left = tensor, transposed, is_left
        if is_left != bool(transposed):
            *self.kept, self.depth = tensor.shape[-2:]
        else:
            self.depth, *self.kept = tensor.shape[-2:]

    def __getitem__(self, at: Sequence[Expr]) -> Expr:
        *batch, row, column = at
        if not self.kept:
            return self._tensor[column if self._is_left else row]
        outer = broadcast_indices(self.batch, batch)
        if self._group > 1:
            outer[-1] //= self._group
        return self._tensor[(*outer, column, row) if self._transposed else (*outer, row, column)]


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
