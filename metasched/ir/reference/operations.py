"""What each elementwise operation gives on NumPy arrays."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from metasched.ir.dtypes import DType
from metasched.ir.operations import Op

Array: TypeAlias = NDArray[Any]


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _power(base: Array, exponent: Array) -> Array:
    # A square is the usual case, and a product is far quicker.
    if exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() == 2:
        return np.asarray(base * base)
    # Given a single exponent of 0.5, `np.power` takes a square root, which differs at -inf and -0.
    return np.asarray(np.float_power(base, exponent))


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


_IN_OWN_TYPE: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.FLOORDIV: np.floor_divide,
    Op.MOD: np.mod,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.NEG: np.negative,
    Op.NOT: np.invert,
    Op.ABS: np.abs,
    Op.SQRT: np.sqrt,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.ROUND: np.rint,
    Op.ISNAN: np.isnan,
    Op.SELECT: np.where,
}
# NumPy's float32 versions of these err by several ulp, and differently on each processor.
_IN_FLOAT64: dict[Op, Callable[..., Any]] = {
    Op.EXP: np.exp,
    Op.LOG: np.log,
    Op.RSQRT: lambda x: 1 / np.sqrt(x),
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.ATAN: np.arctan,
    Op.TANH: np.tanh,
    Op.ERF: _erf,
    Op.SIGMOID: _sigmoid,
    Op.POW: _power,
}


def operate(op: Op, dtype: DType, *operands: Array) -> Array:
    """The operation's result, of type `dtype`."""
    if op is Op.CAST:
        return cast(operands[0], dtype)
    if op is Op.BITCAST:
        return np.asarray(operands[0]).view(dtype.numpy)
    if op is Op.POW and dtype.is_integer:
        return _integer_power(*operands)
    if op in _IN_FLOAT64:
        wide = [operand.astype(np.float64, copy=False) for operand in operands]
        return np.asarray(_IN_FLOAT64[op](*wide), dtype.numpy)
    return np.asarray(_IN_OWN_TYPE[op](*operands))


def function_for(op: Op, dtype: DType) -> Callable[..., Array]:
    """`operate`, for many calls on arrays that have an axis or more."""
    return _IN_OWN_TYPE.get(op) or functools.partial(operate, op, dtype)


def cast(x: Array, dtype: DType) -> Array:
    if x.dtype.kind in "biu" or not dtype.is_integer:
        return x.astype(dtype.numpy, copy=False)
    low, high = dtype.limits
    wide = np.nan_to_num(x.astype(np.float64), nan=0)
    too_large = wide >= float(high + 1)  # Unlike `high`, this is a float64 for every type.
    inside = np.where(too_large, 0, np.maximum(wide, low)).astype(dtype.numpy)
    return np.where(too_large, dtype.numpy.type(high), inside)


def _integer_power(base: Array, exponent: Array) -> Array:
    negative = exponent < 0
    power = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, power)
