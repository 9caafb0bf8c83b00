"""Operators that work element by element."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.language import elementwise as ew
from metasched.ir.language.expr import Expr
from metasched.model.from_onnx.node import CONVERTERS, Node, converts, dtype_of
from metasched.model.graph import Value, constant
from metasched.model.operations import broadcast, cast, combined, pointwise
from metasched.model.views import reshape
from metasched.ops.activations import gelu_of


def _divide(a: Expr, b: Expr) -> Expr:
    """Integers round towards zero."""
    if a.dtype.is_float:
        return a / b
    return a // b + (((a < 0) != (b < 0)) & (a % b != 0)).astype(a.dtype)


def log_of_one_plus(x: Expr) -> Expr:
    """The quotient makes up for the rounding of the sum."""
    rounded = 1 + x
    return ew.where((rounded == 1) | (x == math.inf), x, ew.log(rounded) * (x / (rounded - 1)))


def _softplus(x: Expr) -> Expr:
    return ew.maximum(x, 0) + log_of_one_plus(ew.exp(-abs(x)))


def _below_zero(x: Expr, value: Expr) -> Expr:
    return ew.where(x < 0, value, x)


_PLAIN: dict[str, Callable[..., Expr]] = {
    "Abs": abs,
    "Add": operator.add,
    "And": operator.and_,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Ceil": ew.ceil,
    "Cos": ew.cos,
    "Div": _divide,
    "Erf": ew.erf,
    "Exp": ew.exp,
    "Floor": ew.floor,
    "HardSwish": lambda x: x * ew.clip(x * (1 / 6) + 0.5, 0, 1),
    "Log": ew.log,
    "Log1p": log_of_one_plus,
    "Mish": lambda x: x * ew.tanh(_softplus(x)),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "PRelu": lambda x, slope: _below_zero(x, x * slope),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: ew.maximum(x, 0),
    "Round": ew.round,
    "Sigmoid": ew.sigmoid,
    "Sign": lambda x: ew.where(x > 0, 1, ew.where(x < 0, -1, x.astype(DType.FLOAT32))),
    "Sin": ew.sin,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqrt": ew.sqrt,
    "Sub": operator.sub,
    "Tan": lambda x: ew.sin(x) / ew.cos(x),
    "Tanh": ew.tanh,
    "Xor": operator.xor,
}
_TESTS: dict[str, Callable[..., Expr]] = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": ew.isnan,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}
_WITH_ATTRIBUTES: dict[str, Any] = {
    "Celu": lambda x, alpha: _below_zero(x, alpha * (ew.exp(x / alpha) - 1)),
    "Elu": lambda x, alpha: _below_zero(x, alpha * (ew.exp(x) - 1)),
    "HardSigmoid": lambda x, alpha, beta: ew.clip(x * alpha + beta, 0, 1),
    "LeakyRelu": lambda x, alpha: _below_zero(x, x * alpha),
    "Selu": lambda x, alpha, gamma: gamma * _below_zero(x, alpha * (ew.exp(x) - 1)),
    "Swish": lambda x, alpha: x * ew.sigmoid(x * alpha),
    "ThresholdedRelu": lambda x, alpha: ew.where(x > alpha, x, 0),
}


def _apply(fn: Callable[..., Any], dtype: DType | None, node: Node) -> Value:
    return pointwise(partial(fn, **(node.defaults | node.attributes)), *node.operands, dtype=dtype)


CONVERTERS.update({x: partial(_apply, fn, None) for x, fn in (_PLAIN | _WITH_ATTRIBUTES).items()})
CONVERTERS.update({name: partial(_apply, fn, DType.BOOL) for name, fn in _TESTS.items()})


@converts("Max", "Min")
def _extreme(node: Node) -> Value:
    return combined(ew.maximum if node.operator == "Max" else ew.minimum, node.operands)


@converts("Sum")
def _sum(node: Node) -> Value:
    *others, last = node.operands
    return pointwise(operator.add, _wide_total(others), last, dtype=last.dtype) if others else last


@converts("Mean")
def _mean(node: Node) -> Value:
    count = len(node.operands)
    return pointwise(lambda total: total / count, _wide_total(node.operands), dtype=node[0].dtype)


def _wide_total(terms: list[Value]) -> Value:
    """In 16 bits, a partial sum could overflow where the result does not."""
    return combined(operator.add, terms, terms[0].dtype.computed_as)


@converts("Gelu")
def _gelu(node: Node) -> Value:
    approximate = node.choice("approximate", "none", "tanh") == "tanh"
    return pointwise(lambda x: gelu_of(x, approximate), node[0])


@converts("Mod")
def _modulo(node: Node) -> Value:
    """With `fmod`, the result takes the dividend's sign."""

    def truncated(a: Expr, b: Expr) -> Expr:
        if a.dtype.is_float:
            magnitude = abs(a) % abs(b)
            return ew.where(a == 0, a * (magnitude + 1), ew.where(a < 0, -magnitude, magnitude))
        return a - _divide(a, b) * b

    return pointwise(truncated if node.choice("fmod", 0, 1) else operator.mod, node[0], node[1])


@converts("IsInf")
def _is_infinite(node: Node) -> Value:
    below, above = bool(node("detect_negative")), bool(node("detect_positive"))

    def test(x: Expr) -> Expr:
        return (x == -math.inf) & below | (x == math.inf) & above

    return pointwise(test, node[0], dtype=DType.BOOL)


@converts("Where")
def _where(node: Node) -> Value:
    return pointwise(ew.where, *node.operands, dtype=node[1].dtype)


@converts("Clip")
def _clip(node: Node) -> Value:
    """Before opset 11, the bounds are attributes, and default to the limits of float32."""
    x = node[0]
    for position, (name, limit) in enumerate([("min", ew.maximum), ("max", ew.minimum)], 1):
        if bound := node.optional(position):
            x = pointwise(limit, x, reshape(bound, ()))
        elif name in node.attributes or _has_finite_default(node, name):
            x = pointwise(limit, x, constant(node(name), x.dtype))
    return x


def _has_finite_default(node: Node, name: str) -> bool:
    """As a 16-bit float, the default is infinite, and so limits nothing."""
    return name in node.defaults and math.isfinite(node[0].dtype.convert(node.defaults[name]))


@converts("Cast")
def _cast(node: Node) -> Value:
    return cast(node[0], dtype_of(node("to")))


@converts("CastLike")
def _cast_like(node: Node) -> Value:
    return cast(node[0], node[1].dtype)


@converts("Dropout")
def _dropout(node: Node) -> list[Value]:
    if node.listed(2, "", [False])[0] and node.listed(1, "", [0.5])[0]:
        raise ModelError("training mode is not supported")
    kept = constant(1, DType.BOOL if node.opset >= 10 else node[0].dtype)
    return [node[0], broadcast(kept, node[0].shape)]
