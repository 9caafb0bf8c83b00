"""Leaving out the terms that a mask makes idle, where those are a good share of a reduction."""

from contextlib import suppress
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.ir.nodes import Node
from metasched.rules.view import choose
from metasched.schedule.analysis.idle import busy_share
from metasched.schedule.analysis.masks import idle_constraints
from metasched.schedule.analysis.summary import nest_of
from metasched.schedule.analysis.work import axis_sizes
from metasched.schedule.body import Body
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import LoopKind, StageState
from metasched.workload import Workload

# Below these, the tests at the mask's edge cost more than the terms that they save.
_LEAST_IDLE_SHARE = 0.2
_SHORTEST_MASKED_AXIS = 32
_LEAST_SHARE_OUTSIDE_TILES = 0.04


class SkipMasked:
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        worthwhile = is_worth_skipping(schedule, state_of(schedule).stages[stage.id])
        if worthwhile and choose(schedule, f"{stage.id}.skips", {True: 1, False: 0.02}):
            schedule.skip_masked(stage)
        return [schedule]

    def finish(self, schedule: Schedule) -> None:
        """A thin mask, such as padding, pays only on the loops outside a CPU's register tile."""
        for stage in schedule.get_stages():
            axes = _masked_outside_tile(schedule, state_of(schedule).stages[stage.id])
            if axes and choose(schedule, f"{stage.id}.skips_edges", {True: 1, False: 0.3}):
                for axis in axes:
                    with suppress(ScheduleError):  # An earlier axis may have had the same masks.
                        schedule.skip_masked(stage, axis)


def is_worth_skipping(schedule: Schedule, stage: StageState) -> bool:
    state = state_of(schedule)
    constraints = idle_constraints(state, stage) if stage.body.is_plain_reduction else ()
    # A term that is a whole block of other stages' work is worth a test of its own.
    shortest = 2 if stage.id in state.attached else _SHORTEST_MASKED_AXIS
    return any(_pays(each, stage.body, schedule.workload, shortest) for each in constraints)


def _masked_outside_tile(schedule: Schedule, stage: StageState) -> list[int]:
    """The reduction's axes on which masks save enough, and need no test inside the tile."""
    state, body, workload = state_of(schedule), stage.body, schedule.workload
    if body.form or not body.reduce or stage.loops[stage.leaves[-1]].kind is not LoopKind.VECTOR:
        return []
    if not (constraints := idle_constraints(state, stage)):
        return []
    nest = nest_of(state, stage)
    if any(loop.kind is LoopKind.THREAD for loop in nest.outer + nest.loops):
        return []
    tile = {x.variable for x in nest.loops if x.kind in (LoopKind.UNROLLED, LoopKind.VECTOR)}
    inside = {axis for axis, value in nest.values.items() if value.variables & tile}
    axes, bounding = [], list[Node]()
    for number, axis in enumerate(body.reduce, len(body.spatial)):
        own = [each for each in constraints if axis.variable in each.variables]
        if own and all(inside.isdisjoint(each.variables) for each in own):
            axes.append(number)
            bounding += own
    return axes if 1 - busy_share(bounding, body, workload) >= _LEAST_SHARE_OUTSIDE_TILES else []


@lru_cache(maxsize=1024)
def _pays(constraint: Node, body: Body, workload: Workload, shortest: int) -> bool:
    sizes = axis_sizes(body, workload)
    masked = [size for variable, size in sizes.items() if variable in constraint.variables]
    if max(masked, default=0) < shortest or 0 in sizes.values():
        return False
    if constraint.reads:  # Only the data knows how much it masks.
        return True
    return 1 - busy_share([constraint], body, workload) >= _LEAST_IDLE_SHARE
