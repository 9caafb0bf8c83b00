"""Letting the threads of a block share one reduction, inside its consumer where that can be."""

import math
import warnings
from collections.abc import Iterable
from numbers import Integral

from metasched.errors import ArgumentError, TuningWarning
from metasched.ir.nodes import Const
from metasched.rules.gpu import teamwork
from metasched.rules.gpu.traits import (
    has_data_reuse,
    is_contiguous_along,
    length_of,
    near,
    points_of,
    vector_width,
)
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.core import loop_at, state_of
from metasched.schedule.gpu.launch import launch_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.primitives.placement import demand_sites
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import LoopKind, Site, StageState
from metasched.schedule.summary import group_of, nest_of
from metasched.schedule.typical import typical_extents, typical_value
from metasched.target.target import Target

_THREAD_EXTENTS = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
# Results that wait in shared memory for the consumer.
_MOST_RESULTS_IN_A_BLOCK = 1024
# Each change to a kernel analyses all of its stages again.
_MOST_STAGES_IN_A_KERNEL = 12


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
        if not self._extents or not own.body.reduce or not _is_free(schedule, own):
            return [schedule]
        view = View(schedule.copy(), stage, self.target)
        if not self._worth_sharing(view):
            return [schedule]
        site = _place_with_consumer(view)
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
        state = state_of(schedule)
        kernel = group_of(state, state.root_of(state.stages[site.stage.id]))
        bound = {loop.thread for nest in kernel.nests.values() for loop in nest.loops}
        team, rows, _ = launch_of(kernel).block
        if "threadIdx.x" not in bound:
            team = self._sample_team(view)
            site, rows = _bind_consumer(view, site, team, free_rows="threadIdx.y" not in bound)
        schedule.set_scope(view.stage, 0, "shared")
        schedule.compute_at(view.stage, site)
        spatial = [loop for loop in schedule.get_loops(view.stage) if not loop.reduces]
        teamwork.bind_rows(view, spatial, rows)
        return team


def _is_free(schedule: Schedule, stage: StageState) -> bool:
    """Its loops may have been split or reordered, but nothing else."""
    plain = all(stage.loops[number].kind is LoopKind.SERIAL for number in stage.leaves)
    return plain and stage.site is None and stage.id not in state_of(schedule).guests


def _is_likely(view: View) -> bool:
    """Threads along the reduction read side by side only if its operand lies that way."""
    if points_of(view) < 8:
        return length_of(view) > 8
    shared = all(view.reuse(load) > 4 for load in view.operands)
    return is_contiguous_along(view, view.reduce) and length_of(view) >= 16 and not shared


def _place_with_consumer(view: View) -> Loop | None:
    """The deepest leading spatial loop, around all consumers, at which nothing is repeated."""
    schedule, workload = view.schedule, view.schedule.workload
    state = state_of(schedule)
    own = state.stages[view.stage.id]
    consumers = sorted(state.consumers(own), key=state.order.index)
    if not consumers or own.is_output or own.leaves != own.roots:
        return None
    kernel = group_of(state, state.root_of(state.stages[consumers[0]]))
    members = [nest.stage for nest in kernel.nests.values()]
    if len(members) >= _MOST_STAGES_IN_A_KERNEL or any(
        each.follows or has_data_reuse(each.body, workload) for each in members
    ):
        return None
    deepest: Site | None = None
    trips = 1
    for site, region in demand_sites(state, own).items():
        host = state.stages[site.stage]
        info = host.loops[site.loop]
        trips *= typical_extents(nest_of(state, host), workload)[site.loop]
        results = math.prod(typical_value(window.width, workload) for window in region)
        # A last block that is only partly filled repeats nothing.
        repeats = trips * results >= 2 * points_of(view)
        if info.reduces or repeats or info.thread == "threadIdx.x" or site.stage != kernel.root:
            break
        if info.kind in (LoopKind.SERIAL, LoopKind.THREAD) and all(
            window.width.hi <= _MOST_RESULTS_IN_A_BLOCK for window in region
        ):
            deepest = site if results <= _MOST_RESULTS_IN_A_BLOCK else deepest
    if deepest is None or not _can_be_bound(members[0], kernel_has_threads=len(members) > 1):
        return None
    return loop_at(schedule, deepest)


def _can_be_bound(consumer: StageState, *, kernel_has_threads: bool) -> bool:
    infos = [consumer.loops[number] for number in consumer.leaves]
    bound = any(info.thread == "threadIdx.x" for info in infos)
    return bound or (infos[-1].kind is LoopKind.SERIAL and not kernel_has_threads)


def _bind_consumer(view: View, site: Loop, team: int, *, free_rows: bool) -> tuple[Loop, int]:
    """Split and bind the innermost loop. Gives the reduction's site, and the rows of a block."""
    schedule = view.schedule
    consumer = View(schedule, site.stage, view.target)
    loops = schedule.get_loops(site.stage)
    if site == loops[-1]:
        site, threads = view.split(site, team)
        schedule.bind(threads, "threadIdx.x")
        return site, 1
    infos = state_of(schedule).stages[site.stage.id].loops
    inside = loops[loops.index(site) + 1 :]
    alike = all(x.reduces == loops[-1].reduces and not infos[x.number].thread for x in inside)
    plain = alike and all(infos[x.number].kind is LoopKind.SERIAL for x in inside)
    innermost = schedule.fuse(*inside) if plain else loops[-1]
    ample = schedule.typical_extent(innermost) >= team * view.lanes
    teamwork.deal_out(
        view, innermost, team, vector_width(consumer, "vector", innermost, likely=ample)
    )
    if not free_rows or infos[site.number].kind is not LoopKind.SERIAL:
        return site, 1
    if (rows := teamwork.rows_per_block(view, schedule.typical_extent(site), team)) > 1:
        site, inner = view.split(site, rows)
        schedule.bind(inner, "threadIdx.y")
    return site, rows
