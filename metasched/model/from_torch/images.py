"""Convolution and pooling, with their gradients."""

import math
from collections.abc import Callable, Sequence

from metasched.errors import ModelError
from metasched.ir.language import reductions as language
from metasched.ir.open_sizes import Size, is_open
from metasched.model.builder import image_gradients, images, reductions, views
from metasched.model.builder.operations import reduction, widened
from metasched.model.from_torch.call import Call, converts
from metasched.model.from_torch.viewing import widths_by_axis
from metasched.model.graph.buffers import TensorView, fixed
from metasched.ops.formulas.transposed import transposed_axes
from metasched.ops.formulas.windows import Window

_Ints = Sequence[int]


def _per_axis(values: _Ints | int, rank: int) -> list[int]:
    listed = [values] if isinstance(values, int) else list(fixed(values))
    return listed * rank if len(listed) == 1 else listed


def _window(
    x: TensorView,
    kernel: Sequence[Size],
    stride: _Ints,
    padding: Sequence[int | tuple[int, int]],
    dilation: _Ints,
    ceil_mode: bool = False,
) -> Window:
    rank = x.rank - 2
    kernel, strides, dilations = (_per_axis(x, rank) for x in (fixed(kernel), stride, dilation))
    pads = list(padding) * (rank if len(padding) == 1 else 1)
    return Window("window", x.shape[2:], kernel, strides, pads, dilations, ceil_mode=ceil_mode)


def _with_pad_before(
    call: Call, x: TensorView, padding: _Ints
) -> tuple[TensorView, list[tuple[int, int]]]:
    """A border of zeros that was added just before becomes the convolution's own."""
    own = [(each, each) for each in _per_axis(padding, x.rank - 2)]
    if feeder := call.feeder("aten.constant_pad_nd.default"):
        image, widths, *value = feeder.args
        is_spatial = len(widths) <= 2 * len(own) and not is_open(*widths)
        if is_spatial and not any(value) and min(widths, default=0) >= 0:
            added = widths_by_axis(image, widths)
            more = [fixed(added.get(axis, (0, 0))) for axis in range(2, x.rank)]
            return image, [(a + c, b + d) for (a, b), (c, d) in zip(own, more, strict=True)]
    return x, own


@converts("convolution")
def convolve(
    call: Call,
    x: TensorView,
    weight: TensorView,
    bias: TensorView | None,
    stride: _Ints,
    padding: _Ints,
    dilation: _Ints,
    is_transposed: bool,
    output_padding: _Ints,
    groups: int,
) -> TensorView:
    if is_transposed:
        settings = (
            _per_axis(each, x.rank - 2) for each in (stride, padding, output_padding, dilation)
        )
        axes = transposed_axes("convolution", x.shape[2:], weight.shape[2:], *settings)
        return images.transposed_convolution(x, weight, bias, axes, groups)
    x, pads = _with_pad_before(call, x, padding)
    window = _window(x, weight.shape[2:], stride, pads, dilation)
    return images.convolution(x, weight, bias, window, groups)


@converts("convolution_backward")
def _convolution_gradients(
    call: Call,
    gradient: TensorView,
    x: TensorView,
    weight: TensorView,
    bias_shape: object,
    stride: _Ints,
    padding: _Ints,
    dilation: _Ints,
    is_transposed: bool,
    output_padding: _Ints,
    groups: int,
    wanted: Sequence[bool],
) -> list[TensorView | None]:
    if is_transposed:
        raise ModelError("it is that of a transposed convolution")
    window = _window(x, weight.shape[2:], stride, padding, dilation)
    ways: tuple[Callable[[], TensorView], ...] = (
        lambda: image_gradients.of_image(gradient, weight, window, groups),
        lambda: image_gradients.of_weights(gradient, x, window, groups),
        lambda: reduction(language.sum, widened(gradient), [0, *range(2, x.rank)]),
    )
    return [call.shaped(way(), n) if wanted[n] else None for n, way in enumerate(ways)]


def _batched(call: Call, x: TensorView) -> TensorView:
    """The operator's name says how many spatial axes it has, and the batch may be left out."""
    rank = 5 if "3d" in call.operator else 4
    return views.with_new_axes(x, range(rank - x.rank))


@converts("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(
    call: Call,
    x: TensorView,
    kernel: _Ints,
    stride: _Ints = (),
    padding: _Ints = (0,),
    dilation: _Ints = (1,),
    ceil_mode: bool = False,
) -> list[TensorView]:
    x = _batched(call, x)
    window = _window(x, kernel, stride or kernel, padding, dilation, ceil_mode)
    found = images.max_pool(x, window), images.max_pool_offsets(x, window, range(2, x.rank))
    return [call.shaped(each, position) for position, each in enumerate(found)]


@converts("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
def _max_pool_gradient(
    call: Call,
    gradient: TensorView,
    x: TensorView,
    kernel: _Ints,
    stride: _Ints,
    padding: _Ints,
    dilation: _Ints,
    ceil_mode: bool,
    offsets: TensorView,
) -> TensorView:
    gradient, x, offsets = (_batched(call, each) for each in (gradient, x, offsets))
    window = _window(x, kernel, stride or kernel, padding, dilation, ceil_mode)
    return call.shaped(image_gradients.of_max_pool(gradient, offsets, window))


@converts("avg_pool2d", "avg_pool3d")
def _average_pool(
    call: Call,
    x: TensorView,
    kernel: _Ints,
    stride: _Ints = (),
    padding: _Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> TensorView:
    if divisor or not x.dtype.is_float:
        raise ModelError("it has a divisor of its own, or integers")
    x = _batched(call, x)
    window = _window(x, kernel, stride or kernel, padding, [1], ceil_mode)
    return call.shaped(images.average_pool(x, window, count_include_pad))


@converts("avg_pool2d_backward", "avg_pool3d_backward")
def _average_pool_gradient(
    call: Call,
    gradient: TensorView,
    x: TensorView,
    kernel: _Ints,
    stride: _Ints,
    padding: _Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> TensorView:
    gradient, x = _batched(call, gradient), _batched(call, x)
    window = _window(x, kernel, stride or kernel, padding, [1], ceil_mode)
    if ceil_mode or (any(padding) and not count_include_pad):
        raise ModelError("its windows have different sizes")
    count = divisor or math.prod(axis.kernel for axis in window.axes)
    return call.shaped(image_gradients.of_average_pool(gradient, window, count))


@converts("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_pool(call: Call, x: TensorView, sizes: Sequence[Size]) -> TensorView:
    x = _batched(call, x)
    if all(size == 1 for size in sizes):
        return call.shaped(reductions.mean(x, range(2, x.rank)))
    pairs = list(zip(fixed(x.shape[2:]), fixed(sizes), strict=True))
    if not all(new and old % new == 0 for old, new in pairs):
        raise ModelError("its windows have different sizes")
    return _average_pool(call, x, [old // new for old, new in pairs])
