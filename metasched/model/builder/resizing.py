"""Resizing, one axis at a time. Which inputs an output mixes, and how, is in tables.

They are tensors, so they are computed at import if the axis is fixed, and otherwise in each run.
"""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise as ew
from metasched.ir.language import reductions
from metasched.ir.open_sizes import Size
from metasched.model.builder.operations import cast, copy, operation, pointwise, reduction
from metasched.model.builder.sizes import positions, size_tensor
from metasched.model.builder.views import along
from metasched.model.graph.assumptions import maximum
from metasched.model.graph.buffers import Kind, TensorView, constant
from metasched.ops.formulas.readers import Point, Reader


class Stretch(NamedTuple):
    """An axis's size before and after. With no `factor`, the scale is the ratio of the two."""

    old: Size
    new: Size
    factor: float | None

    @property
    def scale(self) -> TensorView:
        if self.factor is not None:
            return constant(self.factor, DType.FLOAT64)
        sizes = stored_size(self.new), stored_size(self.old)
        return pointwise(lambda a, b: a.astype(DType.FLOAT64) / b, *sizes, dtype=DType.FLOAT64)


class Taps(NamedTuple):
    """One row for each output along an axis: the inputs that it mixes, and their weights."""

    sources: TensorView
    weights: TensorView


class Repeats(NamedTuple):
    """Each input along an axis serves so many outputs in a row, of which there are `size`."""

    times: int
    size: Size


@dataclass(frozen=True, slots=True)
class Interpolation:
    """Linear, or cubic if it has that kernel's coefficient.

    A tap beyond the axis reads the nearest element, or with `excludes_outside` has no weight.
    """

    cubic_coefficient: float | None = None
    antialias: bool = False
    excludes_outside: bool = False

    def taps(self, places: TensorView, axis: Stretch) -> Taps:
        """`places` says where each output lies on the input's axis."""

        def source(place: Expr, tap: Expr, reach: Expr) -> Expr:
            return ew.floor(place) + (tap + 1 - reach)

        def weight(place: Expr, tap: Expr, reach: Expr, size: Expr, scale: Expr) -> Expr:
            at = source(place, tap, reach)
            value = self._kernel(abs(at - place) * (ew.minimum(scale, 1) if self.antialias else 1))
            return ew.where((at >= 0) & (at < size), value, 0) if self.excludes_outside else value

        reach, size = self._reach(axis), size_tensor(axis.old)
        grid = along(places, 0, 2), positions(2 * reach), size_tensor(reach)
        weights = pointwise(weight, *grid, size, axis.scale)
        totals = reduction(reductions.sum, weights, [1])
        shares = pointwise(lambda w, total: w / ew.where(total == 0, 1, total), weights, totals)
        return Taps(within(pointwise(source, *grid), axis.old), shares)

    def _reach(self, axis: Stretch) -> Size:
        """How many inputs it mixes on each side of an output."""
        radius = 1 if self.cubic_coefficient is None else 2
        if not self.antialias:
            return radius
        if axis.factor is not None:
            return math.ceil(radius / min(axis.factor, 1))
        return maximum(radius, (radius * axis.old + axis.new - 1) // maximum(axis.new, 1))

    def _kernel(self, distance: Expr) -> Expr:
        d, a = distance, self.cubic_coefficient
        if a is None:
            return ew.where(d < 1, 1 - d, 0)
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = a * (((d - 5) * d + 8) * d - 4)
        return ew.where(d <= 1, near, ew.where(d < 2, far, 0))


def stored_size(size: Size) -> TensorView:
    """Whatever follows from it is stored too, and not computed anew for each channel."""
    return size_tensor(size) if isinstance(size, int) else copy(size_tensor(size))


def within(places: TensorView, size: Size) -> TensorView:
    """Whole numbers, as the nearest indices on an axis of that size."""
    indices = pointwise(
        lambda at, n: ew.maximum(ew.minimum(at, n - 1), 0),
        places,
        size_tensor(size),
        dtype=DType.INT32,
    )
    return replace(indices, values=(0, size))


def nearest(x: TensorView, sources: Mapping[int, TensorView | Repeats]) -> TensorView:
    """`sources` gives each output's input, by axis. An axis that repeats evenly needs no table."""
    if not sources:
        return x
    chosen = {axis: _simplest(each, x.shape[axis]) for axis, each in sources.items()}
    repeats = {axis: each.times for axis, each in chosen.items() if isinstance(each, Repeats)}
    tables = {axis: each for axis, each in chosen.items() if isinstance(each, TensorView)}

    def element(at: Point, source: Reader, *readers: Reader) -> Expr:
        point = [i // repeats.get(axis, 1) for axis, i in enumerate(at)]
        for axis, table in zip(tables, readers, strict=True):
            point[axis] = ew.clip(table[[at[axis]]], 0, x.shape[axis] - 1)
        return source[point]

    shape = [chosen[axis].size if axis in chosen else size for axis, size in enumerate(x.shape)]
    return operation(Kind.MOVE, [x, *tables.values()], element, shape, order=x.order)


def _simplest(sources: TensorView | Repeats, size: Size) -> TensorView | Repeats:
    if isinstance(sources, Repeats) or sources.array is None:
        return sources
    listed = sources.array
    times = max(len(listed) // int(size), 1)
    is_even = np.array_equal(listed, np.arange(len(listed)) // times)
    return Repeats(times, len(listed)) if is_even else sources


def interpolate(x: TensorView, taps: Mapping[int, Taps]) -> TensorView:
    """`taps` are by axis. Integers are mixed as floats, and rounded to the nearest at the end."""
    result = x
    for axis, of_axis in taps.items():
        result = _mixed(result, axis, of_axis)
    if not x.dtype.is_float:
        result = pointwise(ew.round, result)
    return cast(result, x.dtype)


def _float_holding(dtype: DType) -> DType:
    if dtype.is_float:
        return dtype.computed_as
    return DType.FLOAT32 if dtype.itemsize <= 2 else DType.FLOAT64


def _mixed(x: TensorView, axis: int, taps: Taps) -> TensorView:
    outputs, count = taps.sources.shape
    size, dtype = x.shape[axis], _float_holding(x.dtype)

    def element(at: Point, source: Reader, table: Reader, weights: Reader) -> Expr:
        before, i, after = at[:axis], at[axis], at[axis + 1 :]

        def term(tap: Expr | int) -> Expr:
            chosen = ew.clip(table[[i, tap]], 0, size - 1)
            return source[[*before, chosen, *after]] * weights[[i, tap]]

        if isinstance(count, int):
            return reduce(operator.add, map(term, range(count)))
        tap = reductions.reduce_axis(count, "tap")
        return reductions.sum(term(tap), tap)

    operands = [x, taps.sources, cast(taps.weights, dtype)]
    shape = (*x.shape[:axis], outputs, *x.shape[axis + 1 :])
    kind = Kind.MOVE if isinstance(count, int) else Kind.WINDOW
    return operation(kind, operands, element, shape, dtype, x.order)
