"""Softmax and the norms. Between their steps, 16-bit floats are float32."""

import operator
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from metasched.ir.dtypes import DType, promote
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise, reductions
from metasched.model.builder.axes import axis_of
from metasched.model.builder.operations import cast, operation, pointwise, reduction, widened
from metasched.model.builder.reductions import GraphSlices
from metasched.model.builder.views import along, reshape
from metasched.model.graph.buffers import Kind, TensorView, constant
from metasched.ops.formulas import normalization as formulas
from metasched.ops.formulas.normalization import Normalized
from metasched.ops.formulas.padding import is_within
from metasched.ops.formulas.readers import Point, Reader
from metasched.ops.formulas.reductions import vector_norm


def softmax(x: TensorView, axes: Collection[int]) -> TensorView:
    return formulas.softmax(GraphSlices(x, axes), widened(x), x.dtype)


def softmax_or_zeros(x: TensorView, axes: Collection[int]) -> TensorView:
    return cast(formulas.softmax_or_zeros(GraphSlices(x, axes), widened(x)), x.dtype)


def softmax_beside(x: TensorView, axes: Collection[int], extra: TensorView) -> TensorView:
    return cast(formulas.softmax_beside(GraphSlices(x, axes), widened(x), extra), x.dtype)


def log_softmax(x: TensorView, axes: Collection[int]) -> TensorView:
    return formulas.log_softmax(GraphSlices(x, axes), widened(x), x.dtype)


def _at_least(x: TensorView, precision: DType) -> TensorView:
    return cast(x, promote(x.dtype, precision).computed_as)


def layer_norm(
    x: TensorView,
    weight: TensorView | None,
    bias: TensorView | None,
    axes: Collection[int],
    epsilon: float,
    precision: DType = DType.FLOAT32,
) -> Normalized[TensorView]:
    """It computes in `precision` or wider, and the statistics stay in that type."""
    wide = formulas.layer_norm(GraphSlices(x, axes), _at_least(x, precision), weight, bias, epsilon)
    return wide._replace(result=cast(wide.result, x.dtype))


def rms_norm(
    x: TensorView,
    weight: TensorView | None,
    axes: Collection[int],
    epsilon: float,
    precision: DType = DType.FLOAT32,
) -> TensorView:
    """It computes in `precision` or wider. The result has the type of the weights."""
    wide = formulas.rms_norm(GraphSlices(x, axes), _at_least(x, precision), weight, epsilon)
    return cast(wide, (weight or x).dtype)


def inverse_rms(
    x: TensorView, axes: Collection[int], epsilon: float, precision: DType = DType.FLOAT32
) -> TensorView:
    """The factor by which `rms_norm` scales each slice, as a `precision`."""
    wide = _at_least(x, precision)
    return cast(formulas.inverse_root_mean_square(GraphSlices(x, axes), wide, epsilon), precision)


def group_norm(
    x: TensorView,
    weight: TensorView,
    bias: TensorView,
    groups: int,
    epsilon: float,
    precision: DType = DType.FLOAT32,
) -> TensorView:
    """`weight` and `bias` have one element for each channel, or one for each group."""
    batch, channels, *sizes = x.shape
    grouped = reshape(x, (batch, groups, channels // groups, *sizes))

    def by_group(parameter: TensorView) -> TensorView:
        return along(reshape(parameter, (groups, parameter.size // groups)), 1, grouped.rank)

    axes = range(2, grouped.rank)
    normalized = layer_norm(grouped, by_group(weight), by_group(bias), axes, epsilon, precision)
    return reshape(normalized.result, x.shape)


@dataclass(frozen=True, slots=True)
class BatchNorm:
    """For inference: `(x - mean) * scale + bias`, with one of each for each channel."""

    mean: TensorView
    scale: TensorView
    bias: TensorView

    @classmethod
    def of(
        cls,
        weight: TensorView,
        bias: TensorView,
        mean: TensorView,
        variance: TensorView,
        epsilon: float,
    ) -> "BatchNorm":
        weight, bias, mean, variance = map(widened, (weight, bias, mean, variance))
        scale = pointwise(lambda w, v: w / elementwise.sqrt(v + epsilon), weight, variance)
        return cls(mean, scale, bias)

    def applied_to(self, x: TensorView) -> TensorView:
        wide, axis = widened(x), min(1, x.rank - 1)
        scale, shift = (along(each, axis, x.rank) for each in (self.scale, self._shift(None)))
        scaled = pointwise(operator.mul, wide, scale)
        return cast(pointwise(operator.add, scaled, shift), x.dtype)

    def folded_into(
        self, weight: TensorView, bias: TensorView | None
    ) -> tuple[TensorView, TensorView] | None:
        """The weights and the bias of a convolution that does this norm's work too.

        None unless all is constant. In 16 bits, the new weights would have to be rounded.
        """
        dtype, scale = weight.dtype, along(self.scale, 0, weight.rank).array
        others = filter(None, (self.mean, self.bias, bias))
        if weight.array is None or scale is None or any(each.array is None for each in others):
            return None
        if dtype is not dtype.computed_as:
            return None
        return constant(weight.array * scale, dtype), cast(self._shift(bias), dtype)

    def _shift(self, offset: TensorView | None) -> TensorView:
        """The norm of `offset`, by default of zero."""
        offset = offset or constant(0, self.scale.dtype)
        return pointwise(
            lambda s, o, m, b: (o - m) * s + b, self.scale, offset, self.mean, self.bias
        )


def unit_vectors(x: TensorView, axis: int, p: float) -> TensorView:
    """Each vector along the axis over its `p`-norm. Zeros stay zeros."""
    norm = reduction(partial(vector_norm, p=p), widened(x), [axis_of(axis, x.rank)])
    return pointwise(lambda v, length: elementwise.where(length == 0, 0, v / length), x, norm)


def local_response_norm(
    x: TensorView, size: int, bias: float, alpha: float, beta: float
) -> TensorView:
    """`x / (bias + alpha * mean(x * x)) ** beta`, with the mean over `size` nearby channels."""
    wide = widened(x)

    def element(at: Point, source: Reader) -> Expr:
        k = reductions.reduce_axis(size)
        channel = at[1] + k - (size - 1) // 2
        near = source[[at[0], channel, *at[2:]]]
        total = reductions.sum(near * near, k, is_within(channel, x.shape[1]))
        return source[at] / elementwise.pow(bias + alpha / size * total, beta)

    return operation(Kind.WINDOW, [wide], element, x.shape, x.dtype, wide.order)
