"""The product of matrices."""

from collections.abc import Sequence

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.tensor import Size
from metasched.ops.formulas.precision import product
from metasched.ops.formulas.readers import Reader


def matrix_product(
    a: Reader, b: Reader, at: Sequence[Size], depth: Size, multiplied_as: DType
) -> Expr:
    """One element of `[*batch, rows, depth] @ [*batch, depth, columns]`."""
    *batch, row, column = at
    k = reductions.reduce_axis(depth, "k")
    return reductions.sum(product(a[[*batch, row, k]], b[[*batch, k, column]], multiplied_as), k)
