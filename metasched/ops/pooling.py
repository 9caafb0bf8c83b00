"""Pooling over windows of an image."""

import math
from collections.abc import Callable, Sequence

from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.elementwise import maximum, minimum
from metasched.ir.language.expr import Expr
from metasched.ir.tensor import Size, Tensor
from metasched.ops.precision import as_float, float_type
from metasched.ops.reductions import element_count
from metasched.ops.windows import Ints, Layout, Padding, Window, of_rank


def _reduce_windows(
    name: str,
    padded: Tensor,
    order: Layout,
    window: Window,
    reduce: Callable[[Expr, list[Expr]], Expr],
) -> Tensor:
    batch, _, channels = order.split(padded.shape)
    taps = window.taps()

    def element(*indices: Expr) -> Expr:
        n, output, c = order.split(indices)
        return reduce(padded[order.join(n, window.positions(output, taps), c)], taps)

    return compute(order.join(batch, window.output, channels), element, name)


def _max_pool(
    x: Tensor,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_last",
    name: str = "max_pool",
) -> Tensor:
    """The greatest element of each window. `stride` defaults to `kernel`; padding never wins."""
    order = Layout.named(layout, x.ndim - 2)
    step = kernel if stride is None else stride
    window = Window(name, order.split(x.shape)[1], kernel, step, padding, dilation)
    least = -math.inf if x.dtype.is_float else x.dtype.limits[0]
    padded = order.padded(name, x, window.padding, least)
    return _reduce_windows(name, padded, order, window, reductions.max)


def _avg_pool(
    x: Tensor,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    count_include_pad: bool = True,
    layout: str = "channels_last",
    name: str = "avg_pool",
) -> Tensor:
    """The mean of each window. `stride` defaults to `kernel`; padding counts as zeros, or not."""
    order = Layout.named(layout, x.ndim - 2)
    sizes = order.split(x.shape)[1]
    window = Window(name, sizes, kernel, kernel if stride is None else stride, padding, dilation=1)
    padded = order.padded(name, x, window.padding)
    sums = _reduce_windows(
        f"{name}_sum", padded, order, window, lambda v, taps: reductions.sum(as_float(v), taps)
    )

    def count(start: Expr, size: Size, span: int, border: Sequence[int]) -> Size:
        if count_include_pad or not any(border):
            return span
        return maximum(minimum(start + span, size + border[0]) - maximum(start, border[0]), 0)

    def element(*indices: Expr) -> Expr:
        starts = window.positions(order.split(indices)[1], [0] * len(sizes))
        counts = map(count, starts, sizes, window.kernel, window.padding)
        return (sums[indices] / element_count(counts)).astype(float_type(x))

    return compute(sums.shape, element, name)


max_pool1d, max_pool2d, max_pool3d = (of_rank(_max_pool, f"max_pool{n}d", n) for n in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (of_rank(_avg_pool, f"avg_pool{n}d", n) for n in (1, 2, 3))
