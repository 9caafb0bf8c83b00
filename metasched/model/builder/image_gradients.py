"""The gradients of convolution and pooling. `gradient` is that of the operator's result."""

import itertools
import math
import operator
from collections.abc import Callable
from functools import reduce

from metasched.errors import ModelError
from metasched.integers import ceil_div
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.elementwise import where
from metasched.ir.open_sizes import Size, size_of
from metasched.model.builder import images
from metasched.model.builder.operations import operation
from metasched.model.builder.views import reshape, sliced, transpose
from metasched.model.graph.buffers import Kind, TensorView, dense_strides
from metasched.ops.formulas.readers import Point, Reader
from metasched.ops.formulas.transposed import transposed_axes
from metasched.ops.formulas.windows import Window

# Each window that covers a pixel is a term of its own.
_MOST_OVERLAPPING = 27


def of_image(gradient: TensorView, weight: TensorView, window: Window, groups: int) -> TensorView:
    """Of a convolution's image. Without strides, it is a convolution with the kernel turned."""
    axes, sizes = window.axes, gradient.shape[2:]
    kernel, dilations = [x.kernel for x in axes], [x.dilation for x in axes]
    if all(x.stride == 1 and max(x.border) < x.span for x in axes):
        outputs, inputs = weight.shape[:2]
        backwards = sliced(weight, dict.fromkeys(range(2, weight.rank), slice(None, None, -1)))
        by_group = reshape(backwards, (groups, outputs // groups, inputs, *kernel))
        swapped = transpose(by_group, (0, 2, 1, *range(3, by_group.rank)))
        turned = reshape(swapped, (groups * inputs, outputs // groups, *kernel))
        pads = [(x.span - 1 - x.before, x.span - 1 - x.after) for x in axes]
        return images.convolution(
            gradient, turned, None, Window("gradient", sizes, kernel, 1, pads, dilations), groups
        )
    # No window has read the last few pixels, unless the stride happens to fit.
    unread = [int((size_of(x.size) + sum(x.border) - x.span) % x.stride) for x in axes]
    strides, crops = [x.stride for x in axes], [x.border for x in axes]
    back = transposed_axes("gradient", sizes, kernel, strides, crops, unread, dilations)
    return images.transposed_convolution(gradient, weight, None, back, groups)


def of_weights(gradient: TensorView, x: TensorView, window: Window, groups: int) -> TensorView:
    """Of a convolution's weights. They are stored with their outputs last, as the gradient is."""
    outputs, inputs = gradient.shape[1], x.shape[1] // groups
    wide = x.dtype.computed_as

    def element(at: Point, image: Reader, results: Reader) -> Expr:
        output, channel, *taps = at
        if groups > 1:
            channel = output // (outputs // groups) * inputs + channel
        sizes = gradient.shape[0], *gradient.shape[2:]
        summed = [reductions.reduce_axis(size, f"k{n}") for n, size in enumerate(sizes)]
        batch, *pixel = summed
        seen = images.padded(x, image, window, 0)[[batch, *window.positions(pixel, taps), channel]]
        return reductions.sum(
            seen.astype(wide) * results[[batch, output, *pixel]].astype(wide), summed
        )

    shape = (outputs, inputs, *(axis.kernel for axis in window.axes))
    return operation(Kind.WINDOW, [x, gradient], element, shape, wide, (*range(2, x.rank), 1, 0))


def of_max_pool(gradient: TensorView, offsets: TensorView, window: Window) -> TensorView:
    """`offsets` say where in its plane each window's maximum lay."""
    strides = dense_strides(_image_sizes(window))

    def term(at: Point, place: Point, results: Reader, chosen: Reader) -> Expr:
        own = reduce(operator.add, map(operator.mul, at[2:], strides))
        return where(chosen[place] == own, results[place], 0)

    return _summed_over_windows([gradient, offsets], window, term)


def of_average_pool(gradient: TensorView, window: Window, count: int) -> TensorView:
    return _summed_over_windows([gradient], window, lambda _, place, x: x[place] / count)


def _image_sizes(window: Window) -> tuple[Size, ...]:
    return tuple(size_of(axis.size) for axis in window.axes)


def _summed_over_windows(
    operands: list[TensorView], window: Window, term: Callable[..., Expr]
) -> TensorView:
    """For each pixel, `term(at, place, *readers)` of each window whose span covers it."""
    gradient = operands[0]
    overlaps = [ceil_div(axis.span, axis.stride) for axis in window.axes]
    if math.prod(overlaps) > _MOST_OVERLAPPING:
        raise ModelError(f"{math.prod(overlaps)} of its windows overlap")

    def element(at: Point, *readers: Reader) -> Expr:
        terms = []
        for steps_back in itertools.product(*map(range, overlaps)):
            place, tests = [at[0], at[1]], list[Expr]()
            for pixel, axis, back, count in zip(
                at[2:], window.axes, steps_back, gradient.shape[2:], strict=True
            ):
                number = (pixel + axis.before) // axis.stride - back
                tap = (pixel + axis.before) % axis.stride + back * axis.stride
                tests += [number >= 0, number < count, tap < axis.span]
                place.append(number)
            terms.append(where(reduce(operator.and_, tests), term(at, place, *readers), 0))
        total: Expr = reduce(operator.add, terms)
        return total

    shape = (*gradient.shape[:2], *_image_sizes(window))
    return operation(Kind.MOVE, operands, element, shape, order=(0, *range(2, len(shape)), 1))
