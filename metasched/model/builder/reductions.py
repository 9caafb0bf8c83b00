"""Reductions over whole axes. A reduced axis stays, with size 1."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce

from metasched.ir.dtypes import DType, promote
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.elementwise import log
from metasched.ir.open_sizes import Size
from metasched.model.builder.axes import axis_of
from metasched.model.builder.operations import cast, pointwise, reduction
from metasched.model.builder.views import sliced
from metasched.model.graph.buffers import TensorView
from metasched.ops.formulas import normalization
from metasched.ops.formulas import reductions as formulas
from metasched.ops.formulas.normalization import Reduce, Step


@dataclass(frozen=True, slots=True)
class GraphSlices:
    """The `Slices` of a formula in a graph. Each step is an operation, and fusion makes stages."""

    x: TensorView
    axes: Collection[int]

    @property
    def size(self) -> Size:
        return math.prod(self.x.shape[axis] for axis in set(self.axes))

    def map(
        self, fn: Callable[..., Expr], *operands: TensorView, dtype: DType | None = None
    ) -> TensorView:
        common = reduce(promote, (each.dtype for each in operands))
        return pointwise(fn, *operands, dtype=dtype or common)

    def reduce(self, name: str, fn: Reduce, x: TensorView, then: Step | None = None) -> TensorView:
        if then:
            return reduction(lambda v, axes: then.function(fn(v, axes)), x, self.axes)
        return reduction(fn, x, self.axes)

    def keep(self, name: str, x: TensorView) -> TensorView:
        return x


def _fractional_type(dtype: DType) -> DType:
    """What a result with fractions is computed in, even if it is then stored as an integer."""
    return dtype.computed_as if dtype.is_float else DType.FLOAT64


def _fractional(v: Expr) -> Expr:
    return v.astype(_fractional_type(v.dtype))


def mean(x: TensorView, axes: Collection[int]) -> TensorView:
    count = GraphSlices(x, axes).size
    return reduction(lambda v, k: formulas.mean(_fractional(v), k, count), x, axes)


def vector_norm(x: TensorView, axes: Collection[int], p: float) -> TensorView:
    def norm(v: Expr, k: list[Expr]) -> Expr:
        return formulas.vector_norm(v if p == 1 else _fractional(v), k, p)

    return reduction(norm, x, axes)


def log_sum(x: TensorView, axes: Collection[int]) -> TensorView:
    return reduction(lambda v, k: log(reductions.sum(_fractional(v), k)), x, axes)


def log_sum_exp(x: TensorView, axes: Collection[int]) -> TensorView:
    wide = cast(x, _fractional_type(x.dtype))
    return normalization.log_sum_exp(GraphSlices(x, axes), wide, x.dtype)


def position_of_extreme(x: TensorView, axis: int, *, greatest: bool, last: bool) -> TensorView:
    """Among equal extremes, that of the first, or with `last` of the last."""
    axis = axis_of(axis, x.rank)
    find = reductions.argmax if greatest else reductions.argmin
    if not last:
        return reduction(lambda v, k: find(v, k)[0], x, [axis], DType.INT64)
    backwards, end = sliced(x, {axis: slice(None, None, -1)}), x.shape[axis] - 1
    return reduction(lambda v, k: end - find(v, k)[0], backwards, [axis], DType.INT64)
