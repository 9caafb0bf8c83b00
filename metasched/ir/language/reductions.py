"""Reductions as users write them. `compute` later gives each one a stage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from metasched.errors import WorkloadError
from metasched.ir import limits
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr, Operand, as_condition, as_expr, as_index, convert
from metasched.ir.language.wrapping import warn_of_wrapping
from metasched.ir.nodes import ZERO, Node
from metasched.ir.tensor import Axis, Combiner, Reduction, ReductionKind, check_name

Axes: TypeAlias = Expr | Sequence[Expr]


class ReduceAxis(Axis):
    __slots__ = ()


class Reduced(Node):
    """One result of a reduction that still stands inside an expression."""

    __slots__ = ("component", "reduction")
    reduction: Reduction
    component: int

    def __new__(cls, reduction: Reduction, component: int) -> Reduced:
        dtype = reduction.dtypes[component]
        node = cls._create(dtype, reduction.roots, dtype.limits, 0)
        node.args = ()  # The inside has a scope of its own, so walks do not enter it.
        node.reduction, node.component = reduction, component
        node.variables = node.variables.difference(reduction.axes)
        return node


def reduce_axis(extent: Operand | Sequence[Operand], name: str | None = None) -> Expr:
    """An axis to reduce over: a size, or a half-open pair `(lo, hi)`, empty if `hi <= lo`.

    Made inside `compute`'s function, its bounds may use the output indices and loaded values.
    """
    label = check_name(name) or "k"
    what = f"a bound of reduction axis {label!r}"
    if not isinstance(extent, Sequence):
        return Expr(ReduceAxis.between(label, ZERO, as_index(extent, what)))
    if len(extent) != 2:
        raise WorkloadError(f"reduction axis {label!r} takes a size or a pair (lo, hi)")
    return Expr(ReduceAxis.between(label, as_index(extent[0], what), as_index(extent[1], what)))


def _as_axes(axis: Axes) -> tuple[Axis, ...]:
    axes: list[Axis] = []
    for item in axis if isinstance(axis, Sequence) else (axis,):
        node = item.node if isinstance(item, Expr) else None
        if not isinstance(node, ReduceAxis):
            raise WorkloadError(f"cannot reduce over {item!r}: make the axis with ms.reduce_axis")
        if node in axes:
            raise WorkloadError(f"reduction axis {node.name!r} is listed twice")
        axes.append(node)
        if len(axes) > limits.MAX_REDUCE_AXES:
            raise WorkloadError(f"a reduction may have at most {limits.MAX_REDUCE_AXES} axes")
    for each in axes:
        if not (each.start.variables | each.stop.variables).isdisjoint(axes):
            raise WorkloadError(
                f"the bounds of {each.name!r} use another axis of the same reduction; "
                "nest two reductions, or give the whole range and a where= condition"
            )
    return tuple(axes)


def reduce(
    kind: ReductionKind,
    values: Sequence[Node],
    dtypes: Sequence[DType],
    axis: Axes,
    where: Operand | None,
    combiner: Combiner | None = None,
) -> tuple[Expr, ...]:
    conditions = () if where is None else (as_condition(where, "where="),)
    reduction = Reduction(kind, _as_axes(axis), tuple(values), conditions, tuple(dtypes), combiner)
    return tuple(Expr(Reduced(reduction, component)) for component in range(len(dtypes)))


def _widens(kind: ReductionKind, dtype: DType) -> bool:
    """A product of bools cannot overflow, so it stays a condition."""
    if dtype is DType.BOOL:
        return kind is ReductionKind.SUM
    is_narrow = dtype.is_integer and dtype.itemsize < 4
    return is_narrow and kind in (ReductionKind.SUM, ReductionKind.PROD)


def _reduce_one(kind: ReductionKind, expr: Operand, axis: Axes, where: Operand | None) -> Expr:
    value = as_expr(expr)
    dtype = value.dtype
    if _widens(kind, dtype):
        warn_of_wrapping(value.node, kind, stacklevel=3)
        dtype = DType.INT32
    return reduce(kind, [convert(value.node, dtype.computed_as)], [dtype], axis, where)[0]


def _reduce_with_index(
    kind: ReductionKind, expr: Operand, axis: Axes, where: Operand | None
) -> tuple[Expr, Expr]:
    value = as_expr(expr)
    position, best = reduce(kind, [value.node], [DType.INT64, value.dtype], axis, where)
    return position, best


def sum(expr: Operand, axis: Axes, where: Operand | None = None) -> Expr:
    """The sum over one axis or a list. Bools and 8- or 16-bit integers sum as int32."""
    return _reduce_one(ReductionKind.SUM, expr, axis, where)


def prod(expr: Operand, axis: Axes, where: Operand | None = None) -> Expr:
    """The product over one axis or a list. 8- or 16-bit integers multiply as int32."""
    return _reduce_one(ReductionKind.PROD, expr, axis, where)


def max(expr: Operand, axis: Axes, where: Operand | None = None) -> Expr:
    """The greatest value, or NaN if there is one. Of nothing: the least value of the type."""
    return _reduce_one(ReductionKind.MAX, expr, axis, where)


def min(expr: Operand, axis: Axes, where: Operand | None = None) -> Expr:
    """The least value, or NaN if there is one. Of nothing: the greatest value of the type."""
    return _reduce_one(ReductionKind.MIN, expr, axis, where)


def argmax(expr: Operand, axis: Axes, where: Operand | None = None) -> tuple[Expr, Expr]:
    """`(index, value)` of the first NaN, else of the first greatest value. Of nothing: index -1.

    With one axis the index is the axis's value. Several flatten row-major, from their starts.
    """
    return _reduce_with_index(ReductionKind.ARGMAX, expr, axis, where)


def argmin(expr: Operand, axis: Axes, where: Operand | None = None) -> tuple[Expr, Expr]:
    """Like `argmax`, for the least value."""
    return _reduce_with_index(ReductionKind.ARGMIN, expr, axis, where)
