"""Resizing, one axis at a time. Which inputs an output mixes, and how, is worked out in advance."""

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
from metasched.model.builder.operations import cast, operation, pointwise
from metasched.model.graph.buffers import Kind, TensorView, constant
from metasched.ops.formulas.readers import Point, Reader
from metasched.runtime.arrays import Array


class Taps(NamedTuple):
    """One row for each output along an axis: the inputs that it mixes, and their weights."""

    sources: Array
    weights: Array


@dataclass(frozen=True, slots=True)
class Interpolation:
    """Linear, or cubic if it has that kernel's coefficient.

    A tap beyond the axis reads the nearest element, or with `excludes_outside` has no weight.
    """

    cubic_coefficient: float | None = None
    antialias: bool = False
    excludes_outside: bool = False

    def taps(self, places: Array, size: int, scale: float) -> Taps:
        """`places` says where each output lies on the input's axis, whose size is `size`."""
        narrowing = min(scale, 1) if self.antialias else 1
        radius = 1 if self.cubic_coefficient is None else 2
        reach = math.ceil(radius / narrowing)
        sources = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
        weights = self._kernel(np.abs(sources - places[:, None]) * narrowing)
        inside = np.clip(sources, 0, size - 1)
        if self.excludes_outside:
            weights *= inside == sources
        totals = weights.sum(1, keepdims=True)
        return Taps(inside, weights / np.where(totals, totals, 1))

    def _kernel(self, distance: Array) -> Array:
        d, a = distance, self.cubic_coefficient
        if a is None:
            return np.where(d < 1, 1 - d, 0)
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = a * (((d - 5) * d + 8) * d - 4)
        return np.where(d <= 1, near, np.where(d < 2, far, 0))


def nearest(x: TensorView, sources: Mapping[int, Array]) -> TensorView:
    """`sources` gives each output's input, by axis. An axis that repeats evenly needs no table."""
    if not sources:
        return x
    repeats = {axis: max(len(listed) // x.shape[axis], 1) for axis, listed in sources.items()}
    uneven = [
        axis
        for axis, listed in sources.items()
        if not np.array_equal(listed, np.arange(len(listed)) // repeats[axis])
    ]

    def element(at: Point, source: Reader, *tables: Reader) -> Expr:
        point = [i // repeats.get(axis, 1) for axis, i in enumerate(at)]
        for axis, table in zip(uneven, tables, strict=True):
            point[axis] = ew.clip(table[[at[axis]]], 0, x.shape[axis] - 1)
        return source[point]

    tables = [_table(sources[axis], x.shape[axis]) for axis in uneven]
    shape = [len(sources[axis]) if axis in sources else size for axis, size in enumerate(x.shape)]
    return operation(Kind.MOVE, [x, *tables], element, shape, order=x.order)


def interpolate(x: TensorView, taps: Mapping[int, Taps]) -> TensorView:
    """`taps` are by axis. Integers are mixed as floats, and rounded to the nearest at the end."""
    result = x
    for axis, of_axis in taps.items():
        result = _mixed(result, axis, of_axis)
    if not x.dtype.is_float:
        result = pointwise(ew.round, result)
    return cast(result, x.dtype)


def _table(sources: Array, size: int) -> TensorView:
    return replace(constant(sources, DType.INT32), values=(0, size))


def _float_holding(dtype: DType) -> DType:
    if dtype.is_float:
        return dtype.computed_as
    return DType.FLOAT32 if dtype.itemsize <= 2 else DType.FLOAT64


def _mixed(x: TensorView, axis: int, taps: Taps) -> TensorView:
    outputs, count = taps.sources.shape
    size, dtype = x.shape[axis], _float_holding(x.dtype)

    def element(at: Point, source: Reader, table: Reader, weights: Reader) -> Expr:
        before, i, after = at[:axis], at[axis], at[axis + 1 :]
        terms = [
            source[[*before, ew.clip(table[[i, tap]], 0, size - 1), *after]] * weights[[i, tap]]
            for tap in range(count)
        ]
        return reduce(operator.add, terms)

    operands = [x, _table(taps.sources, size), constant(taps.weights, dtype)]
    shape = (*x.shape[:axis], outputs, *x.shape[axis + 1 :])
    return operation(Kind.MOVE, operands, element, shape, dtype, x.order)
