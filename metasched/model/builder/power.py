"""A power whose base and exponent may have any two types. The result has the base's."""

import numpy as np

from metasched.ir.dtypes import DType, no_integer_holds
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise as ew
from metasched.model.builder.operations import cast, pointwise
from metasched.model.graph.buffers import TensorView


def power(base: TensorView, exponent: TensorView) -> TensorView:
    if base.dtype.is_float and _fits_exactly(exponent, base.dtype.computed_as):
        return pointwise(ew.pow, base, cast(exponent, base.dtype.computed_as))
    if exponent.dtype.is_float:
        return pointwise(lambda x, y: x.astype(DType.FLOAT64) ** y, base, exponent)
    return pointwise(_float_to_integer if base.dtype.is_float else _of_integers, base, exponent)


def _fits_exactly(x: TensorView, dtype: DType) -> bool:
    """Whether this float type holds every value that `x` can have."""
    if x.dtype.is_float:
        if x.array is None or x.dtype.itemsize <= dtype.itemsize:
            return x.dtype.itemsize <= dtype.itemsize
        with np.errstate(over="ignore"):
            return np.array_equal(x.array.astype(dtype.numpy), x.array, equal_nan=True)
    extremes = (
        x.dtype.limits if x.array is None else (x.array.min(initial=0), x.array.max(initial=0))
    )
    largest_exact = 2 ** (np.finfo(dtype.numpy).nmant + 1)
    return all(abs(int(each)) <= largest_exact for each in extremes)


def _float_to_integer(x: Expr, n: Expr) -> Expr:
    """A large odd number becomes even as a float, so the last factor is taken apart."""
    wide, is_odd = x.astype(DType.FLOAT64), (n & 1) == 1
    even = ew.where(is_odd, ew.where(n < 0, n + 1, n - 1), n)
    raised = wide ** even.astype(DType.FLOAT64)
    return ew.where(is_odd, ew.where(n < 0, raised / wide, raised * wide), raised)


def _of_integers(x: Expr, n: Expr) -> Expr:
    """A negative power truncates. The language does that too, but refuses one that is certain."""
    if no_integer_holds(x.dtype, n.dtype):
        # Powers wrap alike in signed and unsigned types.
        wrapped = x.astype(DType.UINT64) ** n.astype(DType.UINT64)
        return ew.where((n < 0) & (x != 1), 0, wrapped)
    if n.node.hi < 0:
        return ew.where(abs(x) == 1, x ** (n & 1), 0)
    return x**n
