"""An output that a later output needs is stored by that one's kernel, and not by one of its own.

    total = x + residual                       scale = rms(x + residual)
    scale = rms(total)                 ->      total, y = x + residual, (x + residual) * scale
    y = total * scale

In the same way, a product that is an output shares its epilogue with the outputs that map it.
"""

from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.rules.gpu.traits import has_data_reuse
from metasched.rules.join_outputs import MOST_JOINED_OUTPUTS
from metasched.rules.view import choose, is_untouched
from metasched.schedule.body import Body
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.primitives.joining import dependents
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import StageState, State

# In nodes of its expression, which each of its readers computes again.
_LARGEST_BODY = 64


class JoinEarlierOutputs:
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        state = state_of(schedule)
        if schedule.workload.in_place or not _is_last_map(state, state.stages[stage.id]):
            return [schedule]
        for earlier in reversed(schedule.get_stages()):
            name = f"{stage.id}.joins{earlier.id}"
            if _suits(schedule, earlier, stage) and choose(schedule, name, {True: 1, False: 0.1}):
                with suppress(ScheduleError):
                    schedule = _joined(schedule.copy(), earlier, stage)
        return [schedule]


def _is_last_map(state: State, stage: StageState) -> bool:
    is_last = stage.is_output and not state.consumers(stage)
    return is_last and stage.body.is_elementwise and is_untouched(state, stage)


def _suits(schedule: Schedule, earlier: Stage, last: Stage) -> bool:
    state = state_of(schedule)
    own, host = state.stages.get(earlier.id), state.stages[last.id].body
    if not own or not own.is_output or not is_untouched(state, own) or not _fits(own.body, host):
        return False
    if last.id not in (later := dependents(state, own)):
        return False
    readers = [state.stages[id].body for id in state.consumers(own)]
    if _ends_a_reduction(state, own):
        # An epilogue sees only its own point.
        bodies = [state.stages[id].body for id in later]
        loads = [(body, x) for body in readers for x in body.loads if x.source in own.body.outputs]
        return all(x.is_elementwise for x in bodies) and all(x.is_own_point(y) for x, y in loads)
    return not any(has_data_reuse(body, schedule.workload) for body in readers)


def _fits(guest: Body, host: Body) -> bool:
    is_plain = guest.is_plain_reduction or (guest.is_elementwise and guest.size <= _LARGEST_BODY)
    has_room = len(guest.outputs) == 1 and len(host.outputs) < MOST_JOINED_OUTPUTS
    return is_plain and has_room and guest.outputs[0].extents == host.outputs[0].extents


def _ends_a_reduction(state: State, stage: StageState) -> bool:
    """Whether it is one, or would become the epilogue of one."""
    shape, sources = stage.body.outputs[0].extents, {stage.id}
    for each in (state.stages[id] for id in reversed(state.order)):
        if each.id in sources and each.body.outputs[0].extents == shape:
            if each.body.combiner:
                return True
            sources.update(state.producers(each))
    return False


def _joined(schedule: Schedule, earlier: Stage, last: Stage) -> Schedule:
    """The earlier output's readers get copies of it, which inlining then takes."""
    if state_of(schedule).stages[earlier.id].body.combiner:
        earlier = schedule.cache_write(earlier)
    (buffer,) = state_of(schedule).stages[earlier.id].body.outputs
    for reader in schedule.get_consumers(earlier):
        schedule.recompute(reader, state_of(schedule).stages[reader.id].body.reads.index(buffer))
    schedule.compute_with(earlier, last)
    return schedule
