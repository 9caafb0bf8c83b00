"""Bit casts of intervals. Among numbers of one sign, the bits rise or fall with the value."""

import numpy as np

from metasched.ir.nodes import Call, Const, Load, Node
from metasched.ir.operations import Op
from metasched.ir.reference.operations import Array
from metasched.ir.reference.semantics import Interval
from metasched.runner.tolerance.intervals import between, choose, hull, unknown_where


def bitcast(node: Call, operand: Interval) -> Interval:
    ends = [np.asarray(end) for end in operand]
    result = hull(end.view(node.dtype.numpy) for end in ends)
    if len(ends) == 1 and _has_certain_bits(node.args[0]):
        return result
    unbounded = _sign_bit(ends[0]) != _sign_bit(ends[-1])
    if node.args[0].dtype.is_float:
        # Arithmetic may give any NaN, and intervals do not follow the sign of a zero.
        unbounded = unbounded | np.isnan(ends[0]) | (ends[0] == 0) | (ends[-1] == 0)
    if node.dtype.is_float:
        return unknown_where(unbounded, result)
    whole_range = tuple(np.asarray(end, node.dtype.numpy) for end in node.dtype.limits)
    return between(*choose(unbounded, whole_range, result))


def _sign_bit(x: Array) -> Array:
    return np.asarray(x.view(f"i{x.itemsize}") < 0)


def _has_certain_bits(node: Node) -> bool:
    """Whether every kernel has the reference's bits wherever it has the reference's value."""
    match node:
        case Load(source) if node.dtype.is_float:
            return source.definition is None
        case Const(value):
            return bool(value == value)
        case Call(Op.BITCAST, (operand,)):
            return _has_certain_bits(operand)
        case _:
            return not node.dtype.is_float
