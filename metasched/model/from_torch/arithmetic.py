"""Operators that work element by element, with PyTorch's promotion of types."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise as ew
from metasched.ir.open_sizes import OpenSize
from metasched.model.builder.casts import converted
from metasched.model.builder.operations import broadcast, cast, pointwise
from metasched.model.builder.sizes import size_tensor
from metasched.model.from_torch.call import Call, Operand, converts
from metasched.model.graph.buffers import TensorView, constant
from metasched.ops.formulas import activations, arithmetic

_Function = Callable[..., Expr]


def as_tensor(operand: Operand, dtype: DType) -> TensorView:
    """A number gets this type."""
    if isinstance(operand, TensorView):
        return operand
    return size_tensor(operand) if isinstance(operand, OpenSize) else constant(operand, dtype)


def computed(fn: _Function, *operands: Operand, work: DType, dtype: DType) -> TensorView:
    """`fn` gets every operand as the type `work`, and its result is stored as `dtype`."""
    wide = work.computed_as
    tensors = [as_tensor(each, wide) for each in operands]
    return pointwise(lambda *values: fn(*(x.astype(wide) for x in values)), *tensors, dtype=dtype)


def _plain(fn: _Function, call: Call, *operands: Operand) -> TensorView:
    return computed(fn, *operands, work=call.dtype, dtype=call.dtype)


def _of_flags(fn: _Function, call: Call, *operands: TensorView) -> TensorView:
    return computed(fn, *operands, work=DType.BOOL, dtype=DType.BOOL)


def _test(fn: _Function, call: Call, x: TensorView) -> TensorView:
    return computed(fn, x, work=x.dtype if x.dtype.is_float else DType.FLOAT32, dtype=DType.BOOL)


def _compare(fn: _Function, call: Call, x: TensorView, y: Operand) -> TensorView:
    """A number, or a tensor without axes, is first rounded to the other's type."""
    common = call.common_dtype()
    operands = [converted(as_tensor(each, common), common) for each in (x, y)]
    return computed(fn, *operands, work=common, dtype=DType.BOOL)


def _truncated(x: Expr) -> Expr:
    return ew.where(x < 0, ew.ceil(x), ew.floor(x))


def _exp_minus_one(x: Expr) -> Expr:
    """Near 0 the subtraction would cancel all digits, and the tangent's form does not."""
    half = ew.tanh(x * 0.5)
    return ew.where(abs(x) < 1, 2 * half / (1 - half), ew.exp(x) - 1)


def _sign(x: Expr) -> Expr:
    """Here that of NaN is 0."""
    return (x > 0).astype(DType.INT32) - (x < 0).astype(DType.INT32)


def _whole(fn: _Function) -> _Function:
    return lambda x: fn(x) if x.dtype.is_float else x


_PLAIN: dict[str, _Function] = {
    "abs": abs,
    "atan": ew.atan,
    "bitwise_and.Tensor bitwise_and.Scalar": operator.and_,
    "bitwise_not": operator.invert,
    "bitwise_or.Tensor bitwise_or.Scalar": operator.or_,
    "bitwise_xor.Tensor bitwise_xor.Scalar": operator.xor,
    "ceil": _whole(ew.ceil),
    "cos": ew.cos,
    "div.Tensor div.Scalar": operator.truediv,
    "erf": ew.erf,
    "exp": ew.exp,
    "exp2": lambda x: ew.pow(2.0, x),
    "expm1": _exp_minus_one,
    "floor": _whole(ew.floor),
    "hardsigmoid": lambda x: ew.clip(x + 3, 0, 6) / 6,
    "hardswish": partial(activations.hardswish, divides_last=True),
    "log": ew.log,
    "log10": lambda x: ew.log(x) / math.log(10),
    "log1p": arithmetic.log_of_one_plus,
    "log2": lambda x: ew.log(x) / math.log(2),
    "maximum": ew.maximum,
    "minimum": ew.minimum,
    "mul.Tensor mul.Scalar": operator.mul,
    "neg": operator.neg,
    "prims.fma": lambda a, b, c: a * b + c,
    "reciprocal": lambda x: 1 / x,
    "relu": activations.relu,
    "round": _whole(ew.round),
    "rsqrt": ew.rsqrt,
    "sigmoid": ew.sigmoid,
    "sign": _sign,
    "silu": activations.swish,
    "sin": ew.sin,
    "sqrt": ew.sqrt,
    "tan": arithmetic.tan,
    "tanh": ew.tanh,
    "trunc": _whole(_truncated),
}
_OF_FLAGS: dict[str, _Function] = {
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
}
_TESTS: dict[str, _Function] = {"isinf": arithmetic.is_infinite, "isnan": ew.isnan}

for _table, _converter in ((_PLAIN, _plain), (_OF_FLAGS, _of_flags), (_TESTS, _test)):
    for _names, _function in _table.items():
        converts(*_names.split())(partial(_converter, _function))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    converts(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_compare, getattr(operator, _name)))


@converts("add.Tensor", "add.Scalar", "sub.Tensor", "sub.Scalar")
def _add(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> TensorView:
    combine = operator.add if call.operator.startswith("aten.add") else operator.sub
    if call.dtype is DType.BOOL:
        return _plain(lambda a, b, factor: a | (b & factor), call, x, y, bool(alpha))
    if alpha == 1:
        return _plain(combine, call, x, y)
    return _plain(lambda a, b, factor: combine(a, b * factor), call, x, y, alpha)


@converts("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def _power(call: Call, base: Operand, exponent: Operand) -> TensorView:
    """PyTorch computes the small powers by these formulas too."""
    formulas: dict[object, _Function] = {
        1: lambda x: x,
        2: lambda x: x * x,
        3: lambda x: x * x * x,
        0.5: ew.sqrt,
        -0.5: ew.rsqrt,
        -1: lambda x: 1 / x,
        -2: lambda x: 1 / (x * x),
    }
    if isinstance(exponent, int | float) and (call.dtype.is_float or exponent in (1, 2, 3)):
        if exponent in formulas:
            return _plain(formulas[exponent], call, base)
    elif not call.dtype.is_float:
        raise ModelError("its powers of integers follow other rules")
    return _plain(ew.pow, call, base, exponent)


def _require_no_zero(call: Call, divisor: Operand) -> None:
    is_number = isinstance(divisor, OpenSize) or (isinstance(divisor, int) and divisor != 0)
    if not (call.dtype.is_float or is_number):
        raise ModelError("dividing an integer by zero must raise an error")


@converts("div.Tensor_mode", "div.Scalar_mode", "floor_divide")
def _divide(call: Call, x: Operand, y: Operand, rounding_mode: str | None = "floor") -> TensorView:
    _require_no_zero(call, y)
    if rounding_mode is None:
        return _plain(operator.truediv, call, x, y)
    if call.dtype.computed_as is not call.dtype:
        raise ModelError("it rounds its quotient to 16 bits before it takes the whole part")
    if rounding_mode == "floor":
        return _plain(operator.floordiv, call, x, y)
    return _plain(lambda a, b: _whole(_truncated)(arithmetic.truncated_quotient(a, b)), call, x, y)


@converts("remainder.Tensor", "remainder.Scalar", "fmod.Tensor", "fmod.Scalar")
def _remainder(call: Call, x: Operand, y: Operand) -> TensorView:
    _require_no_zero(call, y)
    rounded = converted(as_tensor(y, call.dtype), call.dtype)
    is_floored = call.operator.startswith("aten.remainder")
    return _plain(operator.mod if is_floored else arithmetic.truncated_remainder, call, x, rounded)


@converts("clamp", "clamp.Tensor")
def _clamp(
    call: Call, x: TensorView, min: Operand | None = None, max: Operand | None = None
) -> TensorView:
    for limit, bound in ((ew.maximum, min), (ew.minimum, max)):
        x = x if bound is None else _plain(limit, call, x, bound)
    return x


@converts("hardtanh")
def _hardtanh(call: Call, x: TensorView, low: float = -1, high: float = 1) -> TensorView:
    return _plain(ew.clip, call, x, low, high)


@converts("gelu")
def _gelu(call: Call, x: TensorView, approximate: str = "none") -> TensorView:
    return _plain(lambda v: activations.gelu(v, approximate == "tanh"), call, x)


@converts("leaky_relu")
def _leaky_relu(call: Call, x: TensorView, slope: float = 0.01) -> TensorView:
    return _plain(activations.leaky_relu, call, x, slope)


@converts("where.self")
def _where(call: Call, condition: TensorView, x: TensorView, y: TensorView) -> TensorView:
    wide = call.dtype.computed_as

    def chosen(flag: Expr, a: Expr, b: Expr) -> Expr:
        return ew.where(flag.astype(DType.BOOL), a.astype(wide), b.astype(wide))

    return pointwise(chosen, condition, x, y, dtype=call.dtype)


@converts("_to_copy", "prims.convert_element_type")
def _convert(call: Call, x: TensorView, dtype: Any = None) -> TensorView:
    return converted(x, call.dtype)


@converts("copy")
def _copy(call: Call, _: TensorView, source: TensorView, non_blocking: bool = False) -> TensorView:
    return broadcast(converted(source, call.dtype), call.shape)


@converts("full", "full_like")
def _full(call: Call, _: object, value: Operand, dtype: Any = None) -> TensorView:
    return broadcast(cast(as_tensor(value, call.dtype), call.dtype), call.shape)


@converts("scalar_tensor")
def _scalar(call: Call, value: Operand, dtype: Any = None) -> TensorView:
    return _full(call, (), value)


@converts("empty.memory_format", "empty_strided", "empty_permuted")
def _empty(call: Call, *_: object, dtype: Any = None) -> TensorView:
    return _full(call, (), 0)
