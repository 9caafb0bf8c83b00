"""The types in which operators work, so that 16-bit floats round once and int8 does not wrap."""

from metasched.ir.dtypes import DType, as_dtype, no_integer_holds, promote
from metasched.ir.expr import Expr
from metasched.ir.tensor import Tensor


def float_type(tensor: Tensor) -> DType:
    """The type of a fractional result."""
    return tensor.dtype if tensor.dtype.is_float else DType.FLOAT32


def as_float(value: Expr) -> Expr:
    """The value as float32, unless it is float64."""
    return value.astype(promote(value.dtype, DType.FLOAT32))


def product_type(a: Tensor, b: Tensor, out_dtype: object) -> DType:
    """The type of a sum of products of two tensors' elements."""
    if out_dtype is not None:
        return as_dtype(out_dtype)
    common = promote(a.dtype, b.dtype)
    return DType.INT32 if not common.is_float and common.itemsize < 4 else common


def factor_type(a: Tensor, b: Tensor, result: DType) -> DType:
    """A type for `a * b` that is wide enough for both, and for accumulating a `result`."""
    common = product_type(a, b, None)
    if no_integer_holds(common, result):
        return common if common.itemsize == 8 else result  # The low 64 bits are alike in either.
    return promote(common, result) if common.is_float == result.is_float else common


def product(a: Expr, b: Expr, dtype: DType) -> Expr:
    return a.astype(dtype) * b.astype(dtype)
