"""`scan`, whose results are the running totals of a term along one axis."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

from metasched.errors import WorkloadError
from metasched.ir.expr import Expr, stored
from metasched.ir.language import reductions
from metasched.ir.language.compute import check_size, output_axes
from metasched.ir.language.hoisting import hoist_inside
from metasched.ir.language.reducer import Reducer
from metasched.ir.language.stages import define_stage
from metasched.ir.tensor import Direction, Shape

_BUILT_IN = (reductions.sum, reductions.prod, reductions.max, reductions.min)


def scan(
    shape: Shape,
    fn: Callable[..., Any],
    axis: int = -1,
    reducer: Callable[..., Any] = reductions.sum,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    name: str | None = None,
) -> Any:
    """A stage whose element at `i, j, ...` reduces the terms `fn(i, j, ...)` so far along `axis`.

    With `reverse` it starts at the far end. The reducer's first argument always holds the terms
    that were met earlier. An `exclusive` scan leaves out each element's own term, and never
    computes the last one. Gives a tensor, or a tuple of them for a reducer of tuples.
    """
    axes = output_axes(shape, fn, name, "scan")
    label = name or "scan"
    if not isinstance(axis, Integral) or not -len(axes) <= axis < len(axes):
        raise WorkloadError(f"{label!r} has rank {len(axes)}, so it has no axis {axis!r:.80}")
    if not isinstance(reducer, Reducer) and not any(reducer is each for each in _BUILT_IN):
        raise WorkloadError(
            f"the reducer of {label!r} must be ms.sum, ms.prod, ms.max, ms.min or one from "
            f"ms.reducer, not {getattr(reducer, '__name__', reducer)!r:.80}"
        )
    position = int(axis) % len(axes)
    indices, has_term = list(map(Expr, axes)), None
    if exclusive:  # Each element then takes the term of its neighbour.
        own, length = indices[position], Expr(axes[position].stop)
        indices[position], has_term = (own + 1, own + 1 < length) if reverse else (own - 1, own > 0)
    reduced = reducer(fn(*indices), [], has_term)
    gives_tuple = isinstance(reduced, tuple)
    result = stored(reduced[0] if gives_tuple else reduced)
    assert isinstance(result, reductions.Reduced)
    check_size([result])
    reduction = hoist_inside(name, axes, result.reduction)
    outputs = define_stage(name, axes, replace(reduction, scan=Direction(position, bool(reverse))))
    return outputs if gives_tuple else outputs[0]
