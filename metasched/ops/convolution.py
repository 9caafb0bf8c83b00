"""Convolution, as neural networks mean it: the kernel is not flipped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from metasched.errors import WorkloadError
from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.expr import Expr
from metasched.ir.tensor import Size, Tensor
from metasched.ops.checks import require_rank, require_shape, whole_number
from metasched.ops.linear import with_bias
from metasched.ops.precision import product, product_type
from metasched.ops.windows import Ints, Layout, Padding, Window, of_rank


@dataclass(frozen=True, slots=True)
class Groups:
    """`count` independent convolutions, each from `inputs` channels to `outputs`."""

    count: int
    inputs: Size
    outputs: Size

    @classmethod
    def of(cls, name: str, count: object, inputs: Size, outputs: Size) -> "Groups":
        count = whole_number(name, "groups", count, least=1)
        if count == 1:
            return cls(1, inputs, outputs)
        for channels in (inputs, outputs):
            if not isinstance(channels, int) or channels % count or not channels:
                raise WorkloadError(f"{name}: {count} groups do not divide {channels} channels")
        return cls(count, inputs // count, outputs // count)

    def total(self, per_group: Size) -> Size:
        return per_group if self.count == 1 else per_group * self.count

    def reduction(self) -> tuple[list[Expr], Size]:
        """The axes over a group's input channels, and the channel within the group."""
        if self.count > 1 and self.inputs == 1:
            return [], 0
        axis = reductions.reduce_axis(self.inputs, "rc")
        return [axis], axis

    def input_channel(self, output: Expr, within: Size) -> Size:
        return within if self.count == 1 else output // self.outputs * self.inputs + within


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "channels_last",
    out_dtype: object = None,
    name: str = "conv",
) -> Tensor:
    """Convolve a batch of images.

    Channels last, `x` is `[batch, *spatial, in]` and `weight` is `[*kernel, in / groups, out]`.
    Channels first, they are `[batch, in, *spatial]` and `[out, in / groups, *kernel]`.
    """
    require_rank(name, weight, x.ndim)
    order = Layout.named(layout, x.ndim - 2)
    batch, sizes, channels = order.split(x.shape)
    kernel = weight.shape[:-2] if order.channels_last else weight.shape[2:]
    out_channels = weight.shape[-1 if order.channels_last else 0]
    group = Groups.of(name, groups, channels, out_channels)
    window = Window(name, sizes, kernel, stride, padding, dilation)
    require_shape(name, weight, weight_axes(order, kernel, group.inputs, out_channels))
    padded = order.padded(name, x, window.padding)
    dtype = product_type(x, weight, out_dtype)
    summed_as = dtype if bias is None else dtype.computed_as
    taps, (channel_axes, within) = window.taps(), group.reduction()

    def element(*indices: Expr) -> Expr:
        n, output, co = order.split(indices)
        pixel = order.join(n, window.positions(output, taps), group.input_channel(co, within))
        term = product(padded[pixel], weight[weight_axes(order, taps, within, co)], summed_as)
        axes = [*taps, *channel_axes] if order.channels_last else [*channel_axes, *taps]
        return reductions.sum(term, axes).astype(summed_as)

    sums = compute(order.join(batch, window.output, out_channels), element, name)
    return with_bias(name, sums, bias, order.channel_axis, dtype)


def weight_axes(order: Layout, kernel: Sequence[Size], within: Size, out: Size) -> tuple[Size, ...]:
    """A convolution's weight shape, or an index into it."""
    return (*kernel, within, out) if order.channels_last else (out, within, *kernel)


conv1d, conv2d, conv3d = (of_rank(_conv, f"conv{rank}d", rank) for rank in (1, 2, 3))


def depthwise_conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    layout: str = "channels_last",
    name: str = "depthwise_conv2d",
    **options: Any,
) -> Tensor:
    """`conv2d`, with its other options, in as many groups as `x` has channels."""
    require_rank(name, x, 4)
    channels = x.shape[Layout.named(layout, 2).channel_axis]
    groups = whole_number(name, "the number of channels", channels, least=1)
    return conv2d(x, weight, bias, groups=groups, layout=layout, name=name, **options)
