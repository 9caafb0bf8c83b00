"""Convolutions of tensors, plain and transposed."""

from typing import Any

from metasched.ir.expr import Expr
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Tensor
from metasched.ops.checks import of_rank, require_rank, require_shape, whole_number
from metasched.ops.formulas.convolution import Convolution, Groups, weight_axes
from metasched.ops.formulas.precision import factor_type, product_type
from metasched.ops.formulas.transposed import (
    TransposedConvolution,
    transposed_axes,
    transposed_weight_shape,
)
from metasched.ops.formulas.windows import Ints, Layout, Padding, Window
from metasched.ops.linear import with_bias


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
    padded = order.padded(name, x, window.border)
    dtype = product_type(x, weight, out_dtype)
    summed_as = dtype if bias is None else dtype.computed_as
    formula = Convolution(order, window, group, factor_type(x, weight, summed_as))

    def element(*at: Expr) -> Expr:
        return formula.element(padded, weight, at).astype(summed_as)

    sums = compute(order.join(batch, window.output, out_channels), element, name)
    return with_bias(name, sums, bias, order.channel_axis, dtype)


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


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "channels_last",
    out_dtype: object = None,
    name: str = "conv_transpose",
) -> Tensor:
    """The gradient of a convolution with respect to its input, as in PyTorch.

    Channels last, `x` is `[batch, *spatial, in]` and `weight` is `[*kernel, in / groups, out]`.
    Channels first, they are `[batch, in, *spatial]` and `[in, out / groups, *kernel]`.
    """
    require_rank(name, weight, x.ndim)
    order = Layout.named(layout, x.ndim - 2)
    _, sizes, channels = order.split(x.shape)
    groups = whole_number(name, "groups", groups, least=1)
    if order.channels_last:
        kernel, out_channels = weight.shape[:-2], weight.shape[-1]
    else:
        kernel, out_channels = weight.shape[2:], weight.shape[1] * groups
    group = Groups.of(name, groups, channels, out_channels)
    require_shape(name, weight, transposed_weight_shape(order, kernel, group))
    axes = transposed_axes(name, sizes, kernel, stride, padding, output_padding, dilation)
    dtype = product_type(x, weight, out_dtype)
    summed_as = dtype if bias is None else dtype.computed_as
    sums = TransposedConvolution(order, axes, group).stages(name, x, weight, summed_as)
    return with_bias(name, sums, bias, order.channel_axis, dtype)


conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    of_rank(_conv_transpose, f"conv_transpose{rank}d", rank) for rank in (1, 2, 3)
)
