"""Softmax and the norms. Each takes several steps over whole tensors, which `Slices` carries out.

The caller widens `x` to the type that the steps should work in.
"""

import math
import operator
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.elementwise import exp, log, maximum, rsqrt, where
from metasched.ir.tensor import Size
from metasched.ops.formulas.arithmetic import log_of_one_plus
from metasched.ops.formulas.reductions import mean

_T = TypeVar("_T")

Reduce: TypeAlias = Callable[[Expr, list[Expr]], Expr]
"""From an element and the reduction axes."""


class Step(NamedTuple):
    name: str
    function: Callable[[Expr], Expr]


class Slices(Protocol[_T]):
    """The steps on a tensor that is cut into slices along some axes. Names are those of stages."""

    @property
    def size(self) -> Size:
        """The number of elements in a slice."""

    def map(self, fn: Callable[..., Expr], *operands: _T, dtype: DType | None = None) -> _T:
        """`fn` of the operands' elements, rounded to `dtype` if that is given."""

    def reduce(self, name: str, fn: Reduce, x: _T, then: Step | None = None) -> _T:
        """One value for each slice, which broadcasts over it. `then` is applied to it once."""

    def keep(self, name: str, x: _T) -> _T:
        """`x`, which is costly and has several readers, so that a schedule may store it."""


class Normalized(NamedTuple, Generic[_T]):
    result: _T
    mean: _T
    inverse_deviation: _T


def _minus_maximum(slices: Slices[_T], x: _T) -> _T:
    """Subtracting each slice's maximum keeps `exp` from overflowing."""
    return slices.map(operator.sub, x, slices.reduce("max", reductions.max, x))


def softmax(slices: Slices[_T], x: _T, dtype: DType) -> _T:
    """It divides only once in each slice."""
    powers = slices.keep("exp", slices.map(exp, _minus_maximum(slices, x)))
    scale = slices.reduce("sum", reductions.sum, powers, Step("scale", lambda total: 1 / total))
    return slices.map(operator.mul, powers, scale, dtype=dtype)


def softmax_or_zeros(slices: Slices[_T], x: _T) -> _T:
    """A slice that is all `-inf` gives zeros, where `softmax` gives NaN."""
    shift = Step("shift", lambda peak: where(peak == -math.inf, 0, peak))
    shifted = slices.map(operator.sub, x, slices.reduce("max", reductions.max, x, shift))
    powers = slices.keep("exp", slices.map(exp, shifted))
    inverse = Step("scale", lambda total: where(total == 0, 0, 1 / total))
    return slices.map(operator.mul, powers, slices.reduce("sum", reductions.sum, powers, inverse))


def softmax_beside(slices: Slices[_T], x: _T, extra: _T) -> _T:
    """As if each slice also held `extra`, whose weight is left out. Attention calls that a sink."""
    peak = slices.map(maximum, slices.reduce("max", reductions.max, x), extra)
    powers = slices.keep("exp", slices.map(lambda v, p: exp(v - p), x, peak))
    total = slices.reduce("sum", reductions.sum, powers)
    scale = slices.map(lambda t, e, p: 1 / (t + exp(e - p)), total, extra, peak)
    return slices.map(operator.mul, powers, scale)


def log_softmax(slices: Slices[_T], x: _T, dtype: DType, *, keeps_tiny_terms: bool = True) -> _T:
    """`keeps_tiny_terms` sums the maximum's own 1 apart from the others, which it would swallow."""

    def log_of_total(v: Expr, axes: list[Expr]) -> Expr:
        if not keeps_tiny_terms:
            return log(reductions.sum(exp(v), axes))
        others = reductions.sum(where(v == 0, 0, exp(v)), axes)
        maxima = reductions.sum(v == 0, axes)
        return log_of_one_plus(others + (maxima - 1))

    shifted = _minus_maximum(slices, x)
    logarithm = slices.reduce("log", log_of_total, shifted)
    return slices.map(operator.sub, shifted, logarithm, dtype=dtype)


def log_sum_exp(slices: Slices[_T], x: _T, dtype: DType) -> _T:
    def finite_maximum(v: Expr, axes: list[Expr]) -> Expr:
        peak = reductions.max(v, axes)
        return where(abs(peak) == math.inf, 0, peak)

    peak = slices.reduce("max", finite_maximum, x)
    total = slices.reduce("sum", reductions.sum, slices.map(lambda v, p: exp(v - p), x, peak))
    return slices.map(lambda t, p: log(t) + p, total, peak, dtype=dtype)


def layer_norm(
    slices: Slices[_T], x: _T, weight: _T | None, bias: _T | None, eps: float
) -> Normalized[_T]:
    """The variance takes a second pass, so a large mean does not cancel its digits."""
    centre = slices.reduce("mean", lambda v, axes: mean(v, axes, slices.size), x)
    scale = inverse_root_mean_square(slices, slices.map(operator.sub, x, centre), eps)
    # It subtracts a second time, so that neither difference is worth storing.
    standard = slices.map(lambda v, c, s: (v - c) * s, x, centre, scale)
    return Normalized(_affine(slices, standard, weight, bias), centre, scale)


def rms_norm(slices: Slices[_T], x: _T, weight: _T | None, eps: float) -> _T:
    scale = inverse_root_mean_square(slices, x, eps)
    return _affine(slices, slices.map(operator.mul, x, scale), weight, None)


def inverse_root_mean_square(slices: Slices[_T], x: _T, eps: float) -> _T:
    return slices.reduce("scale", lambda v, axes: rsqrt(mean(v * v, axes, slices.size) + eps), x)


def _affine(slices: Slices[_T], x: _T, weight: _T | None, bias: _T | None) -> _T:
    if weight is not None:
        x = slices.map(operator.mul, x, weight)
    if bias is not None:
        x = slices.map(operator.add, x, bias)
    return x
