"""Operators that move elements and compute nothing."""

from collections.abc import Sequence

from metasched.errors import WorkloadError
from metasched.ir.dtypes import Number
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Tensor
from metasched.ops.checks import chosen_axes, per_axis, require_tensors
from metasched.ops.formulas.padding import padded_stage
from metasched.ops.formulas.readers import permuted


def transpose(x: Tensor, axes: Sequence[int] | None = None, *, name: str = "transpose") -> Tensor:
    """Axis `n` of the result is axis `axes[n]` of `x`. By default the axes are reversed."""
    order = chosen_axes(name, x, axes)
    if axes is None:
        order.reverse()
    if len(order) != x.ndim:
        raise WorkloadError(f"{name}: {axes!r} must list all {x.ndim} axes of {x.name!r}")
    shape = [x.shape[axis] for axis in order]
    return compute(shape, lambda *i: permuted(x, order)[i], name)


def pad(
    x: Tensor, widths: Sequence[int | Sequence[int]], value: Number = 0, *, name: str = "pad"
) -> Tensor:
    """`x` inside a border of `value`. Each axis takes a width or a pair `(before, after)`."""
    require_tensors(name, x)
    if not isinstance(widths, Sequence) or len(widths) != x.ndim:
        raise WorkloadError(f"{name}: give a width or a pair for each of {x.ndim} axes")
    pairs = [per_axis(name, "padding", width, 2, least=0) for width in widths]
    return padded_stage(name, x, pairs, value)
