"""One kernel for a reduction that is also an output, and for all that follows from it.

    for rows:                   blockIdx.x
      the first reduction       by the block's threads; it is stored, and they wait for that
      each later stage          on the same row

So a norm that also gives its mean and its scale, as in training, reads its input from memory once.
"""

from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.rules.gpu import teamwork
from metasched.rules.gpu.inline import GpuInline
from metasched.rules.gpu.traits import (
    has_data_reuse,
    is_contiguous_along,
    length_of,
    near,
    points_of,
    powers_of_two,
    vector_width,
)
from metasched.rules.rule import TargetRule
from metasched.rules.view import View, choose, is_untouched
from metasched.schedule.analysis.summary import group_of
from metasched.schedule.core import state_of
from metasched.schedule.gpu.launch import checked_launch
from metasched.schedule.handles import Stage
from metasched.schedule.primitives.joining import dependents
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import StageState, State
from metasched.target.gpus import WARP

_MOST_STAGES = 12
# With few rows, more would leave most of the GPU idle for too long.
_LONGEST_OF_FEW_ROWS = 1 << 14


class RowResults(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        """It acts at the last stage, before another rule has joined any of them to that."""
        state = state_of(schedule)
        if state.consumers(state.stages[stage.id]) or not self.target.warp_size:
            return [schedule]
        first = _first_reduction(schedule, stage)
        view = View.of(schedule, first, self.target) if first else None
        if not view or not self._suits(view):
            return [schedule]
        if choose(schedule, f"{stage.id}.row_results", {True: 1, False: 0.1}):
            with suppress(ScheduleError):
                return [self._joined(schedule.copy(), view.stage)]
        return [schedule]

    def _suits(self, view: View) -> bool:
        is_few = points_of(view) < self.target.gpu.multiprocessors
        is_along_rows = bool(view.spatial) and is_contiguous_along(view, view.reduce)
        is_too_long = is_few and length_of(view) > _LONGEST_OF_FEW_ROWS
        return is_along_rows and length_of(view) >= WARP and not is_too_long

    def _joined(self, schedule: Schedule, first: Stage) -> Schedule:
        for each in reversed([first, *_followers(schedule, first)]):
            if each.id in state_of(schedule).stages:
                GpuInline().apply(schedule, each)
        if not (view := View.of(schedule, first, self.target)):
            raise ScheduleError("its loops have changed")
        teams = powers_of_two(WARP, self.target.block_limit)
        team = view.choose("row_team", near(teamwork.likely_team(view), teams))
        rows = schedule.fuse(*(view.loops[axis] for axis in view.spatial))
        schedule.bind(rows, "blockIdx.x")
        teamwork.bind_reduction(view, team)
        for each in _followers(schedule, first):
            schedule.reverse_compute_at(each, rows)
            _share_row(View(schedule, each, self.target), team)
        checked_launch(group_of(state_of(schedule), first.id), self.target)
        return schedule


def _first_reduction(schedule: Schedule, last: Stage) -> Stage | None:
    """The earliest that leads to the stage through plain ones, and to another output too."""
    state = state_of(schedule)
    if sum(each.is_output for each in state.stages.values()) < 2:
        return None
    for first in (state.stages[id] for id in state.order):
        later = dependents(state, first) if first.body.combiner else set()
        stages = [first, *(state.stages[id] for id in later)]
        is_plain = all(_is_plain(schedule, state, each) for each in stages)
        has_result = sum(each.is_output for each in stages) > 1
        if last.id in later and len(stages) <= _MOST_STAGES and is_plain and has_result:
            return Stage(first.id, first.name, schedule.workload)
    return None


def _is_plain(schedule: Schedule, state: State, stage: StageState) -> bool:
    body = stage.body
    is_special = body.form or body.is_ordered or has_data_reuse(body, schedule.workload)
    return is_untouched(state, stage) and not is_special


def _followers(schedule: Schedule, first: Stage) -> list[Stage]:
    state = state_of(schedule)
    later = dependents(state, state.stages[first.id])
    return [each for each in schedule.get_stages() if each.id in later]


def _share_row(view: View, team: int) -> None:
    if view.reduce:
        teamwork.bind_reduction(view, team)
    elif points_of(view) > 1:
        points = view.schedule.fuse(*view.loops)
        ample = points_of(view) >= team * view.lanes
        teamwork.deal_out(view, points, team, vector_width(view, "vector", points, likely=ample))
