"""Letting the threads of a block share one reduction, inside its consumer where that can be."""

import warnings
from collections.abc import Iterable
from numbers import Integral

from metasched.errors import ArgumentError, TuningWarning
from metasched.ir.nodes import Const
from metasched.rules.gpu import consumers, teamwork
from metasched.rules.gpu.traits import (
    has_data_reuse,
    is_contiguous_along,
    length_of,
    near,
    points_of,
    reuse_of,
)
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import LoopKind, StageState
from metasched.target.target import Target

_THREAD_EXTENTS = (4, 8, 16, 32, 64, 128, 256, 512, 1024)


class CrossThreadReduction(TargetRule):
    """The number of threads is one of `thread_extents`, as far as the target allows them."""

    def __init__(
        self, target: str | Target = "cuda", thread_extents: Iterable[int] = _THREAD_EXTENTS
    ) -> None:
        super().__init__(target)
        extents = list(thread_extents) if isinstance(thread_extents, Iterable) else []
        whole = all(isinstance(n, Integral) and not isinstance(n, bool) for n in extents)
        if not extents or not whole or min(extents) < 1:
            raise ArgumentError(f"thread_extents must be positive ints, not {thread_extents!r}")
        limits = ("max_threads_per_block", "warp_size")
        if unknown := [name for name in limits if getattr(self.target, name) is None]:
            message = f"{self.target} does not define {' or '.join(unknown)}"
            warnings.warn(f"{message}, so no reduction crosses threads", TuningWarning, 2)
        self._extents = [int(n) for n in extents if not unknown and n <= self.target.block_limit]

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        """Offer a variant in which the threads of a block share one reduction."""
        own = state_of(schedule).stages[stage.id]
        if not self._extents or own.body.form or not own.body.reduce or not _is_free(schedule, own):
            return [schedule]
        view = View(schedule.copy(), stage, self.target)
        if not self._worth_sharing(view):
            return [schedule]
        site = consumers.shared_site(view)
        team = self._join_consumer(view, site) if site else self._stand_alone(view)
        teamwork.bind_reduction(view, team)
        return [view.schedule, schedule] if _is_likely(view) else [schedule, view.schedule]

    def _worth_sharing(self, view: View) -> bool:
        points, length = points_of(view), length_of(view)
        if not points:
            return False
        if has_data_reuse(view.body, view.schedule.workload):
            return points < length and points <= self.target.block_limit
        return length > 1 or not all(isinstance(axis.extent, Const) for axis in view.body.reduce)

    def _sample_team(self, view: View) -> int:
        return view.choose("team", near(teamwork.likely_team(view), self._extents))

    def _stand_alone(self, view: View) -> int:
        team = self._sample_team(view)
        loops = view.schedule.get_loops(view.stage)
        spatial = [loop for loop in loops if not loop.reduces]
        if spatial and loops[: len(spatial)] == spatial:
            teamwork.bind_rows(view, spatial, teamwork.rows_per_block(view, points_of(view), team))
        return team

    def _join_consumer(self, view: View, site: Loop) -> int:
        schedule = view.schedule
        team, rows = consumers.threads_around(schedule, site)
        if team is None:
            team = self._sample_team(view)
            site, rows = consumers.bind(view, site, team, rows)
        schedule.set_scope(view.stage, 0, "shared")
        schedule.compute_at(view.stage, site)
        spatial = [loop for loop in schedule.get_loops(view.stage) if not loop.reduces]
        teamwork.bind_rows(view, spatial, rows or 1)
        return team


def _is_free(schedule: Schedule, stage: StageState) -> bool:
    """Its loops may have been split or reordered, but nothing else."""
    plain = all(stage.loops[number].kind is LoopKind.SERIAL for number in stage.leaves)
    return plain and stage.site is None and stage.id not in state_of(schedule).attached


def _is_likely(view: View) -> bool:
    """Threads along the reduction read side by side only if its operand lies that way."""
    if points_of(view) < 8:
        return length_of(view) > 8
    shared = all(reuse_of(view, load) > 4 for load in view.operands)
    return is_contiguous_along(view, view.reduce) and length_of(view) >= 16 and not shared
