"""Leaving out masked terms on a GPU, where only whole steps of a block's loops are worth it."""

from metasched.rules.skip_masked import SkipMasked
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule


class GpuSkipMasked(SkipMasked):
    """Inside another stage's kernel, a mask cuts only the few tiles that are not skipped whole."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        is_attached = state_of(schedule).stages[stage.id].site is not None
        return [schedule] if is_attached else super().apply(schedule, stage)
