"""`Expr`, the value that users compute with: operators, type promotion and their errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NoReturn, TypeAlias

import numpy as np

from metasched.errors import WorkloadError
from metasched.ir import limits, numpy_calls
from metasched.ir.algebra.simplify import rewrite
from metasched.ir.dtypes import DType, Number, as_dtype, no_integer_holds, promote
from metasched.ir.nodes import Call, Const, Dim, Node
from metasched.ir.operations import BITWISE, COMPARISONS, TRANSCENDENTAL, Op
from metasched.ir.printing import format_node

Operand: TypeAlias = "Expr | Number | np.generic"

_FLOAT_RESULT = TRANSCENDENTAL - {Op.POW} | {Op.DIV, Op.SQRT, Op.RSQRT}
_GREATEST_INDEX = DType.INT64.limits[1]
_ON_BOOLS = {Op.MUL: Op.AND, Op.MIN: Op.AND, Op.MAX: Op.OR}


def _binary(op: Op, *, swapped: bool = False) -> Callable[[Expr, Operand], Expr]:
    def method(self: Expr, other: Operand) -> Expr:
        return apply(op, other, self) if swapped else apply(op, self, other)

    return method


class Expr:
    """A scalar in a computation. `node` has the type that `dtype` is computed as."""

    __slots__ = ("_was_refused_as_index", "dtype", "node")

    def __init__(self, node: Node, dtype: DType | None = None) -> None:
        self.dtype = dtype or node.dtype
        self.node = convert(node, self.dtype.computed_as)
        self._was_refused_as_index = False
        # A loop that builds far too much is stopped here, long before it has made a stage.
        limits.check_count(node.depth, limits.MAX_NODES, "operations")

    def astype(self, dtype: object) -> Expr:
        """Convert. A float truncates and saturates to an integer, and rounds to a 16-bit float."""
        return Expr(convert(self.node, as_dtype(dtype)))

    __add__, __radd__ = _binary(Op.ADD), _binary(Op.ADD, swapped=True)
    __sub__, __rsub__ = _binary(Op.SUB), _binary(Op.SUB, swapped=True)
    __mul__, __rmul__ = _binary(Op.MUL), _binary(Op.MUL, swapped=True)
    __truediv__, __rtruediv__ = _binary(Op.DIV), _binary(Op.DIV, swapped=True)
    __floordiv__, __rfloordiv__ = _binary(Op.FLOORDIV), _binary(Op.FLOORDIV, swapped=True)
    __mod__, __rmod__ = _binary(Op.MOD), _binary(Op.MOD, swapped=True)
    __pow__, __rpow__ = _binary(Op.POW), _binary(Op.POW, swapped=True)
    __and__, __rand__ = _binary(Op.AND), _binary(Op.AND, swapped=True)
    __or__, __ror__ = _binary(Op.OR), _binary(Op.OR, swapped=True)
    __xor__, __rxor__ = _binary(Op.XOR), _binary(Op.XOR, swapped=True)
    __lshift__, __rlshift__ = _binary(Op.SHL), _binary(Op.SHL, swapped=True)
    __rshift__, __rrshift__ = _binary(Op.SHR), _binary(Op.SHR, swapped=True)
    __lt__, __gt__ = _binary(Op.LT), _binary(Op.LT, swapped=True)
    __le__, __ge__ = _binary(Op.LE), _binary(Op.LE, swapped=True)
    __eq__, __ne__ = _binary(Op.EQ), _binary(Op.NE)  # type: ignore[assignment]

    def __hash__(self) -> int:
        return hash(self.node)

    def __neg__(self) -> Expr:
        return apply(Op.NEG, self)

    def __pos__(self) -> Expr:
        return self

    def __invert__(self) -> Expr:
        return apply(Op.NOT, self)

    def __abs__(self) -> Expr:
        return apply(Op.ABS, self)

    def __round__(self, digits: int | None = None) -> Expr:
        if digits:
            raise WorkloadError("ms.round gives whole numbers; write ms.round(x * 100) / 100")
        return apply(Op.ROUND, self)

    def __floor__(self) -> Expr:
        return apply(Op.FLOOR, self)

    def __ceil__(self) -> Expr:
        return apply(Op.CEIL, self)

    def __divmod__(self, other: Operand) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __bool__(self) -> bool:
        match self.node:  # So that equal shapes compare as equal, dims and all.
            case Call(Op.EQ | Op.NE as op, (a, b)) if (
                a.dtype is DType.INT64 and not self.node.reads
            ):
                sizes = all(isinstance(variable, Dim) for variable in self.node.variables)
                if sizes and self.node.variables and len(set(rewrite((a, b), lambda n: n))) == 1:
                    return op is Op.EQ
        raise WorkloadError(
            f"{self!r} has no truth value until the kernel runs. Use ms.where(condition, a, b) for "
            "`if`, ms.maximum and ms.minimum for max() and min(), and & | ~ for and, or, not."
        )

    def __float__(self) -> NoReturn:
        raise WorkloadError(
            f"{self!r} has no value until the kernel runs. Use .astype(dtype) to convert it, and "
            "ms.exp, ms.sqrt and the like in place of the math module."
        )

    __int__ = __trunc__ = __float__

    def __index__(self) -> NoReturn:
        self._was_refused_as_index = True
        raise self._refusal_as_index()

    @property
    def __array_interface__(self) -> NoReturn:
        """In `table[i]`, NumPy drops the error of `__index__`, and then asks for this.

        At any other time it is absent, so that arrays of objects can hold expressions.
        """
        if self._was_refused_as_index:
            self._was_refused_as_index = False
            raise self._refusal_as_index()
        raise AttributeError("__array_interface__")

    def _refusal_as_index(self) -> WorkloadError:
        return WorkloadError(
            f"{self!r} has no value until the kernel runs, so it cannot index or size a NumPy "
            "array, a list or a range. Make a table an input with ms.placeholder(shape, dtype, "
            "constant=True), index that, and pass the array to the kernel or to its bind. "
            "For a loop, use ms.reduce_axis."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Expr:
        op, operands = numpy_calls.as_operation(ufunc, method, inputs, options)
        return apply(op, *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return numpy_calls.call_on_expression(function, args, options)

    def __repr__(self) -> str:
        return format_node(self.node)


def convert(node: Node, dtype: DType) -> Node:
    return node if node.dtype is dtype else Call(Op.CAST, (node,), dtype)


def stored(expr: Expr) -> Node:
    """The value in its storage type. Widening a 16-bit float and rounding it again does nothing."""
    match expr.node:
        case Call(Op.CAST, (narrow,)) if narrow.dtype is expr.dtype:
            return narrow
    return convert(expr.node, expr.dtype)


def _checked(value: object) -> Expr | Number:
    """An expression, or a weak Python number. NumPy's scalars keep their type, but for float64."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, np.generic) and not isinstance(value, float):
        dtype = as_dtype(value.dtype)
        return Expr(Const(value.item(), dtype.computed_as), dtype)
    if isinstance(value, bool | int):
        return value
    if isinstance(value, float):
        return float(value)
    hint = ""
    if isinstance(value, tuple):
        hint = "; pick one component of the tuple"
    elif isinstance(value, np.ndarray):
        hint = "; make the array an input with ms.placeholder, and index that"
    elif hasattr(value, "shape"):
        hint = "; index a tensor, as in A[i, j], or A[()] for rank 0"
    raise WorkloadError(f"expected an expression or a number, got {type(value).__name__}{hint}")


def _common_type(operands: Sequence[Expr | Number], *, fractional: bool = False) -> DType:
    """It is a float if the result is `fractional`, or any operand is."""
    strong = [operand.dtype for operand in operands if isinstance(operand, Expr)]
    if floats := [dtype for dtype in strong if dtype.is_float]:
        return reduce(promote, floats)
    if fractional or any(isinstance(operand, float) for operand in operands):
        return DType.FLOAT32
    dtype = reduce(promote, strong, DType.BOOL)
    integers = [operand for operand in operands if not isinstance(operand, Expr | bool)]
    if dtype is DType.BOOL and integers:
        return DType.UINT64 if max(integers) > _GREATEST_INDEX else DType.INT64
    return dtype


def _literal_type(number: Number) -> DType:
    """What a Python number counts as when it is compared. Bool goes with every type."""
    if isinstance(number, float) or 0 <= number <= _GREATEST_INDEX:
        return DType.BOOL
    return DType.INT64 if number < 0 else DType.UINT64


def _fits(operand: Expr | Number, dtype: DType) -> bool:
    if isinstance(operand, Expr | float):
        return True
    low, high = (-(1 << 1023), 1 << 1023) if dtype.is_float else dtype.limits
    return low <= operand <= high


def _node_as(operand: Expr | Number, dtype: DType) -> Node:
    if isinstance(operand, Expr):
        return convert(operand.node, dtype.computed_as)
    if not _fits(operand, dtype):
        raise WorkloadError(
            f"an integer literal is outside the range of {dtype}; widen the other operand with "
            ".astype(dtype)"
        )
    return Const(dtype.computed_as.convert(operand), dtype.computed_as)


def unify(*values: object) -> list[Expr]:
    """The values as expressions of their common type."""
    operands = [_checked(value) for value in values]
    dtype = _common_type(operands)
    return [Expr(_node_as(operand, dtype), dtype) for operand in operands]


def as_expr(value: object) -> Expr:
    return unify(value)[0]


def as_index(value: object, what: str) -> Node:
    expr = as_expr(int(value) if isinstance(value, np.integer) else value)
    if not expr.dtype.is_integer:
        raise WorkloadError(
            f"{what} must be an integer, but {expr!r} is {expr.dtype}; "
            "divide with //, or convert with .astype('int64')"
        )
    if expr.node.hi > _GREATEST_INDEX:
        # A huge uint64 must lie beyond every tensor, and not turn negative.
        expr = apply(Op.MIN, expr, _GREATEST_INDEX)
    return convert(expr.node, DType.INT64)


def as_condition(value: object, what: str) -> Node:
    expr = as_expr(value)
    if expr.dtype is not DType.BOOL:
        raise WorkloadError(
            f"{what} must be a condition, but {expr!r} is {expr.dtype}; compare it, as in x != 0"
        )
    return expr.node


def _compared_across_signs(op: Op, a: Expr, b: Expr) -> Expr:
    """A negative number is below every uint64. Any other converts to one exactly."""
    signed = a if a.dtype.is_signed else b
    as_unsigned = apply(op, a.astype(DType.UINT64), b.astype(DType.UINT64))
    holds_if_negative = op is Op.NE or (op is not Op.EQ and signed is a)
    return (signed < 0) | as_unsigned if holds_if_negative else (signed >= 0) & as_unsigned


def apply(op: Op, *values: object) -> Expr:
    """An elementwise operation, typed as NumPy would type it."""
    operands = [_checked(value) for value in values]
    if op in COMPARISONS:
        a, b = (x.dtype if isinstance(x, Expr) else _literal_type(x) for x in operands)
        if no_integer_holds(a, b):
            return _compared_across_signs(op, *map(as_expr, operands))
    dtype = _common_type(operands, fractional=op in _FLOAT_RESULT)
    if op in COMPARISONS and dtype.is_integer and not all(_fits(x, dtype) for x in operands):
        dtype = DType.UINT64 if DType.UINT64 in (a, b) else DType.INT64
    if op in COMPARISONS and dtype.is_float and all(_fits(x, dtype) for x in operands):
        # A float16 that was made from 0.1 must equal 0.1.
        operands = [x if isinstance(x, Expr) else dtype.convert(x) for x in operands]
    if op is Op.POW and isinstance(operands[1], float) and operands[1] == 0.5:
        op, operands = Op.SQRT, operands[:1]  # As in NumPy. The two differ at -0 and -inf.
    nodes = tuple(_node_as(operand, dtype) for operand in operands)
    if op is Op.ISNAN and not dtype.is_float:
        return Expr(Const(False, DType.BOOL))
    if op in COMPARISONS or op is Op.ISNAN:
        return Expr(Call(op, nodes, DType.BOOL))
    if op in (Op.FLOOR, Op.CEIL, Op.ROUND) and not dtype.is_float:
        return Expr(nodes[0])
    if dtype is DType.BOOL:
        op = _ON_BOOLS.get(op, op)
        if op not in BITWISE:
            raise WorkloadError(
                f"cannot apply {op} to conditions; combine them with & | ~, "
                "or count them with .astype('int32')"
            )
    if dtype.is_float and (op in BITWISE or op in (Op.SHL, Op.SHR)):
        raise WorkloadError(
            f"the bitwise operation {op} needs integers or conditions, not {dtype}; "
            "put each comparison in parentheses, as in (a < b) & (c < d)"
        )
    if op is Op.POW and dtype.is_integer and nodes[1].hi < 0:
        raise WorkloadError("an integer has no negative power; convert it with .astype('float32')")
    return Expr(Call(op, nodes, dtype.computed_as), dtype)
