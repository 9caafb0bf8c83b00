"""A recurrence as one kernel, which runs all its steps and the results that follow them.

    for tiles, in blocks and threads:       for tiles, in blocks:
      state in registers                      state in shared memory
      for steps:                              for steps:
        each stage, unrolled                    each stage, dealt out to the threads

Tiles lie along the axes on which no step reads. A thread takes one if it is small.
"""

import math
from contextlib import suppress
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.rules.gpu import teamwork
from metasched.rules.gpu.inline import GpuInline
from metasched.rules.gpu.traits import (
    is_contiguous_along,
    length_of,
    near,
    points_of,
    powers_of_two,
)
from metasched.rules.rule import TargetRule
from metasched.rules.steps import (
    follow_steps,
    independent_axes,
    inline_step,
    recurrences_to_plan,
)
from metasched.rules.view import View
from metasched.schedule.analysis.nest import whole_region
from metasched.schedule.analysis.summary import Group, group_of, nest_of
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.core import state_of
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.gpu.launch import checked_launch
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.target.gpus import MAX_BLOCK, WARP

_USUAL_THREADS = 128
# What a thread may keep, and the terms of one step up to which it is likely to take a tile alone.
_MOST_OWN_BYTES, _FEW_TERMS = 768, 256
_MOST_UNROLLED_NODES = 4096
_MOST_UNROLLED_STEPS = 8
_TERMS_PER_THREAD = 16


class GpuRecurrences(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        for loop in recurrences_to_plan(schedule, stage):
            inline_step(schedule, loop, GpuInline())
            # Here a scan, a scatter or a ranking would have one thread, and not a kernel.
            follow_steps(schedule, loop, forms_too=False)
            if view := View.of(schedule, loop, self.target, Recurrent):
                _plan(view)
            else:
                _keep_in_block(schedule, loop)
        return [schedule]


def _plan(view: View) -> None:
    axes = independent_axes(view)
    terms = _terms_in_a_thread(view, axes)
    liking = terms and (3 if terms <= _FEW_TERMS else 0.3)
    if liking and view.choose("alone", {True: liking, False: 1}):
        _tiles_in_threads(view, axes)
    else:
        _tiles_in_blocks(view, axes)


def _kernel(schedule: Schedule, loop: Stage) -> Group:
    return group_of(state_of(schedule), loop.id)


def _step_stages(schedule: Schedule, loop: Stage) -> list[Stage]:
    members = _kernel(schedule, loop).nests
    return [each for each in reversed(schedule.get_stages()) if each.id in members and each != loop]


def _moved_outside(schedule: Schedule, loop: Stage, tiles: list[Loop]) -> None:
    schedule.reorder(*tiles, *(each for each in schedule.get_loops(loop) if each not in tiles))


def _terms_in_a_thread(view: View, axes: list[int]) -> int | None:
    """Of one step of the smallest tile. None if a thread's registers cannot hold that."""
    trial, workload = view.schedule.copy(), view.schedule.workload
    with suppress(ScheduleError):
        _moved_outside(trial, view.stage, [view.loops[axis] for axis in axes])
        kernel = _kernel(trial, view.stage)
        launch = checked_launch(kernel, view.target)
        if launch.private_bytes <= _MOST_OWN_BYTES and not launch.spilled:
            around = len(axes) + 1
            return sum(
                math.prod(
                    typical_value(x.extent, workload) for x in (nest.outer + nest.loops)[around:]
                )
                for nest in kernel.nests.values()
            )
    return None


def _tiles_in_threads(view: View, axes: list[int]) -> None:
    schedule, target = view.schedule, view.target
    if axes:
        tiles = [view.loops[axis] for axis in axes]
        _moved_outside(schedule, view.stage, tiles)
        # Small blocks spread few tiles over more multiprocessors.
        spread = math.prod(view.sizes[axis] for axis in axes) / target.gpu.multiprocessors
        counts = near(
            min(spread, _USUAL_THREADS), powers_of_two(WARP, min(target.block_limit, 256))
        )
        blocks, threads = view.split(schedule.fuse(*tiles), view.choose("threads", counts))
        schedule.bind(blocks, "blockIdx.x")
        schedule.bind(threads, "threadIdx.x")
    own = [view.loops[axis] for axis in view.spatial[1:] if axis not in axes]
    nodes = _unroll(schedule, view.stage, own)
    for stage in _step_stages(schedule, view.stage):
        nodes += _unroll(schedule, stage, schedule.get_loops(stage))
    # The loads of later steps can then start early, and two copies of the state have fixed places.
    most = min(max(_MOST_UNROLLED_NODES // nodes, 1), _MOST_UNROLLED_STEPS, view.sizes[0])
    if (count := view.choose("unroll", near(4, powers_of_two(1, most)))) > 1:
        schedule.unroll(view.split(view.loops[0], count)[1])


def _unroll(schedule: Schedule, stage: Stage, loops: list[Loop]) -> int:
    """Registers have no addresses, so only unrolled loops can index them. Gives the code's size."""
    body = state_of(schedule).stages[stage.id].body
    nodes, is_plain = body.size, body.form is None or isinstance(body.form, Recurrent)
    for loop in reversed(loops if is_plain else []):
        extent = schedule.get_extent(loop)
        if not extent or nodes * extent > _MOST_UNROLLED_NODES:
            break
        if extent > 1:
            schedule.unroll(loop)
            nodes *= extent
    return nodes


class _Threads(NamedTuple):
    """Of a block. Each row of its tile has `warps` of `width` threads, along y and x."""

    rows: int
    warps: int
    width: int


def _tiles_in_blocks(view: View, axes: list[int]) -> None:
    schedule, target = view.schedule, view.target
    points = math.prod(view.sizes[axis] for axis in view.spatial[1:] if axis not in axes)
    width, rows = powers_of_two(1, min(2 * points - 1, WARP, target.block_limit))[-1], 1
    tiled: list[Loop] = []
    if axes:
        most = min(view.sizes[axes[-1]], MAX_BLOCK[2], target.block_limit // width)
        rows = view.choose("rows", near(_USUAL_THREADS / points, powers_of_two(1, most)))
        *tiles, last = (view.loops[axis] for axis in axes)
        last, *tiled = view.split(last, rows)
        _moved_outside(schedule, view.stage, [*tiles, last])
        schedule.bind(schedule.fuse(*tiles, last), "blockIdx.x")
    _keep_in_block(schedule, view.stage)
    stages = _step_stages(schedule, view.stage)
    views = [each for stage in stages if (each := View.of(schedule, stage, target))]
    wanted = max([points, *(_useful_threads(each) / rows for each in views)])
    counts = powers_of_two(1, target.block_limit // (rows * width))
    threads = _Threads(rows, view.choose("warps", near(wanted / width, counts)), width)

    own = [view.loops[axis] for axis in view.spatial[1:] if axis not in axes]
    _deal_out(view, _row_points(view, own, tiled, rows), threads)
    for each in views:
        _share_stage(each, threads)


def _keep_in_block(schedule: Schedule, loop: Stage) -> None:
    """A stage that then binds no threads is computed once, and not by each of them."""
    for stage in _step_stages(schedule, loop):
        if state_of(schedule).stages[stage.id].on_demand:
            schedule.set_scope(stage, 0, "shared")


def _may_have_teams(view: View) -> bool:
    return length_of(view) >= WARP // 2 and not view.body.is_ragged


def _useful_threads(view: View) -> float:
    share = length_of(view) / _TERMS_PER_THREAD if _may_have_teams(view) else 1
    return points_of(view) * max(share, 1)


def _share_stage(view: View, threads: _Threads) -> None:
    """A warp shares a reduction if its operand lies that way, or if the results are too few."""
    state = state_of(view.schedule)
    own = state.stages[view.stage.id]
    region, domain = nest_of(state, own).region, whole_region(own)
    whole = [view.loops[axis] for axis in view.spatial if region[axis] == domain[axis]]
    tiled = [view.loops[axis] for axis in view.spatial if view.loops[axis] not in whole]
    points = _row_points(view, whole, tiled, threads.rows)
    if _may_have_teams(view) and threads.width > 1:
        are_few = points_of(view) <= threads.rows * threads.warps
        likely = are_few or is_contiguous_along(view, view.reduce)
        if view.choose("teams", {True: 3 if likely else 0.3, False: 1}):
            teamwork.bind_rows(view, points, threads.warps)
            return teamwork.bind_reduction(view, threads.width)
    _deal_out(view, points, threads)


def _row_points(view: View, whole: list[Loop], tiled: list[Loop], rows: int) -> list[Loop]:
    """Binds the loop over the tile's rows. Gives the loops over a row's points, side by side.

    No `tiled` loop is split, since the overhang of a split would read another tile's state.
    """
    schedule = view.schedule
    single = [each for each in whole if schedule.get_extent(each) == 1]
    points = [each for each in whole if each not in single]
    if points:
        schedule.reorder(*tiled, *single, *points)
    for loop in [each for each in tiled if schedule.get_extent(each) == rows > 1][:1]:
        schedule.bind(loop, "threadIdx.z")
    return points


def _deal_out(view: View, loops: list[Loop], threads: _Threads) -> None:
    if loops:
        factors = [None, threads.warps, threads.width]
        _, warps, lanes = view.schedule.split(view.schedule.fuse(*loops), factors)
        view.schedule.bind(warps, "threadIdx.y")
        view.schedule.bind(lanes, "threadIdx.x")
