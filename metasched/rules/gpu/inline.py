"""Inlining on a GPU, where a trip through memory costs more than a good deal of arithmetic."""

from metasched.rules.auto_inline import AutoInline, is_better_prepared
from metasched.rules.gpu.traits import has_data_reuse
from metasched.rules.view import is_unscheduled
from metasched.rules.widening import widens_weights
from metasched.schedule.analysis.work import step_cost
from metasched.schedule.core import state_of
from metasched.schedule.primitives.inlining import feeder_of_fewer_axes
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import StageState, State

_MOST_REPEATED_INSTRUCTIONS = 160
# Padding and the like: it costs little more than the read that it replaces.
_TRIFLING_INSTRUCTIONS = 4


class GpuInline(AutoInline):
    """`before_tiling`, a tiled stage's producers wait, to be inlined into its shared copies."""

    def __init__(self, *, before_tiling: bool = False) -> None:
        self._before_tiling = before_tiling

    def _feeder(self, state: State, stage: StageState) -> StageState | None:
        """Left apart, an epilogue would be a kernel of its own."""
        return super()._feeder(state, stage) or feeder_of_fewer_axes(state, stage)

    def _pays(self, schedule: Schedule, producer: StageState, repeats: float) -> bool:
        state, body = state_of(schedule), producer.body
        consumers = [state.stages[id] for id in state.consumers(producer)]
        if self._before_tiling and any(
            is_unscheduled(each) and has_data_reuse(each.body, schedule.workload)
            for each in consumers
        ):
            return False
        cost = step_cost(body) + len(body.loads)
        cheap = cost <= _TRIFLING_INSTRUCTIONS or repeats * cost <= _MOST_REPEATED_INSTRUCTIONS
        return (cheap and not is_better_prepared(body)) or widens_weights(state, body)
