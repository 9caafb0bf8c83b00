"""`compute`, which turns a user's function into stages."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

from metasched.errors import WorkloadError
from metasched.ir import limits
from metasched.ir.expr import Expr, Operand, as_expr, stored
from metasched.ir.language.hoisting import hoist_from, hoist_inside
from metasched.ir.language.reductions import Reduced
from metasched.ir.language.stages import define_stage
from metasched.ir.nodes import ZERO, Node
from metasched.ir.tensor import Axis, Reduction, Shape, Tensor, as_extents, check_name


@overload
def compute(shape: Shape, fn: Callable[..., Operand], name: str | None = None) -> Tensor: ...
@overload
def compute(
    shape: Shape, fn: Callable[..., Sequence[Operand]], name: str | None = None
) -> tuple[Tensor, ...]: ...
def compute(shape: Shape, fn: Callable[..., Any], name: str | None = None) -> Any:
    """A stage whose element at `i, j, ...` is `fn(i, j, ...)`.

    Gives a tensor, or a tuple of tensors when `fn` gives the results of a tuple reduction.
    """
    axes = output_axes(shape, fn, name, "compute")
    result = fn(*map(Expr, axes))
    if not isinstance(result, tuple | list):
        return _define(name, axes, [stored(as_expr(result))])[0]
    return _define(name, axes, [stored(as_expr(item)) for item in result])


def output_axes(
    shape: Shape, fn: Callable[..., Any], name: str | None, unnamed: str
) -> tuple[Axis, ...]:
    """They take the names of the function's parameters."""
    label = check_name(name) or unnamed
    extents = as_extents(shape, label)
    names = _index_names(fn, len(extents), label)
    return tuple(Axis.between(n, ZERO, extent) for n, extent in zip(names, extents, strict=True))


def _index_names(fn: Callable[..., Any], rank: int, label: str) -> list[str]:
    if not callable(fn):
        raise WorkloadError(f"{label!r} needs a function of its indices, as in lambda i, j: ...")
    signature = inspect.signature(fn)
    try:
        bound = signature.bind(*range(rank))
    except TypeError:
        raise WorkloadError(
            f"{label!r} has rank {rank}, but its function takes {signature}"
        ) from None
    names = [name for name, value in bound.arguments.items() if isinstance(value, int)]
    return names + [f"i{position}" for position in range(len(names), rank)]


def check_size(values: Sequence[Node]) -> None:
    """Counting is far quicker than making the stages, so it comes first."""
    seen = set(values)
    reductions: set[Reduction] = set()
    pending = list(seen)
    while pending:
        node = pending.pop()
        operands = node.args
        if isinstance(node, Reduced):
            reductions.add(node.reduction)
            limits.check_count(len(reductions), limits.MAX_STAGES, "stages")
            operands = node.reduction.roots
        for operand in operands:
            if operand not in seen:
                seen.add(operand)
                pending.append(operand)
    limits.check_count(len(seen), limits.MAX_NODES, "operations")


def _define(name: str | None, axes: tuple[Axis, ...], values: Sequence[Node]) -> tuple[Tensor, ...]:
    check_size(values)
    results = [value for value in values if isinstance(value, Reduced)]
    if len(results) == len(values) and len({result.reduction for result in results}) == 1:
        outputs = define_stage(name, axes, hoist_inside(name, axes, results[0].reduction))
        return tuple(outputs[result.component] for result in results)
    # Anything else in a tuple is one stage each. They share the reductions that they hold.
    hoisted = hoist_from(name, axes, values)
    names = [name] if len(values) == 1 else [name and f"{name}_{n}" for n in range(len(values))]
    return tuple(define_stage(n, axes, value)[0] for n, value in zip(names, hoisted, strict=True))
