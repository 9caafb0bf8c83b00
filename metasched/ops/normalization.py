"""Softmax and the norms of transformers. Between their stages, 16-bit floats are float32."""

from collections.abc import Callable, Sequence

from metasched.ir.language import elementwise, reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.expr import Expr
from metasched.ir.tensor import Tensor
from metasched.ops.checks import AxisChoice, require_shape
from metasched.ops.precision import as_float, float_type
from metasched.ops.reductions import Slices

_Element = Callable[[Sequence[Expr]], Expr]


def _minus_maximum(name: str, x: Tensor, slices: Slices) -> _Element:
    """Subtracting each slice's maximum keeps `exp` from overflowing."""
    peak = slices.reduce(f"{name}_max", lambda at, k: reductions.max(as_float(x[at]), k))
    return lambda at: as_float(x[at]) - peak[slices.outer(at)]


def softmax(x: Tensor, axis: AxisChoice = -1, *, name: str = "softmax") -> Tensor:
    """`exp(x) / sum(exp(x))` along the axis. It divides only once in each slice."""
    slices, dtype = Slices(name, x, axis), float_type(x)
    shifted = _minus_maximum(name, x, slices)
    powers = compute(x.shape, lambda *i: elementwise.exp(shifted(i)), f"{name}_exp")
    total: Tensor = slices.reduce(f"{name}_sum", lambda at, k: reductions.sum(powers[at], k))
    scale = compute(total.shape, lambda *i: 1 / total[i], f"{name}_scale")
    return compute(x.shape, lambda *i: (powers[i] * scale[slices.outer(i)]).astype(dtype), name)


def log_softmax(x: Tensor, axis: AxisChoice = -1, *, name: str = "log_softmax") -> Tensor:
    """`x - log(sum(exp(x)))` along the axis."""
    slices = Slices(name, x, axis)
    shifted = _minus_maximum(name, x, slices)
    log_total: Tensor = slices.reduce(
        f"{name}_log",
        lambda at, k: elementwise.log(reductions.sum(elementwise.exp(shifted(at)), k)),
    )
    dtype = float_type(x)
    return compute(
        x.shape, lambda *i: (shifted(i) - log_total[slices.outer(i)]).astype(dtype), name
    )


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: AxisChoice = -1,
    eps: float = 1e-5,
    name: str = "layer_norm",
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with the statistics along `axis`.

    `weight` and `bias` have the shape of those axes. The variance takes a second pass, so a large
    mean does not cancel its digits.
    """
    slices = Slices(name, x, axis)
    mean = slices.reduce(
        f"{name}_mean", lambda at, k: reductions.sum(as_float(x[at]), k) / slices.size
    )
    return _normalize(
        name, x, slices, lambda at: as_float(x[at]) - mean[slices.outer(at)], eps, weight, bias
    )


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    *,
    axis: AxisChoice = -1,
    eps: float = 1e-6,
    name: str = "rms_norm",
) -> Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight`, with the mean along `axis`."""
    return _normalize(name, x, Slices(name, x, axis), lambda at: as_float(x[at]), eps, weight, None)


def _normalize(
    name: str,
    x: Tensor,
    slices: Slices,
    value: _Element,
    eps: float,
    weight: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """Divide the values of each slice by their root mean square, then scale and shift them."""
    for parameter in (weight, bias):
        if parameter is not None:
            require_shape(name, parameter, slices.inner(x.shape))

    def inverse_root(at: list[Expr], k: list[Expr]) -> Expr:
        return elementwise.rsqrt(reductions.sum(value(at) * value(at), k) / slices.size + eps)

    scale = slices.reduce(f"{name}_scale", inverse_root)

    def element(*i: Expr) -> Expr:
        result: Expr = value(i) * scale[slices.outer(i)]
        if weight is not None:
            result *= weight[slices.inner(i)]
        if bias is not None:
            result += bias[slices.inner(i)]
        return result.astype(float_type(x))

    return compute(x.shape, element, name)
