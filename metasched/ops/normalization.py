"""Softmax and the norms of transformers. Between their stages, 16-bit floats are float32."""

from metasched.ir.language.compute import compute
from metasched.ir.tensor import Tensor
from metasched.ops.checks import AxisChoice
from metasched.ops.formulas import normalization as formulas
from metasched.ops.formulas.precision import as_float, float_type
from metasched.ops.slices import TensorSlices


def softmax(x: Tensor, axis: AxisChoice = -1, *, name: str = "softmax") -> Tensor:
    """`exp(x) / sum(exp(x))` along the axis. It divides only once in each slice."""
    slices = TensorSlices(name, x, axis)
    result = formulas.softmax(slices, slices.map(as_float, x), float_type(x))
    return compute(x.shape, lambda *at: result[at], name)


def log_softmax(x: Tensor, axis: AxisChoice = -1, *, name: str = "log_softmax") -> Tensor:
    """`x - log(sum(exp(x)))` along the axis."""
    slices = TensorSlices(name, x, axis)
    wide = slices.map(as_float, x)
    result = formulas.log_softmax(slices, wide, float_type(x), keeps_tiny_terms=False)
    return compute(x.shape, lambda *at: result[at], name)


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
    slices = TensorSlices(name, x, axis)
    weights, biases = slices.parameter(weight), slices.parameter(bias)
    result = formulas.layer_norm(slices, slices.map(as_float, x), weights, biases, eps).result
    return compute(x.shape, lambda *at: result[at].astype(float_type(x)), name)


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    *,
    axis: AxisChoice = -1,
    eps: float = 1e-6,
    name: str = "rms_norm",
) -> Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight`, with the mean along `axis`."""
    slices = TensorSlices(name, x, axis)
    result = formulas.rms_norm(slices, slices.map(as_float, x), slices.parameter(weight), eps)
    return compute(x.shape, lambda *at: result[at].astype(float_type(x)), name)
