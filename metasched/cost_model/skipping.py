"""The work that lowering for a CPU leaves out, because a mask makes it idle."""

import math
from functools import lru_cache
from graphlib import TopologicalSorter

from metasched.cost_model.loops import Loops
from metasched.ir.nodes import Call, Node, postorder
from metasched.ir.operations import Op
from metasched.schedule.analysis.demand import total_constraints, used_constraints
from metasched.schedule.analysis.idle import busy_share
from metasched.schedule.analysis.masks import constraints_of, tested_constraints
from metasched.schedule.analysis.nest import Nest
from metasched.schedule.body import Body, Role
from metasched.workload import Workload


def bounding_constraints(nests: list[Nest]) -> dict[int, tuple[Node, ...]]:
    """For each stage, those from which its loops get their bounds."""
    stages = {nest.stage.id: nest.stage for nest in nests}
    own = {id: _own_constraints(stage.body) for id, stage in stages.items()}
    if not any(own.values()) and not any(_discards(stage.body) for stage in stages.values()):
        return own
    writers = {buffer: id for id, stage in stages.items() for buffer in stage.body.outputs}
    producers = {
        id: [writers[buffer] for buffer in stage.body.reads if buffer in writers]
        for id, stage in stages.items()
    }
    used = used_constraints([stages[id] for id in TopologicalSorter(producers).static_order()])
    return {id: (*own[id], *used[id]) for id in stages}


def running_share(loops: Loops, constraints: tuple[Node, ...], workload: Workload) -> float:
    """Of the busiest thread's work."""
    if not constraints:
        return 1
    nest = loops.nest
    tile = {
        axis: math.prod(
            loops.extents[x.variable] for x in loops.unrolled if x.variable in at.variables
        )
        for axis, at in nest.values.items()
    }
    share = busy_share(constraints, nest.stage.body, workload, tile)
    if loops.threading.tasks > 1:
        # Masked tasks differ in length, and the last may take twice as long as the average.
        share *= 1 + 0.5 / loops.threading.own_tasks
    return min(share, 1)


@lru_cache(maxsize=4096)
def _discards(body: Body) -> bool:
    """Whether a test of indices may discard another stage's results."""
    return any(
        isinstance(node, Call)
        and node.op is Op.SELECT
        and any(buffer.role is not Role.INPUT for buffer in node.reads)
        and constraints_of(node.args[0])
        for node in postorder(body.roots)
    )


@lru_cache(maxsize=4096)
def _own_constraints(body: Body) -> tuple[Node, ...]:
    return (*tested_constraints(body), *total_constraints(body)) if body.combiner else ()
