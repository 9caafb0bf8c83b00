"""Reading what a graph computes from its shapes as a size again.

Exporters do that arithmetic in any integer type, and in floats where they scale an image.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Const, Dim, Node
from metasched.ir.open_sizes import Size, is_open, size_from, typical_of
from metasched.ir.operations import Op
from metasched.model.graph.assumptions import maximum, minimum, proves, require_at_least

# Below 2**24 / this, float32 computes a size times such a fraction exactly.
_GREATEST_DENOMINATOR = 256


class _Ratio(NamedTuple):
    """A truth is 0 or 1. The denominator is positive."""

    numerator: Size
    denominator: int = 1


def size_behind(written: Node, *, may_assume: bool) -> Size | None:
    """None if it is no whole number that the algebra of sizes can hold.

    With `may_assume`, a comparison that is not proved gets its answer at the typical sizes, and
    that becomes a condition of the model.
    """

    @cache
    def ratio_of(node: Node) -> _Ratio | None:
        return _ratio_of(node, ratio_of, may_assume)

    result = ratio_of(written)
    return result.numerator if result and result.denominator == 1 else None


def _ratio_of(
    node: Node, ratio_of: Callable[[Node], _Ratio | None], may_assume: bool
) -> _Ratio | None:
    """An operand that cannot change the result is left alone, so nothing is assumed of it."""
    match node:
        case Dim():
            return _Ratio(size_from(node))
        case Const(value) if abs(value) < float("inf"):
            exact = _Ratio(*(value if node.dtype.is_float else int(value)).as_integer_ratio())
            return exact if exact.denominator <= _GREATEST_DENOMINATOR else None
        case Call(Op.SELECT, (condition, a, b)):
            return (holds := ratio_of(condition)) and ratio_of(a if holds.numerator else b)
        case Call(Op.AND | Op.OR as op, (a, b)) if node.dtype is DType.BOOL:
            first = ratio_of(a)
            return first and (ratio_of(b) if first.numerator == (op is Op.AND) else first)
        case Call(op, (a,)) if _holds_sizes(node.dtype):
            return (x := ratio_of(a)) and _unary(op, x, node.dtype, may_assume)
        case Call(op, (a, b)) if _holds_sizes(node.dtype):
            x, y = ratio_of(a), ratio_of(b)
            return x and y and _binary(op, x, y, may_assume)
        case _:
            return None


def _holds_sizes(dtype: DType) -> bool:
    return dtype is DType.BOOL or dtype.itemsize >= 4


def _unary(op: Op, x: _Ratio, dtype: DType, may_assume: bool) -> _Ratio | None:
    size, denominator = x
    match op:
        case Op.CAST if dtype is DType.BOOL:
            return _binary(Op.NE, x, _Ratio(0), may_assume)
        case Op.CAST if dtype.is_float or denominator == 1:
            return x
        case Op.CAST if (is_positive := _is_nonnegative(size, may_assume)) is not None:
            return _unary(Op.FLOOR if is_positive else Op.CEIL, x, dtype, may_assume)
        case Op.FLOOR:
            return _Ratio(size // denominator)
        case Op.CEIL:
            return _Ratio((size + denominator - 1) // denominator)
        case Op.NEG:
            return _Ratio(-size, denominator)
        case Op.ABS:
            return _Ratio(maximum(size, -size), denominator)
        case Op.NOT if dtype is DType.BOOL:
            return _Ratio(1 - size)
        case _:
            return None


def _binary(op: Op, x: _Ratio, y: _Ratio, may_assume: bool) -> _Ratio | None:
    common = x.denominator * y.denominator
    a, b = x.numerator * y.denominator, y.numerator * x.denominator
    match op:
        case Op.ADD:
            return _reduced(a + b, common)
        case Op.SUB:
            return _reduced(a - b, common)
        case Op.MUL:
            return _reduced(x.numerator * y.numerator, common)
        case Op.DIV if isinstance(b, int) and b > 0:
            return _reduced(a, b)
        case Op.FLOORDIV if b != 0:
            return _Ratio(a // b)
        case Op.MOD if b != 0:
            return _reduced(a % b, common)
        case Op.MIN | Op.MAX:
            return _reduced((minimum if op is Op.MIN else maximum)(a, b), common)
        case Op.LT | Op.LE | Op.EQ | Op.NE:
            distance = maximum(a - b, b - a)
            room = {Op.LT: b - a - 1, Op.LE: b - a, Op.EQ: -distance, Op.NE: distance - 1}[op]
            holds = _is_nonnegative(room, may_assume)
            return None if holds is None else _Ratio(int(holds))
        case _:
            return None


def _reduced(numerator: Size, denominator: int) -> _Ratio:
    is_whole = numerator % denominator == 0
    return _Ratio(numerator // denominator) if is_whole else _Ratio(numerator, denominator)


def _is_nonnegative(room: Size, may_assume: bool) -> bool | None:
    if is_open(room) and may_assume and not (proves(room) or proves(-room - 1)):
        holds = typical_of(room) >= 0
        kept = room if holds else -room - 1
        require_at_least(kept, 0, f"{kept} to be 0 or more, as it is at the typical sizes")
        return holds
    return True if proves(room) else False if proves(-room - 1) else None
