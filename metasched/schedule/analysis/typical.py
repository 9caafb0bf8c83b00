"""Numbers for sizes that are symbolic, by which rules and the cost model judge a schedule."""

from collections.abc import Mapping
from functools import lru_cache

from metasched.ir.algebra.simplify import rewrite
from metasched.ir.nodes import Const, Load, Node, SizeVar, Var
from metasched.ir.tensor import normalize
from metasched.schedule.analysis.nest import Nest
from metasched.workload import Workload

_GUESSED_LENGTH = 64


def typical_value(
    node: Node,
    workload: Workload,
    loops: Mapping[Var, int] | None = None,
    dims: Mapping[str, int] | None = None,
) -> int:
    """With loops and data in the middle of their ranges, and by default the typical dims."""
    if isinstance(node, Const):
        return int(node.value)

    def middle(part: Node) -> Node:
        if isinstance(part, SizeVar):
            return Const(dims[part.name] if dims else workload.typical[part])
        if isinstance(part, Var):
            return Const((loops or {}).get(part, 0) // 2, part.dtype)
        if isinstance(part, Load):
            return Const(_typical_element(part, workload, dims), part.dtype)
        return part

    (value,) = rewrite((node,), middle)
    if isinstance(value, Const) and (value.value > 0 or not node.reads):
        return int(value.value)
    return min(_GUESSED_LENGTH, node.hi)


def _typical_element(load: Load, workload: Workload, dims: Mapping[str, int] | None) -> int:
    slot = load.source.slot
    values = workload.inputs[slot].values if 0 <= slot < len(workload.inputs) else None
    if values is None:
        return _GUESSED_LENGTH
    bounds = (normalize(bound, workload.dims) for bound in values)
    return sum(typical_value(bound, workload, dims=dims) for bound in bounds) // 2


@lru_cache(maxsize=4096)
def typical_loops(nest: Nest, workload: Workload) -> dict[Var, int]:
    """The extent of each loop around and in the stage, outermost first."""
    loops: dict[Var, int] = {}
    for loop in nest.outer + nest.loops:
        loops[loop.variable] = max(typical_value(loop.extent, workload, loops), 0)
    return loops


@lru_cache(maxsize=4096)
def typical_extents(nest: Nest, workload: Workload) -> dict[int, int]:
    """The extents of the stage's own loops by number, replaced ones included."""
    loops = typical_loops(nest, workload)
    return {n: max(typical_value(e, workload, loops), 0) for n, e in nest.extents.items()}
