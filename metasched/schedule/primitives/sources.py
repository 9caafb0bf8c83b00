"""Prefetching the inputs from which a stage's producers will compute what it reads later.

In a fused pipeline only the first stage waits for memory, and only the others could hide that.
"""

from metasched.errors import ScheduleError
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import ZERO, Load, Node, Var
from metasched.schedule.body import Body, Buffer, Role
from metasched.schedule.primitives.caching import checked_prefetch_axis
from metasched.schedule.state import Prefetch, StageState, State


def prefetch_inputs(state: State, stage: StageState, axis: int, distance: int) -> State:
    variable = checked_prefetch_axis(stage, axis, distance)
    sources = _source_loads(state, stage)
    if not sources:
        raise ScheduleError(
            "its points follow from no place in an input that changes between calls"
        )
    others = [each for each in stage.prefetches if each.buffer not in sources]
    wanted = [Prefetch(buffer, variable, distance, loads) for buffer, loads in sources.items()]
    return state.changed(stage._replace(prefetches=(*others, *wanted)))


def _source_loads(state: State, stage: StageState) -> dict[Buffer, tuple[Load, ...]]:
    """For each input, the reads on the shortest ways to it, in terms of the stage's own point."""
    found: dict[Buffer, tuple[Load, ...]] = {}
    seen: set[Buffer] = set()
    level = _reads_at(stage.body, stage.body.point)
    while level:
        fresh = [load for load in level if load.source not in seen and not load.source.constant]
        seen.update(load.source for load in fresh)
        level = []
        for load in dict.fromkeys(fresh):
            if load.source.role is Role.INPUT:
                found[load.source] = (*found.get(load.source, ()), load)
            elif load.source in state.writers:
                level += _reads_at(state.stages[state.writers[load.source]].body, load.args)
    return found


def _reads_at(body: Body, point: tuple[Node, ...]) -> list[Load]:
    """One read of each plane of each buffer. A stencil's others lie near it."""
    firsts: dict[tuple[object, ...], Load] = {}
    for load in body.loads:
        if not any(subscript.reads for subscript in load.args):
            plane = [subscript for subscript in load.args if not subscript.variables]
            firsts.setdefault((load.source, *plane), load)
    values: dict[Var, Node] = {axis.variable: ZERO for axis in body.reduce}
    values |= {axis.variable: value for axis, value in zip(body.spatial, point, strict=True)}
    # A reduction's total may serve as an index, and is as unknown as data.
    totals = body.combiner.left if body.combiner else ()
    known = [load for load in firsts.values() if load.variables.isdisjoint(totals)]
    return [load for load in substitute_all(known, values) if isinstance(load, Load)]
