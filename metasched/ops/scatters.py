"""Operators that write at indices from data. A bad index raises `BoundsError`."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from metasched.errors import WorkloadError, unknown_choice
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.elementwise import maximum, minimum
from metasched.ir.language.scatter import scatter as scatter_stage
from metasched.ir.tensor import Size, Tensor
from metasched.ops.checks import (
    chosen_axes,
    require_rank,
    require_shape,
    require_tensors,
    whole_number,
)

_REDUCERS: dict[str | None, Callable[..., Expr] | None] = {
    None: None,
    "sum": reductions.sum,
    "prod": reductions.prod,
    "max": reductions.max,
    "min": reductions.min,
}
# float32 holds each whole number up to this one.
_MOST_BINS_IN_FLOAT32 = 1 << 24
# Neither a distance within such a range nor the bins per unit then overflow in float32.
_WIDEST_RANGE_IN_FLOAT32 = 1e30


def bincount(
    x: Tensor, bins: Size, weights: Tensor | None = None, *, name: str = "bincount"
) -> Tensor:
    """How often each integer below `bins` occurs in `x`, as int32, or the sum of its `weights`."""
    weight = _weight(name, x, weights)

    def update(*i: Expr) -> tuple[Expr, Any]:
        return x[i], weight(i)

    return _one(scatter_stage((bins,), x.shape, update, reductions.sum, name=name))


def histogram(
    x: Tensor,
    bins: Size,
    range: Sequence[float],
    weights: Tensor | None = None,
    *,
    name: str = "histogram",
) -> Tensor:
    """Like `bincount`, for equal bins from `range[0]` to `range[1]`. The last includes its end.

    Values outside the range, and NaNs, are left out. One within rounding of the border between two
    bins may fall into either.
    """
    weight = _weight(name, x, weights)
    ends = [end for end in range if isinstance(end, Real)] if isinstance(range, Sequence) else []
    if not (len(ends) == 2 == len(range) and 0 < range[1] - range[0] < math.inf):
        raise WorkloadError(f"{name}: range must be two finite numbers, rising, not {range!r}")
    if not isinstance(bins, Expr):
        bins = whole_number(name, "bins", bins, 1)
    low, high = map(float, range)
    is_few = isinstance(bins, int) and bins <= _MOST_BINS_IN_FLOAT32
    is_narrow = x.dtype.computed_as is DType.FLOAT32 or x.dtype.itemsize < 4
    is_moderate = 1 / _WIDEST_RANGE_IN_FLOAT32 < high - low < _WIDEST_RANGE_IN_FLOAT32
    dtype = DType.FLOAT32 if is_few and is_narrow and is_moderate else DType.FLOAT64

    def update(*i: Expr) -> tuple[Expr, Any]:
        count = bins.astype(dtype) if isinstance(bins, Expr) else bins
        position = (x[i].astype(dtype) - low) * (count / (high - low))
        return minimum(maximum(position.astype("int64"), 0), bins - 1), weight(i)

    def is_inside(*i: Expr) -> Expr:
        return (x[i].astype(dtype) >= low) & (x[i].astype(dtype) <= high)

    return _one(scatter_stage((bins,), x.shape, update, reductions.sum, where=is_inside, name=name))


def segment_sum(x: Tensor, ids: Tensor, segments: Size, *, name: str = "segment_sum") -> Tensor:
    """The sum of the `x[i]` with each value of `ids[i]`. `ids` has the first axes of `x`."""
    require_tensors(name, ids)
    require_rank(name, x, ids.ndim, or_more=True)
    require_shape(name, ids, x.shape[: ids.ndim])

    def update(*i: Expr) -> tuple[tuple[Expr, ...], Expr]:
        return (ids[i[: ids.ndim]], *i[ids.ndim :]), x[i]

    shape = (segments, *x.shape[ids.ndim :])
    return _one(scatter_stage(shape, x.shape, update, reductions.sum, name=name))


def scatter(
    target: Tensor,
    index: Tensor,
    updates: Tensor,
    axis: int = 0,
    reduce: str | None = None,
    *,
    name: str = "scatter",
) -> Tensor:
    """`target`, with each update at its own place but along `axis`, where `index` names it.

    `index` has the shape of `updates`, or one number for each of their slices along that axis.
    `reduce` is "sum", "prod", "max" or "min". With None, the last update of an element wins.
    """
    require_tensors(name, index)
    (along,) = chosen_axes(name, target, [axis])
    require_rank(name, updates, target.ndim)
    by_slices = index.ndim == 1
    require_shape(name, index, [updates.shape[along]] if by_slices else updates.shape)
    if not isinstance(reduce, str | None) or reduce not in _REDUCERS:
        problem = unknown_choice("reduce", str(reduce), filter(None, _REDUCERS))
        raise WorkloadError(f"{name}: {problem}")

    def update(*i: Expr) -> tuple[tuple[Expr, ...], Expr]:
        return (*i[:along], index[i[along] if by_slices else i], *i[along + 1 :]), updates[i]

    return _one(scatter_stage(target, updates.shape, update, _REDUCERS[reduce], name=name))


def scatter_add(
    target: Tensor, index: Tensor, updates: Tensor, axis: int = 0, *, name: str = "scatter_add"
) -> Tensor:
    """`scatter` with `reduce="sum"`."""
    return scatter(target, index, updates, axis, "sum", name=name)


def _weight(name: str, x: Tensor, weights: Tensor | None) -> Callable[[Any], Any]:
    require_tensors(name, x)
    if weights is None:
        return lambda _: True
    require_shape(name, weights, x.shape)
    return weights.__getitem__


def _one(result: Any) -> Tensor:
    assert isinstance(result, Tensor)
    return result
