"""A quantized convolution of an image with only a few channels, such as its three colours.

They would leave a dot product of bytes partly empty. But with channels last, all the taps of a
row lie side by side, and can be summed as one axis.
"""

import copy
from dataclasses import replace

import numpy as np

from metasched.model.builder.operations import dequantized
from metasched.model.builder.views import reshape, transpose
from metasched.model.graph.buffers import TensorView, constant
from metasched.ops.formulas.windows import Window

_BYTES_IN_A_DOT_PRODUCT = 4


def has_few_channels(x: TensorView, weight: TensorView, window: Window) -> bool:
    """And whether the rest of it suits `with_channels_in_rows`."""
    image, filters, row = x.quantized, weight.quantized, window.axes[-1]
    if not image or not filters or filters.zero or filters.codes.array is None:
        return False
    return (
        weight.shape[1] < _BYTES_IN_A_DOT_PRODUCT
        and image.codes.dtype.itemsize == filters.codes.dtype.itemsize == 1
        and row.kernel > 1
        and row.dilation == 1
        and image.is_uniform_along(range(-x.rank, 0))
        and filters.is_uniform_along(range(1 - x.rank, 0))
    )


def with_channels_in_rows(
    x: TensorView, weight: TensorView, window: Window
) -> tuple[TensorView, TensorView, Window]:
    """The same convolution of one channel. Taps of weight 0 fill the last dot product up."""
    channels, (*outer, row) = int(weight.shape[1]), window.axes
    extra_taps = -row.kernel * channels % _BYTES_IN_A_DOT_PRODUCT
    longer = replace(
        row,
        size=row.size * channels,
        kernel=row.kernel * channels + extra_taps,
        stride=row.stride * channels,
        before=row.before * channels,
        after=row.after * channels + extra_taps,
        unused=row.unused * channels,
    )
    window = copy.copy(window)
    window.axes = [*outer, longer]
    return _merged(x), _with_more_taps(_merged(weight), extra_taps), window


def _merged(x: TensorView) -> TensorView:
    count, channels, *sizes, width = x.shape
    return reshape(transpose(x, (0, *range(2, x.rank), 1)), (count, 1, *sizes, width * channels))


def _with_more_taps(weight: TensorView, count: int) -> TensorView:
    filters = weight.quantized
    assert filters
    assert filters.codes.array is not None
    codes = np.pad(filters.codes.array, [*[(0, 0)] * (weight.rank - 1), (0, count)])
    return dequantized(replace(filters, codes=constant(codes)), weight.dtype)
