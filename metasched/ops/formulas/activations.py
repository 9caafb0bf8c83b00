"""Activation functions of one element."""

import math

from metasched.ir.expr import Expr, Operand
from metasched.ir.language.elementwise import clip, erf, exp, maximum, sigmoid, tanh, where
from metasched.ops.formulas.arithmetic import log_of_one_plus
from metasched.ops.formulas.precision import as_float


def relu(x: Expr) -> Expr:
    return maximum(x, 0)


def thresholded_relu(x: Expr, threshold: float) -> Expr:
    return where(x > threshold, x, 0)


def _rectified(x: Expr, negative: Expr, keeps_zero: bool) -> Expr:
    """`x` above zero and `negative` below. Zero itself is `x` only with `keeps_zero`."""
    return where(x < 0, negative, x) if keeps_zero else where(x > 0, x, negative)


def leaky_relu(x: Expr, slope: Operand, *, keeps_zero: bool = True) -> Expr:
    return _rectified(x, x * slope, keeps_zero)


def elu(x: Expr, alpha: float, *, keeps_zero: bool = True) -> Expr:
    return _rectified(x, alpha * (exp(x) - 1), keeps_zero)


def celu(x: Expr, alpha: float) -> Expr:
    return _rectified(x, alpha * (exp(x / alpha) - 1), keeps_zero=True)


def selu(x: Expr, alpha: float, gamma: float) -> Expr:
    return gamma * elu(x, alpha)


def gelu(x: Expr, approximate: bool) -> Expr:
    if approximate:
        x = x if x.dtype.is_float else as_float(x)  # The cube of an integer would wrap.
        curve = tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))
    else:
        curve = erf(x * math.sqrt(0.5))
    return 0.5 * x * (1 + curve)


def swish(x: Expr, steepness: float | None = None) -> Expr:
    """With no `steepness` it is SiLU."""
    return x * sigmoid(x if steepness is None else x * steepness)


def hard_sigmoid(x: Expr, slope: float, offset: float) -> Expr:
    return clip(x * slope + offset, 0, 1)


def hardswish(x: Expr, *, divides_last: bool = False) -> Expr:
    """`x * clip(x + 3, 0, 6) / 6`. When the division by 6 comes decides only how it rounds."""
    if divides_last:
        return x * clip(x + 3.0, 0, 6) * (1 / 6)
    return x * hard_sigmoid(x, 1 / 6, 0.5)


def softplus(x: Expr) -> Expr:
    """`log(1 + exp(x))`, in a form that cannot overflow."""
    return relu(x) + log_of_one_plus(exp(-abs(x)))


def softsign(x: Expr) -> Expr:
    return x / (1 + abs(x))


def mish(x: Expr) -> Expr:
    return x * tanh(softplus(x))
