"""Operators that move elements and compute nothing."""

import operator
from collections.abc import Sequence
from functools import reduce

from metasched.errors import WorkloadError
from metasched.ir.dtypes import Number
from metasched.ir.language.compute import compute
from metasched.ir.language.elementwise import where
from metasched.ir.language.expr import Expr
from metasched.ir.tensor import Tensor
from metasched.ops.checks import chosen_axes, per_axis, require_tensors


def transpose(x: Tensor, axes: Sequence[int] | None = None, *, name: str = "transpose") -> Tensor:
    """Axis `n` of the result is axis `axes[n]` of `x`. By default the axes are reversed."""
    order = chosen_axes(name, x, axes)[:: -1 if axes is None else 1]
    if len(order) != x.ndim:
        raise WorkloadError(f"{name}: {axes!r} must list all {x.ndim} axes of {x.name!r}")
    shape = [x.shape[axis] for axis in order]
    return compute(shape, lambda *i: x[[i[order.index(axis)] for axis in range(x.ndim)]], name)


def pad(
    x: Tensor, widths: Sequence[int | Sequence[int]], value: Number = 0, *, name: str = "pad"
) -> Tensor:
    """`x` inside a border of `value`. Each axis takes a width or a pair `(before, after)`."""
    require_tensors(name, x)
    if not isinstance(widths, Sequence) or len(widths) != x.ndim:
        raise WorkloadError(f"{name}: give a width or a pair for each of {x.ndim} axes")
    pairs = [per_axis(name, "padding", width, 2, least=0) for width in widths]

    def element(*indices: Expr) -> Expr:
        sources, inside = [], []
        for i, size, (before, after) in zip(indices, x.shape, pairs, strict=True):
            sources.append(i - before if before else i)
            inside += [i >= before] * (before > 0) + [i < size + before] * (after > 0)
        if not inside:
            return x[sources]
        return where(reduce(operator.and_, inside), x[sources], x.dtype.convert(value))

    shape = [size + sum(p) if any(p) else size for size, p in zip(x.shape, pairs, strict=True)]
    return compute(shape, element, name)
