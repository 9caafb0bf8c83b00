"""`scatter`, a stage whose updates each name the element that they go to."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from metasched.errors import WorkloadError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr, Operand, as_condition, as_expr, as_index, unify
from metasched.ir.language.compute import check_size, output_axes
from metasched.ir.language.hoisting import hoist_inside
from metasched.ir.language.reductions import Reduced
from metasched.ir.language.stages import define_stage
from metasched.ir.nodes import ZERO, Call, Const, Node
from metasched.ir.operations import Op
from metasched.ir.tensor import (
    Axis,
    Reduction,
    ReductionKind,
    Scattering,
    Shape,
    Tensor,
    as_extents,
    check_name,
    normalize,
)


def scatter(
    target: Tensor | Sequence[Tensor] | Shape,
    updates_shape: Shape,
    fn: Callable[..., tuple[Any, Any]],
    reducer: Callable[..., Any] | None = None,
    *,
    where: Callable[..., Operand] | None = None,
    name: str | None = None,
) -> Any:
    """The target after one update for each point `i, j, ...` of `updates_shape`.

    `fn(i, j, ...)` gives the indices of an element and a value, which the reducer combines into
    it. With none, the last update in row-major order wins. Only the updates at which
    `where(i, j, ...)` holds count. A shape as the target stands for the reducer's identity, or 0.
    """
    label = check_name(name) or "scatter"
    starts, extents = _starts_and_extents(target, label)
    updates = output_axes(updates_shape, fn, name, label)
    indices, value = _update(fn(*map(Expr, updates)), len(extents), label)
    conditions: tuple[Node, ...] = ()
    if where is not None:
        output_axes([Expr(axis.stop) for axis in updates], where, None, "where=")
        conditions = (as_condition(where(*map(Expr, updates)), "where="),)
    check_size([*indices, *conditions])

    axes = _target_axes(indices, extents, updates)
    reduction = _reduction(value, reducer, starts, label)
    count = len(reduction.values)
    # A reduction inside an index gets a stage of its own, as one inside a value does.
    reduction = replace(
        reduction,
        axes=tuple(axis for axis in updates if axis not in axes),
        values=(*reduction.values, *indices),
        conditions=conditions,
    )
    reduction = hoist_inside(name, axes, reduction)
    initial = tuple(start[[Expr(axis) for axis in axes]].node for start in starts)
    scattering = Scattering(reduction.values[count:], initial)
    reduction = replace(reduction, values=reduction.values[:count], scatter=scattering)
    outputs = define_stage(name, axes, reduction)
    return outputs if isinstance(value, tuple | list) else outputs[0]


def _starts_and_extents(target: Any, label: str) -> tuple[list[Tensor], tuple[Node, ...]]:
    listed = list(target) if isinstance(target, tuple | list) else [target]
    starts = [each for each in listed if isinstance(each, Tensor)]
    if not starts:
        return [], as_extents(target, label)
    shapes = {tuple(map(normalize, start.extents)) for start in starts}
    if len(starts) < len(listed) or len(shapes) > 1:
        raise WorkloadError(f"the target of {label!r} must be a shape, or tensors of one shape")
    return starts, starts[0].extents


def _update(given: object, rank: int, label: str) -> tuple[list[Node], Any]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise WorkloadError(
            f"the function of {label!r} must give a pair (indices, value), "
            "as in lambda k, d: ((index[k], d), x[k, d])"
        )
    indices = given[0] if isinstance(given[0], tuple | list) else [given[0]]
    if len(indices) != rank:
        raise WorkloadError(
            f"the target of {label!r} has rank {rank}, but an update has {len(indices)} indices"
        )
    return [as_index(each, f"an index of {label!r}") for each in indices], given[1]


def _target_axes(
    indices: Sequence[Node], extents: Sequence[Node], updates: Sequence[Axis]
) -> tuple[Axis, ...]:
    """An axis of the updates that runs along a whole axis of the target serves as that axis."""
    axes: list[Axis] = []
    for position, (index, extent) in enumerate(zip(indices, extents, strict=True)):
        own = next((axis for axis in updates if axis is index and axis not in axes), None)
        if own is None or normalize(own.stop) is not normalize(extent):
            own = Axis.between(f"b{position or ''}", ZERO, extent)
        axes.append(own)
    return tuple(axes)


def _reduction(
    value: Any, reducer: Callable[..., Any] | None, starts: Sequence[Tensor], label: str
) -> Reduction:
    """How the values combine, as yet over no axis."""
    is_tuple = isinstance(value, tuple | list)
    given = list(value) if is_tuple else [value]
    if starts and len(starts) != len(given):
        raise WorkloadError(
            f"{label!r} has {len(starts)} tensors as its target, but {len(given)} values"
        )
    values = list(map(_typed_like, given, starts) if starts else map(as_expr, given))
    nodes = tuple(each.node for each in values)
    check_size(nodes)
    if reducer is None:
        if len(values) != 1:
            raise WorkloadError(f"without a reducer, an update of {label!r} has one value")
        reduction = Reduction(ReductionKind.LAST, (), nodes, (), (values[0].dtype,))
    else:
        reduction = _reduction_of(reducer, tuple(values) if is_tuple else values[0])
    if not starts:
        return reduction
    # A target keeps its type, even where a sum would widen it.
    return replace(reduction, values=nodes, dtypes=tuple(start.dtype for start in starts))


def _reduction_of(reducer: object, value: Expr | tuple[Expr, ...]) -> Reduction:
    try:
        reduced = reducer(value, axis=[]) if callable(reducer) else None
    except TypeError:
        reduced = None
    first = reduced[0] if isinstance(reduced, tuple) else reduced
    node = first.node if isinstance(first, Expr) else None
    if isinstance(node, Call) and node.op is Op.CAST:  # A 16-bit float is computed in float32.
        node = node.args[0]
    with_index = (ReductionKind.ARGMAX, ReductionKind.ARGMIN)
    if not isinstance(node, Reduced) or node.reduction.kind in with_index:
        raise WorkloadError(
            "a scatter's reducer is ms.sum, ms.prod, ms.max, ms.min, one from ms.reducer, or None"
        )
    return node.reduction


def _typed_like(value: object, start: Tensor) -> Expr:
    """A Python number takes the target's type at once, so that it is rounded only once."""
    dtype = start.dtype.computed_as
    typed = unify(value, Expr(Const(0, dtype)))[0] if isinstance(value, int | float) else value
    expr = as_expr(typed)
    loses_kind = expr.dtype.is_float if dtype.is_integer else expr.dtype is not DType.BOOL
    if loses_kind and not dtype.is_float:
        raise WorkloadError(
            f"{start.name!r} is {start.dtype}, but the value {expr!r} is {expr.dtype}; "
            "convert it with .astype"
        )
    return expr.astype(dtype)
