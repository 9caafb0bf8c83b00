"""Scans and top-k, which go once along an axis."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.ranking import top_k
from metasched.ir.language.scan import scan
from metasched.ir.open_sizes import Size
from metasched.model.builder.axes import axis_of
from metasched.model.builder.operations import staged
from metasched.model.builder.views import reshape, transpose
from metasched.model.graph.assumptions import require_at_least
from metasched.model.graph.buffers import Kind, Shape, TensorView
from metasched.ops.formulas.readers import Reader

_Sweep = Callable[[Shape, Callable[..., Expr], int], Sequence[Reader]]
"""From a shape, the function that gives an element, and an axis."""


def running(
    x: TensorView, axis: int, reducer: Any, *, exclusive: bool, reverse: bool
) -> TensorView:
    """`reducer` is the language's `sum` or `prod`."""

    def sweep(shape: Shape, element: Callable[..., Expr], along: int) -> list[Reader]:
        def term(*at: Expr) -> Expr:
            return element(*at).astype(x.dtype.computed_as)

        options = {"reverse": reverse, "exclusive": exclusive}
        return [scan(shape, term, along, reducer, name="running", **options)]

    axis = axis_of(axis, x.rank)
    return _swept(x, axis, sweep, x.shape[axis], [x.dtype])[0]


def extremes(x: TensorView, count: Size, axis: int, *, largest: bool) -> list[TensorView]:
    """The values in order, and their positions. Of equal ones, the earlier comes first."""
    axis = axis_of(axis, x.rank)
    reason = f"to take {count} elements from an axis of {x.shape[axis]}"
    require_at_least(count, 0, reason)
    require_at_least(x.shape[axis], count, reason)

    def sweep(shape: Shape, element: Callable[..., Expr], along: int) -> Sequence[Reader]:
        return top_k(shape, element, count, along, largest=largest, name="top")

    return _swept(x, axis, sweep, count, [x.dtype, DType.INT64])


def _swept(
    x: TensorView, axis: int, sweep: _Sweep, length: Size, dtypes: Sequence[DType]
) -> list[TensorView]:
    """The results have `length` along the axis. The loops follow the operand's order in memory."""
    order = x.order
    looped = [each for each in order if x.shape[each] != 1 or each == axis]
    source = reshape(transpose(x, order), (x.shape[each] for each in looped))
    sizes = [length if each == axis else size for each, size in enumerate(x.shape)]

    def build(_: Mapping[int, DType], reader: Reader) -> Sequence[Reader]:
        return sweep(source.shape, lambda *at: reader[at], looped.index(axis))

    shape = tuple(sizes[each] for each in looped)
    results = staged(Kind.SWEEP, [source], build, [(shape, dtype) for dtype in dtypes])
    back = [order.index(each) for each in range(x.rank)]
    return [transpose(reshape(y, (sizes[each] for each in order)), back) for y in results]
