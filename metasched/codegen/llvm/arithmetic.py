"""Elementwise operations as LLVM IR, on scalars and on vectors.

The code stays in the caller's block, and is defined for every input, since idle
lanes and the unchosen side of a `where` carry arbitrary bits.
"""

from collections.abc import Callable, Sequence
from functools import partial

from metasched.codegen.llvm.builder import Function, Value
from metasched.codegen.llvm.numerics import exponentials, floats, integers, trigonometry
from metasched.codegen.llvm.numerics.casts import cast
from metasched.codegen.llvm.numerics.term import Term, where
from metasched.ir.dtypes import DType
from metasched.ir.operations import Op

_Emitters = dict[Op, Callable[..., Term]]

_ON_ANY_TYPE: _Emitters = {
    Op.EQ: Term.equals,
    Op.NE: Term.differs,
    Op.LT: Term.__lt__,
    Op.LE: Term.__le__,
    Op.NEG: Term.__neg__,
    Op.ABS: Term.__abs__,
    Op.SELECT: where,
}
_ON_INTEGERS: _Emitters = {
    **_ON_ANY_TYPE,
    Op.ADD: Term.__add__,
    Op.SUB: Term.__sub__,
    Op.MUL: Term.__mul__,
    Op.FLOORDIV: integers.floor_divide,
    Op.MOD: integers.modulo,
    Op.POW: integers.power,
    Op.MIN: Term.at_most,
    Op.MAX: Term.at_least,
    Op.AND: Term.__and__,
    Op.OR: lambda a, b: a | b,
    Op.XOR: Term.__xor__,
    Op.NOT: Term.__invert__,
    Op.SHL: integers.shift_left,
    Op.SHR: integers.shift_right,
}
_ON_FLOATS: _Emitters = {
    **_ON_ANY_TYPE,
    Op.ADD: lambda a, b: a.apply("fadd contract", b),
    Op.SUB: lambda a, b: a.apply("fsub contract", b),
    Op.MUL: lambda a, b: a.apply("fmul contract", b),
    Op.DIV: Term.__truediv__,
    Op.FLOORDIV: floats.floor_divide,
    Op.MOD: floats.modulo,
    Op.MIN: partial(floats.extreme, greatest=False),
    Op.MAX: partial(floats.extreme, greatest=True),
    Op.SQRT: lambda x: x.intrinsic("sqrt"),
    Op.RSQRT: lambda x: 1 / x.intrinsic("sqrt"),
    Op.FLOOR: lambda x: x.intrinsic("floor"),
    Op.CEIL: lambda x: x.intrinsic("ceil"),
    Op.ROUND: lambda x: x.intrinsic("roundeven"),
    Op.ISNAN: Term.is_nan,
    Op.EXP: exponentials.exp,
    Op.LOG: exponentials.log,
    Op.TANH: exponentials.tanh,
    Op.SIGMOID: exponentials.sigmoid,
    Op.ERF: exponentials.erf,
    Op.POW: exponentials.power,
    Op.SIN: trigonometry.sin,
    Op.COS: trigonometry.cos,
    Op.ATAN: trigonometry.atan,
}


def emit_call(function: Function, op: Op, operands: Sequence[Value], dtype: DType) -> Value:
    """The result of `op`, of type `dtype`. Operands made by `constant` get cheaper code.

    All operands have one lane count, except that the condition of a select may be a scalar.
    """
    terms = [Term(function, operand) for operand in operands]
    if op is Op.CAST:
        return cast(terms[0], dtype).value
    if op is Op.BITCAST:
        return terms[0].convert("bitcast", dtype).value
    emitters = _ON_FLOATS if operands[-1].dtype.is_float else _ON_INTEGERS
    return emitters[op](*terms).value
