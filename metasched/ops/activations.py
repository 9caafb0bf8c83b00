"""Activation functions, applied to every element of a tensor."""

from collections.abc import Callable

from metasched.ir.expr import Expr
from metasched.ir.language import elementwise
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Tensor
from metasched.ops.checks import require_tensors
from metasched.ops.formulas import activations as formulas


def _each(name: str, x: Tensor, fn: Callable[[Expr], Expr]) -> Tensor:
    require_tensors(name, x)
    return compute(x.shape, lambda *i: fn(x[i]), name)


def relu(x: Tensor, *, name: str = "relu") -> Tensor:
    """`maximum(x, 0)`."""
    return _each(name, x, formulas.relu)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, *, name: str = "leaky_relu") -> Tensor:
    """`x` where it is positive, else `x * negative_slope`."""
    return _each(name, x, lambda v: formulas.leaky_relu(v, negative_slope, keeps_zero=False))


def elu(x: Tensor, alpha: float = 1.0, *, name: str = "elu") -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return _each(name, x, lambda v: formulas.elu(v, alpha, keeps_zero=False))


def gelu(x: Tensor, approximate: bool = False, *, name: str = "gelu") -> Tensor:
    """`x` times the normal distribution function at `x`, through `erf` or, roughly, `tanh`."""
    return _each(name, x, lambda v: formulas.gelu(v, approximate))


def silu(x: Tensor, *, name: str = "silu") -> Tensor:
    """`x * sigmoid(x)`."""
    return _each(name, x, formulas.swish)


def hardswish(x: Tensor, *, name: str = "hardswish") -> Tensor:
    """`x * clip(x + 3, 0, 6) / 6`."""
    return _each(name, x, lambda v: formulas.hardswish(v, divides_last=True))


def sigmoid(x: Tensor, *, name: str = "sigmoid") -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return _each(name, x, elementwise.sigmoid)


def tanh(x: Tensor, *, name: str = "tanh") -> Tensor:
    """The hyperbolic tangent."""
    return _each(name, x, elementwise.tanh)
