"""Operators that give a tensor with updates at some of its places.

A `reduction` is a name in `REDUCTIONS`. With "none", the last update of a place wins. A negative
index counts from the end.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.scatter import scatter
from metasched.ir.open_sizes import Size, is_open
from metasched.model.builder import indexing
from metasched.model.builder.axes import axis_of
from metasched.model.builder.fitting import fits
from metasched.model.builder.indexing import checked, from_the_start, holding_indices
from metasched.model.builder.operations import broadcast, cast, pointwise, staged
from metasched.model.builder.views import reshape, sliced
from metasched.model.graph.assumptions import proves, require_at_least
from metasched.model.graph.buffers import Kind, TensorView, constant
from metasched.ops.formulas.readers import Point, Reader

_REDUCERS = {
    "none": None,
    "add": reductions.sum,
    "mul": reductions.prod,
    "max": reductions.max,
    "min": reductions.min,
}
_OF_FLAGS = {"add": "max", "mul": "min"}
REDUCTIONS = (*_REDUCERS, "mean")


@dataclass(frozen=True, slots=True)
class _Places:
    """`find(at, *readers)` gives the place of one update, from a reader for each of `indices`."""

    indices: Sequence[TensorView]
    find: Callable[..., Point]


def scatter_elements(
    x: TensorView,
    indices: TensorView,
    updates: TensorView,
    axis: int,
    reduction: str,
    *,
    wraps: bool = True,
) -> TensorView:
    """As NumPy's `put_along_axis`, but on the other axes the updates may be shorter than `x`.

    Unless it `wraps`, a negative index is out of bounds.
    """
    axis = axis_of(axis, x.rank)
    misfit = _misfit(x, indices, updates)
    if x.rank != updates.rank or not fits(indices.shape, updates.shape):
        raise ModelError(misfit)
    for other in range(x.rank):
        if other != axis:
            _require_room(x, updates, other, misfit)
    size = x.shape[axis]

    def find(at: Point, chosen: Reader) -> Point:
        place = from_the_start(chosen[at], size) if wraps else chosen[at]
        return [*at[:axis], place, *at[axis + 1 :]]

    return _scattered(x, updates, _Places([_into(indices, size)], find), reduction)


def scatter_points(
    x: TensorView, indices: TensorView, updates: TensorView, reduction: str
) -> TensorView:
    """The last axis of `indices` holds points in the leading axes of `x`."""
    outer, depth = indices.shape[:-1], int(indices.shape[-1])
    if depth > x.rank or not fits(updates.shape, (*outer, *x.shape[depth:])):
        raise ModelError(_misfit(x, indices, updates))
    sizes, rows = x.shape[:depth], len(outer)
    if indices.array is not None and depth and reduction == "none" and not is_open(*sizes):
        return indexing.with_known_points(x, indices.array, updates)

    def find(at: Point, *coordinates: Reader) -> Point:
        pairs = zip(coordinates, sizes, strict=True)
        return [*(from_the_start(each[at[:rows]], size) for each, size in pairs), *at[rows:]]

    columns = [reshape(sliced(indices, {rows: slice(n, n + 1)}), outer) for n in range(depth)]
    return _scattered(x, updates, _Places(list(map(_into, columns, sizes)), find), reduction)


def scatter_picked(
    x: TensorView, picking: indexing.Picking, updates: TensorView, reduction: str
) -> TensorView:
    return _scattered(x, updates, _Places(list(picking.indices.values()), picking.place), reduction)


def written_into_cache(
    cache: TensorView, updates: TensorView, starts: TensorView | None, axis: int, *, wraps: bool
) -> TensorView:
    """Each item of the batch gets a run of updates along the axis, from its own start or from 0."""
    axis = axis_of(axis, cache.rank)
    if not axis:
        raise ModelError("its axis must not be that of the batch")
    batch, size = cache.shape[0], cache.shape[axis]
    starts = starts or broadcast(constant(0, DType.INT64), (batch,))
    others = [(*x.shape[:axis], *x.shape[axis + 1 :]) for x in (cache, updates)]
    misfit = _misfit(cache, starts, updates)
    if not (fits(*others) and fits(starts.shape, (batch,))):
        raise ModelError(misfit)
    _require_room(cache, updates, axis, misfit)

    def find(at: Point, first: Reader) -> Point:
        position = first[[at[0]]] + at[axis]
        return [*at[:axis], position % size if wraps else position, *at[axis + 1 :]]

    last_start = size - 1 if wraps else size - updates.shape[axis]
    places = _Places([holding_indices(starts, last_start + 1)], find)
    return _scattered(cache, updates, places, "none")


def _scattered(x: TensorView, updates: TensorView, places: _Places, reduction: str) -> TensorView:
    if not updates.size:
        return x
    if reduction == "mean":
        return _mean(x, updates, places)
    reducer = _REDUCERS[_OF_FLAGS.get(reduction, reduction) if x.dtype is DType.BOOL else reduction]

    def build(
        dtypes: Mapping[int, DType], start: Reader, values: Reader, *indices: Reader
    ) -> list[Reader]:
        dtype = x.dtype.computed_as if reducer else dtypes[0]

        def update(*at: Expr) -> tuple[Point, Expr]:
            return places.find(at, *indices), values[at].astype(dtype)

        target = compute(x.shape, lambda *at: start[at].astype(dtype), "initial")
        return [scatter(target, updates.shape, update, reducer, name="scattered")]

    return staged(Kind.SWEEP, [x, updates, *places.indices], build, [(x.shape, x.dtype)])[0]


def _mean(x: TensorView, updates: TensorView, places: _Places) -> TensorView:
    """Of an element and its updates. The sum has 64 bits, and an integer's mean rounds down."""
    if x.dtype is DType.BOOL:
        raise ModelError("it cannot take the mean of bools")
    integers = x.dtype if x.dtype.itemsize == 8 else DType.INT64
    wide = DType.FLOAT64 if x.dtype.is_float else integers
    totals = _scattered(cast(x, wide), cast(updates, wide), places, "add")
    ones = [broadcast(constant(1, wide), each.shape) for each in (x, updates)]
    counts = _scattered(ones[0], ones[1], places, "add")
    return pointwise(lambda v, n: v / n if wide.is_float else v // n, totals, counts, dtype=x.dtype)


def _into(indices: TensorView, size: Size) -> TensorView:
    if indices.array is not None and indices.size and isinstance(size, int):
        checked(indices.array, size)
    return holding_indices(indices, size)


def _require_room(x: TensorView, updates: TensorView, axis: int, misfit: str) -> None:
    size, written = x.shape[axis], updates.shape[axis]
    if proves(written - size - 1):
        raise ModelError(misfit)
    require_at_least(size, written, f"room for {written} updates along an axis of {size}")


def _misfit(x: TensorView, indices: TensorView, updates: TensorView) -> str:
    given = f"indices of {indices.shape} and updates of {updates.shape}"
    return f"{given} do not suit the shape {x.shape}"
