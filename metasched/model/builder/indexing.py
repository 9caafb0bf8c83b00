"""Operators that take their indices from a tensor. A negative index counts from the end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise as ew
from metasched.ir.open_sizes import Size, is_open, typical_of
from metasched.model.builder.axes import axis_of
from metasched.model.builder.fitting import fits
from metasched.model.builder.operations import broadcast, operation, pointwise
from metasched.model.builder.sizes import positions, size_tensor, sizes_in
from metasched.model.builder.views import along, reshape, sliced
from metasched.model.graph.assumptions import broadcast_shapes, minimum, require_at_least
from metasched.model.graph.buffers import Kind, Order, Shape, TensorView, constant, fixed
from metasched.model.graph.formulas import last_element
from metasched.model.graph.size_arithmetic import size_behind
from metasched.ops.formulas.readers import Point, Reader
from metasched.runtime.arrays import Array


def gather(x: TensorView, indices: TensorView, axis: int) -> TensorView:
    """As NumPy's `take`. Constant indices that rise evenly make a view."""
    axis = axis_of(axis, x.rank)
    size = x.shape[axis]
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.size == 1 and (only := _only_index(indices, size)) is not None:
        return reshape(sliced(x, {axis: slice(only, only + 1)}), shape)
    if indices.array is not None and indices.size and not is_open(size):
        flat = checked(indices.array, int(size)).reshape(-1)
        if part := _as_slice(flat):
            return reshape(sliced(x, {axis: part}), shape)
        if x.array is not None:
            return constant(x.array.take(flat, axis).reshape(shape))
    stop = axis + indices.rank
    _require_room_for_last(indices, size)

    def element(at: Point, source: Reader, chosen: Reader) -> Expr:
        return source[[*at[:axis], from_the_start(chosen[at[axis:stop]], size), *at[stop:]]]

    order = x.order if indices.rank == 1 else None
    return operation(Kind.MOVE, [x, holding_indices(indices, size)], element, shape, order=order)


def _only_index(indices: TensorView, size: Size) -> Size | None:
    """Counted from the start, if it is known and either it or the axis is open."""
    known = sizes_in(indices) if indices.array is None else [int(indices.array.item())]
    if not known or not is_open(known[0], size):
        return None
    index = known[0] + size if typical_of(known[0]) < 0 else known[0]
    reason = f"an axis of {size} to have an element {known[0]}"
    require_at_least(index, 0, reason)
    require_at_least(size, index + 1, reason)
    return index


def _require_room_for_last(indices: TensorView, size: Size) -> None:
    """Positions mostly rise, so this tells which sizes can be tuned at. Layers check the others."""
    written = last_element(indices) if indices.buffer.is_formula and indices.size else None
    if written and (last := size_behind(written, may_assume=False)) is not None:
        require_at_least(size, last + 1, f"an axis of {size} to have an element {last}")


def rows_at(table: TensorView, indices: TensorView) -> TensorView:
    """As `gather` along the first axis, but here a negative index is out of bounds."""
    if not indices.dtype.is_integer:
        raise ModelError(f"its indices must be integers, not {indices.dtype}")

    def element(at: Point, source: Reader, chosen: Reader) -> Expr:
        return source[[chosen[at[: indices.rank]], *at[indices.rank :]]]

    operands = [table, holding_indices(indices, table.shape[0])]
    return operation(Kind.MOVE, operands, element, (*indices.shape, *table.shape[1:]))


@dataclass(frozen=True, slots=True)
class Picking:
    """NumPy's indexing by arrays, in which None takes a whole axis.

    The `indices` share the axes `shared` of the result's `shape`. Unless it `wraps`, a negative
    index is out of bounds.
    """

    indices: dict[int, TensorView]
    sizes: Shape
    shape: Shape
    shared: range
    wraps: bool

    @classmethod
    def of(
        cls, x: TensorView, listed: Sequence[TensorView | None], *, wraps: bool = True
    ) -> "Picking":
        given = {axis: each for axis, each in enumerate(listed) if each}
        common = broadcast_shapes(*(each.shape for each in given.values()))
        are_neighbours = max(given) - min(given) < len(given)
        first = min(given) if are_neighbours else 0
        whole = [size for axis, size in enumerate(x.shape) if axis not in given]
        indices = {
            axis: holding_indices(broadcast(each, common), x.shape[axis])
            for axis, each in given.items()
        }
        shape = (*whole[:first], *common, *whole[first:])
        return cls(indices, x.shape, shape, range(first, first + len(common)), wraps)

    def place(self, at: Point, *readers: Reader) -> Point:
        """In the indexed tensor, from a reader for each of the `indices`."""
        row = at[self.shared.start : self.shared.stop]
        whole = iter([*at[: self.shared.start], *at[self.shared.stop :]])
        chosen = {axis: reader[row] for axis, reader in zip(self.indices, readers, strict=True)}
        if self.wraps:
            chosen = {axis: from_the_start(x, self.sizes[axis]) for axis, x in chosen.items()}
        return [chosen[axis] if axis in chosen else next(whole) for axis in range(len(self.sizes))]


def picked(x: TensorView, picking: Picking) -> TensorView:
    def element(at: Point, source: Reader, *indices: Reader) -> Expr:
        return source[picking.place(at, *indices)]

    keeps_axes = list(picking.indices) == list(picking.shared)
    order: Order | None = x.order if keeps_axes else None
    return operation(Kind.MOVE, [x, *picking.indices.values()], element, picking.shape, order=order)


def gather_elements(x: TensorView, indices: TensorView, axis: int) -> TensorView:
    """As NumPy's `take_along_axis`."""
    if x.rank != indices.rank:
        raise ModelError(f"indices of {indices.shape} do not suit the shape {x.shape}")
    axis = axis_of(axis, x.rank)
    size = x.shape[axis]
    for other, (own, taken) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis:
            require_at_least(own, taken, f"indices of {indices.shape} to suit the shape {x.shape}")

    def element(at: Point, source: Reader, chosen: Reader) -> Expr:
        return source[[*at[:axis], from_the_start(chosen[at], size), *at[axis + 1 :]]]

    return operation(Kind.MOVE, [x, holding_indices(indices, size)], element, indices.shape)


def gather_points(x: TensorView, indices: TensorView, batch: int) -> TensorView:
    """The last axis of `indices` holds points in `x`. The two share `batch` leading axes."""
    outer, depth = indices.shape[:-1], int(indices.shape[-1])
    if not (0 < depth <= x.rank - batch and fits(outer[:batch], x.shape[:batch])):
        raise ModelError(f"indices of {indices.shape} do not suit the shape {x.shape}")
    sizes = x.shape[batch : batch + depth]
    for n, size in enumerate(sizes):
        _require_room_for_last(sliced(indices, {len(outer): slice(n, n + 1)}), size)

    def element(at: Point, source: Reader, chosen: Reader) -> Expr:
        row, inner = at[: len(outer)], at[len(outer) :]
        point = [from_the_start(chosen[[*row, n]], size) for n, size in enumerate(sizes)]
        return source[[*at[:batch], *point, *inner]]

    shape = (*outer, *x.shape[batch + depth :])
    shortest = holding_indices(indices, reduce(minimum, sizes))
    return operation(Kind.MOVE, [x, shortest], element, shape)


def with_known_points(x: TensorView, indices: Array, updates: TensorView) -> TensorView:
    """`x` with updates at constant points. A table says which update, if any, each place takes."""
    depth = indices.shape[-1]
    count = math.prod(indices.shape[:-1])
    if not count:
        return x
    table = np.full(fixed(x.shape[:depth]), -1, np.int64)
    table[tuple(indices.reshape(count, depth).T)] = np.arange(count)

    def element(at: Point, source: Reader, rows: Reader, chosen: Reader) -> Expr:
        number = chosen[at[:depth]]
        update = rows[[ew.clip(number, 0, count - 1), *at[depth:]]]
        return ew.where(number >= 0, update, source[at])

    rows = reshape(updates, (count, *x.shape[depth:]))
    operands = [x, rows, replace(constant(table), values=(-1, count))]
    return operation(Kind.MOVE, operands, element, x.shape, order=x.order)


def one_hot(
    indices: TensorView, depth: Size, axis: int, off: TensorView, on: TensorView
) -> TensorView:
    """A new axis of size `depth`, which is `on` at the index and `off` elsewhere."""
    axis = axis_of(axis, indices.rank + 1)

    def value(off: Expr, on: Expr, index: Expr, position: Expr, count: Expr) -> Expr:
        whole = index.astype(DType.INT64)
        return ew.where((whole == position) | (whole + count == position), on, off)

    spaced = reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    places = along(positions(depth), axis, spaced.rank)
    return pointwise(value, off, on, spaced, places, size_tensor(depth))


def holding_indices(indices: TensorView, size: Size) -> TensorView:
    """So that tuning draws valid ones."""
    if is_open(size):
        return replace(indices, values=(0, size))
    stop = min(int(size), indices.dtype.limits[1])
    return replace(indices, values=(0, max(stop, 1)))


def from_the_start(index: Expr, size: Size) -> Expr:
    index = index.astype(DType.INT64)
    return ew.where(index < 0, index + size, index)


def checked(indices: Array, size: int) -> Array:
    """Counted from the start."""
    wide = indices.astype(np.int64)
    if not -size <= wide.min() <= wide.max() < size:
        raise ModelError(f"an index leaves an axis of {size}")
    return np.where(wide < 0, wide + size, wide)


def _as_slice(indices: Array) -> slice | None:
    first, last = int(indices[0]), int(indices[-1])
    step = int(indices[1]) - first if indices.size > 1 else 1
    rises_evenly = step > 0 and (np.diff(indices) == step).all()
    return slice(first, last + 1, step) if rises_evenly else None
