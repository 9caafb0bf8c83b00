"""Pooling over windows of an image."""

from metasched.ir.dtypes import DType, promote
from metasched.ir.expr import Expr
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Tensor
from metasched.ops.checks import of_rank
from metasched.ops.formulas.pooling import Pooling, least_value
from metasched.ops.formulas.precision import float_type
from metasched.ops.formulas.windows import Ints, Layout, Padding, Window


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
    batch, sizes, channels = order.split(x.shape)
    window = Window(name, sizes, kernel, kernel if stride is None else stride, padding, dilation)
    padded = order.padded(name, x, window.border, least_value(x.dtype))
    shape = order.join(batch, window.output, channels)
    return compute(shape, lambda *at: Pooling(order, window).maximum(padded, at), name)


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
    batch, sizes, channels = order.split(x.shape)
    window = Window(name, sizes, kernel, kernel if stride is None else stride, padding, dilation=1)
    padded = order.padded(name, x, window.border)
    shape = order.join(batch, window.output, channels)
    formula, wide = Pooling(order, window), promote(x.dtype, DType.FLOAT32)
    sums = compute(shape, lambda *at: formula.sum(padded, at, wide), f"{name}_sum")

    def element(*at: Expr) -> Expr:
        _, output, _ = order.split(at)
        return (sums[at] / formula.count(output, count_include_pad)).astype(float_type(x))

    return compute(shape, element, name)


max_pool1d, max_pool2d, max_pool3d = (of_rank(_max_pool, f"max_pool{n}d", n) for n in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (of_rank(_avg_pool, f"avg_pool{n}d", n) for n in (1, 2, 3))
