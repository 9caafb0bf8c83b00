"""Masks that compare a row's index with a column's, so that schedules can skip what they hide."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from metasched.ir.expr import Expr
from metasched.ir.open_sizes import Size
from metasched.model.builder.operations import operation
from metasched.model.graph.buffers import Kind, TensorView
from metasched.ops.formulas.readers import Point, Reader
from metasched.runtime.arrays import Array


@dataclass(frozen=True, slots=True)
class Band:
    """The diagonals `first <= column - row <= last` of a matrix. At most one end is None."""

    first: Size | None
    last: Size | None

    @classmethod
    def of(cls, flags: Array) -> Band | None:
        """That in which each of these matrices is true, and nowhere else."""
        rows, columns = flags.shape[-2:]
        matrix = flags[(0,) * (flags.ndim - 2)]
        # Each diagonal starts in the first column or the first row.
        starts = np.concatenate([matrix[:0:-1, 0], matrix[0]])
        inside = np.flatnonzero(starts) - (rows - 1)
        if not 0 < inside.size < starts.size or np.ptp(inside) >= inside.size:
            return None
        if (matrix[1:, 1:] != matrix[:-1, :-1]).any() or (flags != matrix).any():
            return None
        first, last = int(inside[0]), int(inside[-1])
        return cls(first if first > 1 - rows else None, last if last < columns - 1 else None)

    def holds(self, row: Expr, column: Expr) -> Expr:
        ends = [(operator.ge, self.first), (operator.le, self.last)]
        tests: list[Expr] = [test(column, row + end) for test, end in ends if end is not None]
        return reduce(operator.and_, tests)


def banded(fn: Callable[[Expr, Expr], Expr], x: TensorView, band: Band) -> TensorView:
    """`fn(element, whether it lies in the band)`, for the matrices on the last two axes."""

    def element(at: Point, source: Reader) -> Expr:
        return fn(source[at], band.holds(at[-2], at[-1]))

    loops = x.buffer.loops if x.is_dense(x.order) else None
    result = operation(Kind.POINTWISE, [x], element, x.shape, order=x.order, loops=loops)
    if made := result.buffer.operation:
        made.tests_band = True
    return result
