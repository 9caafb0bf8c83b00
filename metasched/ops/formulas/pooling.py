"""The maximum and the mean of each window of an image."""

import math
from dataclasses import dataclass

from metasched.ir.dtypes import DType, Number
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.elementwise import maximum, minimum
from metasched.ir.tensor import Size
from metasched.ops.formulas.padding import all_of, is_within
from metasched.ops.formulas.readers import Point, Reader
from metasched.ops.formulas.reductions import element_count
from metasched.ops.formulas.windows import Layout, Window, WindowAxis


def least_value(dtype: DType) -> Number:
    """As a border, it never changes a maximum."""
    return -math.inf if dtype.is_float else dtype.limits[0]


@dataclass(frozen=True, slots=True)
class Pooling:
    """`padded` is always the image inside the window's border, and `at` a point of the result."""

    layout: Layout
    window: Window

    def maximum(self, padded: Reader, at: Point) -> Expr:
        taps = self.window.taps()
        return reductions.max(self._read(padded, at, taps), taps)

    def place_of_maximum(self, padded: Reader, at: Point) -> list[Expr]:
        """The spatial indices of a window's first maximum, in the image without its border."""
        axes, taps = self.window.axes, self.window.taps()
        inside = all_of(map(is_within, self._place(at, taps), [axis.size for axis in axes]))
        flat_tap, _ = reductions.argmax(self._read(padded, at, taps), taps, inside)
        kernel = [axis.kernel for axis in axes]
        best = [flat_tap // math.prod(kernel[n + 1 :]) % size for n, size in enumerate(kernel)]
        return self._place(at, best)

    def sum(self, padded: Reader, at: Point, dtype: DType) -> Expr:
        taps = self.window.taps()
        return reductions.sum(self._read(padded, at, taps).astype(dtype), taps)

    def count(self, output: Point, counts_padding: bool) -> Size:
        """What a mean divides by, at these spatial indices. An overhang never counts."""
        pairs = zip(self.window.axes, output, strict=True)
        return element_count(_counted_taps(axis, index, counts_padding) for axis, index in pairs)

    def _read(self, padded: Reader, at: Point, taps: Point) -> Expr:
        batch, output, channel = self.layout.split(at)
        return padded[self.layout.join(batch, self.window.positions(output, taps), channel)]

    def _place(self, at: Point, taps: Point) -> list[Expr]:
        _, output, _ = self.layout.split(at)
        pairs = zip(self.window.positions(output, taps), self.window.axes, strict=True)
        return [position - axis.before for position, axis in pairs]


def _counted_taps(axis: WindowAxis, output: Expr, counts_padding: bool) -> Size:
    if not (axis.overhang if counts_padding else any(axis.border)):
        return axis.kernel
    image_end = axis.size + axis.before
    low, high = (0, image_end + axis.after) if counts_padding else (axis.before, image_end)
    start = axis.position(output, 0)
    first, stop = maximum(start, low), minimum(start + axis.span, high)
    if axis.dilation == 1:
        return maximum(stop - first, 0)
    first_tap = first + (start - first) % axis.dilation
    return maximum((stop - 1 - first_tap) // axis.dilation + 1, 0)
