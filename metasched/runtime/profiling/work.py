"""The arithmetic and the memory traffic that a root stage cannot do without."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from metasched.ir.nodes import Node, Var
from metasched.schedule.analysis.nest import Nest
from metasched.schedule.analysis.summary import Group
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.analysis.work import arithmetic_count, axis_sizes_at, steps_at
from metasched.schedule.body import Buffer
from metasched.schedule.forms.scatter import starts_in_place
from metasched.workload import Workload


class Work(NamedTuple):
    """`itemsize` is the width of the numbers in most of the arithmetic."""

    flops: int
    moved_bytes: int
    itemsize: int


def work_of(group: Group, workload: Workload, dims: Mapping[str, int]) -> Work | None:
    """None if a reduction's length is read from data.

    Each element that enters or leaves the group counts once. So does each point of a stage, however
    often its tiles overlap: what a schedule repeats must lower its share of the roofline.
    """
    bodies = {id: nest.stage.body for id, nest in group.nests.items()}
    if any(axis.extent.reads for body in bodies.values() for axis in body.reduce):
        return None
    own = {buffer for body in bodies.values() for buffer in body.outputs} | set(group.carried)
    flops: Counter[int] = Counter()
    touched: Counter[Buffer] = Counter()
    for id, body in bodies.items():
        sizes = axis_sizes_at(body, workload, dims)
        all_steps = math.prod(sizes.values())
        # A stage inside a consumer's loop computes only what that consumer reads.
        steps = min(all_steps, _iterations(group.nests[id], workload, dims))
        flops[body.itemsize] += arithmetic_count(body, sizes) * steps // max(all_steps, 1)
        in_place = starts_in_place(body)
        for load in body.operands if in_place else body.loads:
            if load.source not in own:
                places = math.prod(sizes.get(variable, 1) for variable in load.variables)
                touched[load.source] += min(places, steps)
        if in_place:
            touched.update(dict.fromkeys(body.outputs, steps_at(body, sizes)))
        elif group.storage[id].site is None:
            # A recurrence may store its last step only.
            shape = [window.width for window in group.storage[id].region]
            touched.update(dict.fromkeys(body.outputs, _elements(shape, workload, dims)))
    moved_bytes = sum(
        min(count, _elements(buffer.extents, workload, dims)) * buffer.dtype.itemsize
        for buffer, count in touched.items()
    )
    [(itemsize, _)] = flops.most_common(1)
    return Work(flops.total(), moved_bytes, itemsize)


def _iterations(nest: Nest, workload: Workload, dims: Mapping[str, int]) -> int:
    extents: dict[Var, int] = {}
    for loop in nest.outer + nest.loops:
        extents[loop.variable] = max(typical_value(loop.extent, workload, extents, dims), 0)
    return math.prod(extents.values())


def _elements(shape: Sequence[Node], workload: Workload, dims: Mapping[str, int]) -> int:
    return math.prod(max(typical_value(size, workload, dims=dims), 0) for size in shape)
