"""What the rules for recurrences do on any hardware, before they tile one."""

from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.ir.nodes import Load
from metasched.rules.auto_inline import AutoInline
from metasched.rules.view import View, is_unscheduled, is_untouched
from metasched.schedule.analysis.recurrences import reads_last_step_only
from metasched.schedule.analysis.summary import group_of
from metasched.schedule.analysis.work import axis_sizes, buffer_bytes
from metasched.schedule.core import state_of
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import StageState, State

_MOST_FOLLOWERS = 8
_FEW_BYTES = 16 << 10


def recurrences_to_plan(schedule: Schedule, visited: Stage) -> list[Stage]:
    """All of them at the first visit, since their results must be placed before any is inlined."""
    if visited.id != len(schedule.workload.definitions) - 1:
        return []
    stages = state_of(schedule).stages
    found = [x for x in schedule.get_stages() if isinstance(stages[x.id].body.form, Recurrent)]
    return [each for each in reversed(found) if is_unscheduled(stages[each.id])]


def inline_step(schedule: Schedule, loop: Stage, inliner: AutoInline) -> None:
    inside = state_of(schedule).attached.get(loop.id, frozenset())
    for stage in reversed(schedule.get_stages()):
        if (stage == loop or stage.id in inside) and stage.id in state_of(schedule).stages:
            inliner.apply(schedule, stage)


def follow_steps(schedule: Schedule, loop: Stage, *, forms_too: bool = True) -> None:
    """Compute each step's results with it, and then what shrinks those further."""
    steps, followers = schedule.get_loops(loop)[0], list[StageState]()
    for stage in schedule.get_stages():
        state = state_of(schedule)
        own, host = state.stages[stage.id], state.stages[loop.id]
        producers = state.producers(own)
        if loop.id in producers:
            wanted = not reads_last_step_only(own, host) and not _outweighs(own, host, schedule)
        else:
            wanted = any(x.id in producers and _is_as_large(x, host) for x in followers)
            wanted = wanted and not _has_weights(own)
        wanted = wanted and (forms_too or not own.body.form)
        is_free = is_untouched(state, own)
        if wanted and is_free and len(followers) < _MOST_FOLLOWERS:
            with suppress(ScheduleError):  # It may read other steps.
                schedule.reverse_compute_at(stage, steps)
                followers.append(own)


def _is_as_large(stage: StageState, host: StageState) -> bool:
    return not stage.is_output and len(stage.body.spatial) >= len(host.body.spatial)


def _has_weights(stage: StageState) -> bool:
    """A product whose steps share an operand is best done for all of them at once."""
    body = stage.body
    if not body.reduce or not body.spatial:
        return False
    return any(body.spatial[0].variable not in load.variables for load in body.operands)


def _outweighs(stage: StageState, host: StageState, schedule: Schedule) -> bool:
    """Whether reading its weights in each step would cost more than storing each state."""
    if not _has_weights(stage):
        return False
    workload, step = schedule.workload, stage.body.spatial[0].variable
    weights = {load.source for load in stage.body.operands if step not in load.variables}
    steps = max(axis_sizes(host.body, workload)[host.body.spatial[0].variable], 1)
    state_bytes = sum(buffer_bytes(each, workload) for each in host.body.outputs) / steps
    return sum(buffer_bytes(each, workload) for each in weights) > max(4 * state_bytes, _FEW_BYTES)


def independent_axes(view: View) -> list[int]:
    """Those that may stand outside the steps, with the stages that follow the steps too."""
    found = []
    for axis in view.spatial[1:]:
        if view.sizes[axis] > 1 or not view.schedule.get_extent(view.loops[axis]):
            with suppress(ScheduleError):
                others = [loop for loop in view.loops if loop != view.loops[axis]]
                view.schedule.copy().reorder(view.loops[axis], *others)
                found.append(axis)
    return found


def matching_axes(view: View, axis: int) -> dict[int, int]:
    """For the stages in the steps, the axis that goes with this independent one of the state."""
    trial = view.schedule.copy()
    trial.reorder(view.loops[axis], *(x for x in view.loops if x != view.loops[axis]))
    nests = group_of(state_of(trial), view.stage.id).nests
    variable = nests[view.stage.id].loops[0].variable
    return {
        id: position
        for id, nest in nests.items()
        for position, window in enumerate(nest.region)
        if window.base is variable
    }


def step_stages(state: State, loop: Stage) -> list[StageState]:
    """Those that run with each step, before the recurrence's own or after it."""
    return [state.stages[id] for id in sorted(state.attached.get(loop.id, ()))]


def step_weights(state: State, loop: Stage) -> list[tuple[StageState, Load]]:
    """The operands of reductions that every step reads again."""
    return [
        (stage, load)
        for stage in step_stages(state, loop)
        if _has_weights(stage)
        for load in stage.body.operands
        if stage.body.spatial[0].variable not in load.variables
    ]
