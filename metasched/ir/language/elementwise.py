"""The elementwise functions of the language."""

from collections.abc import Callable

from metasched.errors import WorkloadError
from metasched.ir.dtypes import as_dtype
from metasched.ir.expr import Expr, Operand, apply, as_condition, as_expr, stored, unify
from metasched.ir.nodes import Call
from metasched.ir.operations import Op


def where(cond: Operand, a: Operand, b: Operand) -> Expr:
    """`a` where `cond` holds, else `b`. Only the chosen side is read, so this expresses padding."""
    condition = as_condition(cond, "the first argument of where")
    chosen, other = unify(a, b)
    node = Call(Op.SELECT, (condition, chosen.node, other.node), chosen.node.dtype)
    return Expr(node, chosen.dtype)


def maximum(a: Operand, b: Operand) -> Expr:
    """The greater of two values, or NaN if either is."""
    return apply(Op.MAX, a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    """The lesser of two values, or NaN if either is."""
    return apply(Op.MIN, a, b)


def clip(x: Operand, lo: "Operand | None", hi: "Operand | None") -> Expr:
    """`x` limited to `[lo, hi]`. A limit of None is left out."""
    raised = unify(x)[0] if lo is None else maximum(x, lo)
    return raised if hi is None else minimum(raised, hi)


def pow(a: Operand, b: Operand) -> Expr:
    """`a ** b`."""
    return apply(Op.POW, a, b)


def bitcast(x: Operand, dtype: object) -> Expr:
    """The bits of `x`, read as another type of the same width, like NumPy's `view`."""
    value, result = as_expr(x), as_dtype(dtype)
    if value.dtype.itemsize != result.itemsize:
        raise WorkloadError(
            f"bitcast needs two types of one width, but {value!r} is {value.dtype}, of "
            f"{8 * value.dtype.itemsize} bits, and {result} has {8 * result.itemsize}; convert it "
            "with .astype(dtype) first, or take its parts with >> and &"
        )
    if value.dtype is result or not (value.dtype.is_float or result.is_float):
        return value.astype(result)  # Integers wrap, which keeps their bits.
    return Expr(Call(Op.BITCAST, (stored(value),), result))


def _unary(op: Op, meaning: str) -> Callable[[Operand], Expr]:
    def function(x: Operand) -> Expr:
        return apply(op, x)

    function.__name__ = function.__qualname__ = op.value
    function.__doc__ = meaning
    return function


abs = _unary(Op.ABS, "The absolute value.")
exp = _unary(Op.EXP, "e to the power of x.")
log = _unary(Op.LOG, "The natural logarithm.")
sqrt = _unary(Op.SQRT, "The square root.")
rsqrt = _unary(Op.RSQRT, "1 / sqrt(x).")
sin = _unary(Op.SIN, "The sine of an angle in radians.")
cos = _unary(Op.COS, "The cosine of an angle in radians.")
atan = _unary(Op.ATAN, "The angle between -pi / 2 and pi / 2 that has this tangent.")
tanh = _unary(Op.TANH, "The hyperbolic tangent.")
erf = _unary(Op.ERF, "The error function.")
sigmoid = _unary(Op.SIGMOID, "1 / (1 + exp(-x)).")
floor = _unary(Op.FLOOR, "The greatest whole number that is not above x.")
ceil = _unary(Op.CEIL, "The least whole number that is not below x.")
round = _unary(Op.ROUND, "The nearest whole number; halves go to the even one.")
isnan = _unary(Op.ISNAN, "Whether x is NaN.")
