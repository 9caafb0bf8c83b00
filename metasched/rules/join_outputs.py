"""Outputs that map the same elements, as an optimizer's do, are computed in one loop."""

from metasched.rules.view import choose, is_untouched
from metasched.schedule.body import Body, Buffer
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import StageState, State

# More would run out of registers for their addresses.
MOST_JOINED_OUTPUTS = 4
_LARGEST_BODY = 400


class JoinOutputs:
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        state = state_of(schedule)
        siblings = _siblings(state, state.stages[stage.id])
        if siblings and choose(schedule, f"{stage.id}.joined", {True: 1, False: 0.1}):
            for each in siblings:
                schedule.compute_with(Stage(each.id, each.name, schedule.workload), stage)
        return [schedule]


def _siblings(state: State, host: StageState) -> list[StageState]:
    if not _only_maps_inputs(state, host):
        return []
    joined = [host]
    for other in (state.stages[id] for id in state.order if id != host.id):
        bodies = [each.body for each in (*joined, other)]
        outputs, size = sum(len(x.outputs) for x in bodies), sum(x.size for x in bodies)
        fits = outputs <= MOST_JOINED_OUTPUTS and size <= _LARGEST_BODY
        if fits and _only_maps_inputs(state, other) and _go_together(host.body, other.body):
            joined.append(other)
    return joined[1:]


def _only_maps_inputs(state: State, stage: StageState) -> bool:
    is_alone = not state.producers(stage) and not state.consumers(stage)
    return stage.is_output and stage.body.is_elementwise and is_untouched(state, stage) and is_alone


def _go_together(a: Body, b: Body) -> bool:
    """Whether they have the same loops and vectors, and read some element alike."""
    is_alike = a.outputs[0].extents == b.outputs[0].extents and a.itemsize == b.itemsize
    return is_alike and not _read_pointwise(a).isdisjoint(_read_pointwise(b))


def _read_pointwise(body: Body) -> set[Buffer]:
    alike = [load for load in body.loads if load.source.extents == body.outputs[0].extents]
    return {load.source for load in alike if body.is_own_point(load)}
