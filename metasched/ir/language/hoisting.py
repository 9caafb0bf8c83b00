"""Giving a stage of its own to each reduction that stands inside an expression.

The stages made here are part of the workload's key, so every choice looks only at how the
expression is written, never at what could be proved about it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from metasched.errors import WorkloadError
from metasched.ir import limits
from metasched.ir.algebra.paths import Path, as_one, either, paths_to
from metasched.ir.dtypes import DType
from metasched.ir.language.reductions import Reduced
from metasched.ir.language.stages import define_stage
from metasched.ir.nodes import (
    ZERO,
    Call,
    Const,
    Dim,
    Load,
    Node,
    Var,
    loads_in,
    postorder,
    replace_nodes,
)
from metasched.ir.operations import Op
from metasched.ir.tensor import Axis, Reduction, Scattering

Scope = tuple[Axis, ...]


def hoist_from(name: str | None, scope: Scope, values: Sequence[Node]) -> list[Node]:
    """The values, reading new stages where they held reductions."""
    return _hoist(name, scope, values, ())


def hoist_inside(
    name: str | None, scope: Scope, reduction: Reduction, path: Path = ()
) -> Reduction:
    """The reduction, with those nested in its bounds, conditions and values hoisted."""
    bounds = _hoist(name, scope, reduction.bounds, path)
    reduction = _with_bounds(reduction, bounds, shadowed=scope)
    scope = (*scope, *reduction.axes)
    conditions = _hoist(name, scope, reduction.conditions, path)
    values = _hoist(name, scope, reduction.values, (*path, *conditions))
    return replace(reduction, values=tuple(values), conditions=tuple(conditions))


def with_replacements(reduction: Reduction, replacements: Mapping[Any, Node]) -> Reduction:
    """Of nodes that may use the reduction's own axes, such as its loads."""
    bounds = replace_nodes(reduction.bounds, replacements)
    return _with_bounds(_replaced(reduction, dict(replacements)), bounds)


def _hoist(name: str | None, scope: Scope, roots: Sequence[Node], path: Path) -> list[Node]:
    reached: dict[Reduction, Path] = {}
    results: dict[Reduction, list[Reduced]] = {}
    for node, way in paths_to([(root, path) for root in roots], lambda _: True).items():
        if isinstance(node, Reduced):
            reached[node.reduction] = either(reached.get(node.reduction, way), way)
            results.setdefault(node.reduction, []).append(node)
    loads: dict[Node, Node] = {}
    for reduction, way in reached.items():
        usable = tuple(_until_unhoisted(replace_nodes(way, loads)))
        stage = _own_stage(name, scope, hoist_inside(name, scope, reduction, usable), usable)
        loads.update({result: stage[result.component] for result in results[reduction]})
    return replace_nodes(roots, loads) if loads else list(roots)


def _until_unhoisted(path: Sequence[Node]) -> Iterator[Node]:
    for condition in path:
        if any(isinstance(node, Reduced) for node in postorder((condition,))):
            return
        yield condition


def _own_stage(name: str | None, scope: Scope, reduction: Reduction, path: Path) -> list[Node]:
    """Define the stage, and give the loads that stand for its results."""
    free, conditions = _context(scope, reduction, path)
    if conditions and any(bound.reads for bound in reduction.bounds):
        wanted = as_one(conditions)
        bounds = [Call(Op.SELECT, (wanted, b, ZERO), DType.INT64) for b in reduction.bounds]
        reduction = _with_bounds(reduction, bounds)
    reduction = replace(reduction, conditions=(*conditions, *reduction.conditions))
    axes, indices = [], []
    values: dict[Axis, Node] = {}
    for axis in free:
        start, stop = _hull(axis, reduction)
        axes.append(Axis.between(axis.name, ZERO, _length(start, stop)))
        indices.append(axis if start is ZERO else Call(Op.SUB, (axis, start), DType.INT64))
        values[axis] = axes[-1] if start is ZERO else Call(Op.ADD, (axes[-1], start), DType.INT64)
    label = name and f"{name[: limits.MAX_NAME_LENGTH - 8]}_{reduction.kind}"
    outputs = define_stage(label, tuple(axes), _substituted(reduction, values))
    return [Load(tensor, tuple(indices)) for tensor in outputs]


def _context(scope: Scope, reduction: Reduction, path: Path) -> tuple[list[Axis], Path]:
    """The outer axes that the reduction depends on, and the conditions that concern them."""
    ragged = [axis for axis in scope if not _is_rectangular(axis)]
    inside = [
        Call(op, operands, DType.BOOL)
        for axis in ragged
        for op, operands in ((Op.LE, (axis.start, axis)), (Op.LT, (axis, axis.stop)))
    ]
    conditions = [*inside, *(part for condition in path for part in _written_conjuncts(condition))]
    used: set[Var] = {v for root in reduction.roots for v in root.variables if v in scope}
    while True:
        kept = [c for c in conditions if c.variables & used or c.variables.isdisjoint(scope)]
        grown = used.union(*(c.variables.intersection(scope) for c in kept))
        if grown == used:
            return [axis for axis in dict.fromkeys(scope) if axis in used], tuple(kept)
        used = grown


def _written_conjuncts(condition: Node) -> list[Node]:
    def is_conjunction(node: Node) -> bool:
        return isinstance(node, Call) and node.op is Op.AND

    if not is_conjunction(condition):
        return [condition]
    parts = (arg for node in postorder((condition,), is_conjunction) for arg in node.args)
    return [part for part in dict.fromkeys(parts) if not is_conjunction(part)]


def _is_rectangular(axis: Axis) -> bool:
    bounds = (axis.start, axis.stop)
    return all(not b.reads and all(isinstance(v, Dim) for v in b.variables) for b in bounds)


def _hull(axis: Axis, reduction: Reduction) -> tuple[Node, Node]:
    """A range that holds every value of the axis and depends on no other axis."""
    if _is_rectangular(axis):
        return axis.start, axis.stop
    for load in loads_in(reduction.values):
        for subscript, extent in zip(load.args, load.source.extents, strict=True):
            if subscript is axis:
                return ZERO, extent
    if not axis.start.reads and not axis.stop.reads and axis.hi - axis.lo < 1 << 31:
        return Const(axis.lo), Const(axis.hi + 1)
    raise WorkloadError(
        f"a nested reduction uses the axis {axis.name!r}, whose range is not known before the "
        "kernel runs; compute the inner reduction as a stage of its own"
    )


def _length(start: Node, stop: Node) -> Node:
    if isinstance(start, Const) and isinstance(stop, Const):
        return Const(max(stop.value - start.value, 0))
    if start is ZERO and isinstance(stop, Dim):
        return stop
    return Call(Op.MAX, (Call(Op.SUB, (stop, start), DType.INT64), ZERO), DType.INT64)


def _with_bounds(reduction: Reduction, bounds: Sequence[Node], shadowed: Scope = ()) -> Reduction:
    """The reduction over axes with these bounds, none of which is also an outer axis."""
    axes = {}
    for axis, start, stop in zip(reduction.axes, bounds[::2], bounds[1::2], strict=True):
        unchanged = (start, stop) == (axis.start, axis.stop) and axis not in shadowed
        axes[axis] = axis if unchanged else Axis.between(axis.name, start, stop)
    changed: dict[Axis, Node] = {old: new for old, new in axes.items() if new is not old}
    if not changed:
        return reduction
    return _replaced(replace(reduction, axes=tuple(axes.values())), changed)


def _substituted(reduction: Reduction, values: dict[Axis, Node]) -> Reduction:
    rebounded = _with_bounds(reduction, replace_nodes(reduction.bounds, values))
    return _replaced(rebounded, {a: v for a, v in values.items() if a not in reduction.axes})


def _replaced(reduction: Reduction, values: dict[Axis, Node]) -> Reduction:
    """Substitute in all but the bounds, and in the reductions nested there."""
    scatter = reduction.scatter
    parts = [reduction.values, reduction.conditions]
    parts += [scatter.indices, scatter.initial] if scatter else []
    roots = [root for part in parts for root in part]
    nested = [node for node in postorder(roots) if isinstance(node, Reduced)]
    inner = {r: _substituted(r, values) for r in dict.fromkeys(node.reduction for node in nested)}
    moved = {node: Reduced(inner[node.reduction], node.component) for node in nested}
    new = iter(replace_nodes(roots, {**values, **moved}))
    terms, conditions, *scattering = (tuple(next(new) for _ in part) for part in parts)
    scatter = scatter and Scattering(*scattering)
    return replace(reduction, values=terms, conditions=conditions, scatter=scatter)
