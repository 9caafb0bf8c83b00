"""Elementwise operations on intervals.

Rounding is monotonic, so an operation applied to the ends, in their own type, bounds the result.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call
from metasched.ir.operations import COMPARISONS, TRANSCENDENTAL, Op
from metasched.ir.reference.operations import Array, operate
from metasched.ir.reference.semantics import Interval
from metasched.runner.tolerance.bitcasts import bitcast
from metasched.runner.tolerance.intervals import (
    between,
    choose,
    holds_zero,
    hull,
    is_point,
    is_unknown,
    select,
    unknown_where,
    widen,
)

APPROXIMATE = TRANSCENDENTAL | {Op.RSQRT}
ALLOWED_ULP = 4
# The reference's own error in ulp: one rounding of a wider result, or that of NumPy's functions.
_REFERENCE_ULP = {DType.FLOAT32: 0.5, DType.FLOAT64: 4}
_MAY_WRAP = {Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS, Op.CAST, Op.FLOORDIV}


def apply(node: Call, operands: Sequence[Interval]) -> Interval:
    if node.op is Op.SELECT:
        return select(*operands)
    if node.op is Op.BITCAST:
        return bitcast(node, operands[0])
    unknown = functools.reduce(np.logical_or, map(is_unknown, operands))
    if node.dtype.is_float:
        return unknown_where(unknown, _float_result(node, operands))
    if all(len(operand) == 1 for operand in operands):
        return _corners(node, operands)
    if node.dtype is DType.BOOL:
        surely, possibly = _truth(node, operands)
        return between(surely & ~unknown, possibly | unknown)
    return between(*_integer_result(node, operands))


def _corners(node: Call, operands: Sequence[Interval]) -> Interval:
    """Right for an operation that is monotonic in each operand."""
    return hull(operate(node.op, node.dtype, *corner) for corner in itertools.product(*operands))


def _with_zero(value: Interval) -> Interval:
    """The ends and the point nearest to zero, where an even function turns."""
    if len(value) == 1:
        return value
    return value[0], np.minimum(np.maximum(value[0], 0), value[1]), value[1]


def _float_result(node: Call, operands: Sequence[Interval]) -> Interval:
    a, b = operands[0], operands[-1]
    match node.op:
        case Op.MUL:
            return _product(node, a, b)
        case Op.ADD | Op.SUB | Op.MIN | Op.MAX if len(a) + len(b) > 2:
            b = b[::-1] if node.op is Op.SUB else b
            return between(*(operate(node.op, node.dtype, a[end], b[end]) for end in (0, -1)))
        case Op.ABS:
            return _corners(node, [_with_zero(a)])
        case Op.DIV | Op.FLOORDIV:
            undefined = np.isnan(a[0]) | (is_point(a) & is_point(b) & (a[0] == 0))
            return unknown_where(holds_zero(b) & ~undefined, _corners(node, operands))
        case Op.MOD:
            return _remainder(node, a, b)
        case Op.POW:
            result = _power(node, a, b)
        case Op.SIN | Op.COS if len(a) > 1:
            # The slope is at most 1. Twice the width also covers the rounding of these steps.
            (at_low,), width = _corners(node, [a[:1]]), 2 * (a[1] - a[0])
            ends = np.maximum(at_low - width, -1), np.minimum(at_low + width, 1)
            result = unknown_where(np.isinf(width), between(*ends))
        case Op.RSQRT:
            result = unknown_where(holds_zero(a), _corners(node, operands))
        case _:
            result = _corners(node, operands)
    if node.op not in APPROXIMATE:
        return result
    # Just below a power of two, one ulp of the true value spans two floats.
    return widen(result, int(2 * (ALLOWED_ULP + _REFERENCE_ULP[node.dtype])))


def _product(node: Call, a: Interval, b: Interval) -> Interval:
    """It holds the unrounded product too, which is what a fused multiply-add goes on with."""
    if len(a) > 1 and node.args[0] is node.args[1]:
        return widen(hull(x * x for x in _with_zero(a)), 1)
    result = _corners(node, [a, b])
    if len(result) > 1:
        return widen(result, 1)
    if node.dtype is DType.FLOAT32:
        rounded = np.abs(np.multiply(a[0], b[0], dtype=np.float64) - result[0]) > 0
    else:
        spare = (1 << 27) - 1  # Two factors of 26 bits have a product that fits.
        short = ((a[0].view(np.int64) | b[0].view(np.int64)) & spare) == 0
        normal = np.isfinite(result[0]) & (np.abs(result[0]) >= np.finfo(np.float64).tiny)
        rounded = ~(short & normal) & (a[0] != 0) & (b[0] != 0)
        rounded &= np.isfinite(a[0]) & np.isfinite(b[0])
    return choose(rounded, widen(result, 1), result) if rounded.any() else result


def _remainder(node: Call, a: Interval, b: Interval) -> Interval:
    result = _corners(node, [a, b])
    if len(result) == 1:
        return result
    low, high = hull(np.floor_divide(x, y) for x in a for y in b)
    # Quotients that are too large to be told apart may hide a jump.
    smooth = (low == high) & (np.abs(low) < 1 << 20)
    points = is_point(a) & is_point(b)
    result = choose(smooth | points, result, (np.minimum(b[0], 0), np.maximum(b[-1], 0)))
    undefined = holds_zero(b) | ~np.isfinite(a[0]) | ~np.isfinite(a[-1]) | np.isnan(b[0])
    return unknown_where(undefined & ~points, result)


def _power(node: Call, base: Interval, exponent: Interval) -> Interval:
    result = _corners(node, [_with_zero(base), exponent])
    whole = is_point(exponent) & (exponent[0] == np.rint(exponent[0]))
    may_be_nan = (base[0] < 0) & ~whole & ~(is_point(base) & is_point(exponent))
    return unknown_where(may_be_nan | (holds_zero(base) & (exponent[0] < 0)), result)


def _truth(node: Call, operands: Sequence[Interval]) -> tuple[Array, Array]:
    """Where a condition surely holds, and where it may."""
    a, b = operands[0], operands[-1]
    if node.op is Op.CAST:
        return ~holds_zero(a), (a[0] != 0) | (a[-1] != 0)
    if node.op in (Op.EQ, Op.NE):
        surely, possibly = (a[0] == b[-1]) & (a[-1] == b[0]), (a[0] <= b[-1]) & (b[0] <= a[-1])
        return (surely, possibly) if node.op is Op.EQ else (~possibly, ~surely)
    if node.op in COMPARISONS:
        surely, possibly = (operate(node.op, node.dtype, a[-1 - end], b[end]) for end in (0, -1))
        return surely, possibly
    result = _corners(node, operands)
    return result[0], result[-1]


def _integer_result(node: Call, operands: Sequence[Interval]) -> Interval:
    if node.args[0].dtype.is_float or node.op in (Op.MIN, Op.MAX, Op.NOT):
        result = _corners(node, operands)
        return result[0], result[-1]
    bounded = functools.reduce(np.logical_and, map(is_point, operands))
    if node.op in _MAY_WRAP:
        operands = [_with_zero(operands[0])] if node.op is Op.ABS else operands
        monotonic = ~holds_zero(operands[1]) if node.op is Op.FLOORDIV else np.ones((), bool)
        for corner in itertools.product(*operands):
            unwrapped = operate(node.op, DType.FLOAT64, *(x.astype(np.float64) for x in corner))
            monotonic = monotonic & (operate(node.op, node.dtype, *corner) == unwrapped)
        bounded = bounded | monotonic
    elif node.op is Op.SHR:
        bounded = bounded | (operands[1][0] >= 0)
    whole_range = tuple(np.asarray(end, node.dtype.numpy) for end in (node.lo, node.hi))
    return choose(bounded, _corners(node, operands), whole_range)
