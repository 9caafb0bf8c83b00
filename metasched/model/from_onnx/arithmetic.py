"""Operators that work element by element."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise as ew
from metasched.model.builder.casts import converted, multiplied, reinterpreted
from metasched.model.builder.operations import broadcast, combined, pointwise
from metasched.model.builder.power import power
from metasched.model.builder.views import reshape
from metasched.model.from_onnx.node import CONVERTERS, OnnxNode, converts, dtype_of
from metasched.model.graph.buffers import TensorView, constant
from metasched.ops.formulas import activations, arithmetic

_PLAIN: dict[str, Callable[..., Expr]] = {
    "Abs": abs,
    "Add": operator.add,
    "And": operator.and_,
    "Atan": ew.atan,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Ceil": ew.ceil,
    "Cos": ew.cos,
    "Div": arithmetic.truncated_quotient,
    "Erf": ew.erf,
    "Exp": ew.exp,
    "Floor": ew.floor,
    "HardSwish": activations.hardswish,
    "Log": ew.log,
    "Log1p": arithmetic.log_of_one_plus,
    "Mish": activations.mish,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "PRelu": activations.leaky_relu,
    "Reciprocal": lambda x: 1 / x,
    "Relu": activations.relu,
    "Round": ew.round,
    "Sigmoid": ew.sigmoid,
    "Sign": arithmetic.sign,
    "Sin": ew.sin,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Sqrt": ew.sqrt,
    "Sub": operator.sub,
    "Tan": arithmetic.tan,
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
# These name their parameters as ONNX names the attributes.
_WITH_ATTRIBUTES: dict[str, Callable[..., Expr]] = {
    "Celu": activations.celu,
    "Elu": activations.elu,
    "HardSigmoid": lambda x, alpha, beta: activations.hard_sigmoid(x, alpha, beta),
    "LeakyRelu": lambda x, alpha: activations.leaky_relu(x, alpha),
    "Selu": activations.selu,
    "Swish": lambda x, alpha: activations.swish(x, alpha),
    "ThresholdedRelu": lambda x, alpha: activations.thresholded_relu(x, alpha),
}


def _apply(fn: Callable[..., Any], dtype: DType | None, node: OnnxNode) -> TensorView:
    return pointwise(partial(fn, **(node.defaults | node.attributes)), *node.operands, dtype=dtype)


for _name, _function in (_PLAIN | _WITH_ATTRIBUTES).items():
    CONVERTERS[_name] = partial(_apply, _function, None)
for _name, _function in _TESTS.items():
    CONVERTERS[_name] = partial(_apply, _function, DType.BOOL)


@converts("Mul")
def _multiply(node: OnnxNode) -> TensorView:
    return multiplied(node[0], node[1])


@converts("Max", "Min")
def _extreme(node: OnnxNode) -> TensorView:
    return combined(ew.maximum if node.operator == "Max" else ew.minimum, node.operands)


@converts("Sum")
def _sum(node: OnnxNode) -> TensorView:
    *others, last = node.operands
    return pointwise(operator.add, _wide_total(others), last, dtype=last.dtype) if others else last


@converts("Mean")
def _mean(node: OnnxNode) -> TensorView:
    count = len(node.operands)
    return pointwise(lambda total: total / count, _wide_total(node.operands), dtype=node[0].dtype)


def _wide_total(terms: list[TensorView]) -> TensorView:
    """In 16 bits, a partial sum could overflow where the result does not."""
    return combined(operator.add, terms, terms[0].dtype.computed_as)


@converts("Gelu")
def _gelu(node: OnnxNode) -> TensorView:
    approximate = node.choice("approximate", "none", "tanh") == "tanh"
    return pointwise(lambda x: activations.gelu(x, approximate), node[0])


@converts("Mod")
def _modulo(node: OnnxNode) -> TensorView:
    remainder = arithmetic.truncated_remainder if node.choice("fmod", 0, 1) else operator.mod
    return pointwise(remainder, node[0], node[1])


@converts("Pow")
def _power(node: OnnxNode) -> TensorView:
    return power(node[0], node[1])


@converts("IsInf")
def _is_infinite(node: OnnxNode) -> TensorView:
    negative, positive = bool(node("detect_negative")), bool(node("detect_positive"))
    test = partial(arithmetic.is_infinite, negative=negative, positive=positive)
    return pointwise(test, node[0], dtype=DType.BOOL)


@converts("Where")
def _where(node: OnnxNode) -> TensorView:
    return pointwise(ew.where, *node.operands, dtype=node[1].dtype)


@converts("Clip")
def _clip(node: OnnxNode) -> TensorView:
    """Before opset 11, the bounds are attributes, and default to the limits of float32."""
    x = node[0]
    for position, (name, limit) in enumerate([("min", ew.maximum), ("max", ew.minimum)], 1):
        if bound := node.optional(position):
            x = pointwise(limit, x, reshape(bound, ()))
        elif name in node.attributes or _has_finite_default(node, name):
            x = pointwise(limit, x, constant(node(name), x.dtype))
    return x


def _has_finite_default(node: OnnxNode, name: str) -> bool:
    """As a 16-bit float, the default is infinite, and so limits nothing."""
    return name in node.defaults and math.isfinite(node[0].dtype.convert(node.defaults[name]))


@converts("Cast")
def _cast(node: OnnxNode) -> TensorView:
    return converted(node[0], dtype_of(node("to")))


@converts("CastLike")
def _cast_like(node: OnnxNode) -> TensorView:
    return converted(node[0], node[1].dtype)


@converts("BitCast")
def _bit_cast(node: OnnxNode) -> TensorView:
    return reinterpreted(node[0], dtype_of(node("to")))


@converts("BitShift")
def _bit_shift(node: OnnxNode) -> TensorView:
    is_left = node.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return pointwise(operator.lshift if is_left else operator.rshift, node[0], node[1])


@converts("Dropout")
def _dropout(node: OnnxNode) -> list[TensorView]:
    is_training = node.listed(2, "", [False])[0]
    if is_training and node.listed(1, "", [0.5])[0] != 0:  # With a ratio of 0, nothing is dropped.
        raise ModelError("training mode is not supported")
    kept = constant(1, DType.BOOL if node.opset >= 10 else node[0].dtype)
    return [node[0], broadcast(kept, node[0].shape)]
