"""Numbers for sizes that are symbolic, by which rules and the cost model judge a schedule."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from metasched.ir.algebra import index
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
    for variable, most in _cut_by_dims(nest, workload):
        if variable in loops:  # A scattered axis may be solved by its index, and have no loop.
            loops[variable] = min(loops[variable], most)
    return loops


@lru_cache(maxsize=4096)
def typical_extents(nest: Nest, workload: Workload) -> dict[int, int]:
    """The extents of the stage's own loops by number, replaced ones included."""
    loops = typical_loops(nest, workload)
    extents = {n: max(typical_value(e, workload, loops), 0) for n, e in nest.extents.items()}
    if workload.dims:
        extents |= {loop.site.loop: loops[loop.variable] for loop in nest.loops}
        for axis, root in zip(nest.stage.body.spatial, nest.stage.roots, strict=False):
            if axis.extent.variables:
                extents[root] = min(extents[root], max(typical_value(axis.extent, workload), 0))
    return extents


def _cut_by_dims(nest: Nest, workload: Workload) -> Iterator[tuple[Var, int]]:
    """How far loops can run before a dim stops them. A tile may be larger than the whole axis."""
    for limit in (*nest.spatial_limits, *nest.reduce_limits) if workload.dims else ():
        loops = [each for each in limit.variables if not isinstance(each, SizeVar)]
        strides = {each: index.stride_of(limit, each) or 0 for each in loops}
        has_dims = len(loops) < len(limit.variables)
        if has_dims and not limit.reads and all(stride <= 0 for stride in strides.values()):
            room = max(typical_value(limit, workload), 0)
            yield from ((each, room // -stride + 1) for each, stride in strides.items() if stride)
