"""Overlapped tiles for the stages of an image pipeline that inlining would repeat too often.

for tiles of the last stage:        blockIdx.x
  each earlier stage:               the tile and its margin, by all threads, in shared memory
  for threads:                      a warp along each row, and a few rows for each thread
"""

import math

from metasched.ir.nodes import Const
from metasched.rules.gpu.auto_bind import unroll_short_reduction
from metasched.rules.gpu.traits import length_of, points_of
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.analysis.summary import demanded_region, nest_of
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.target.gpus import WARP
from metasched.target.target import Target

_THREAD_ROWS = 8
_ROWS_PER_THREAD = {1: 0.3, 2: 1, 4: 0.7}
_MOST_CHANNELS, _SHORTEST_SIDE, _LARGEST_WINDOW = 4, 8, 49
# How many times over a stage's points may be computed, since margins overlap.
_MOST_REPEATS = 2
_MOST_STAGES = 8
# So that a multiprocessor holds several blocks.
_SHARE_OF_MEMORY = 0.25


class GpuPipelineFusion(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        return [schedule]

    def finish(self, schedule: Schedule) -> None:
        """It waits until all stages are visited, and takes those that were not inlined."""
        if self.target.block_limit < WARP:
            return
        for stage in reversed(schedule.get_stages()):
            view = _stencil(schedule, stage, self.target)
            if not view or not _sides(view) or not schedule.get_producers(stage):
                continue
            trial = View(schedule.copy(), stage, self.target)
            can_fuse = _Tiles(trial, max(_ROWS_PER_THREAD)).take_producers()
            if can_fuse and view.choose("fuses", {True: 1, False: 0.3}):
                _Tiles(view, view.choose("rows_per_thread", _ROWS_PER_THREAD)).take_producers()


def _stencil(schedule: Schedule, stage: Stage, target: Target) -> View | None:
    """A stage with no place yet, that is elementwise or reduces a small window at each call."""
    state = state_of(schedule)
    own = state.stages[stage.id]
    if own.site or stage.id in state.attached or own.body.is_ragged or own.body.outputs[0].constant:
        return None
    view = View.of(schedule, stage, target)
    return view if view and length_of(view) <= _LARGEST_WINDOW else None


def _sides(view: View) -> list[int]:
    """The axes of an image's rows and columns, or none."""
    sides = [axis for axis in view.spatial if view.sizes[axis] > _MOST_CHANNELS][-2:]
    are_long = len(sides) == 2 and all(view.sizes[axis] >= _SHORTEST_SIDE for axis in sides)
    return sides if are_long else []


class _Tiles:
    """Tiles the last stage at once."""

    def __init__(self, view: View, rows_per_thread: int) -> None:
        self._view, self._schedule = view, view.schedule
        schedule, (down, across) = view.schedule, _sides(view)
        thread_rows = min(_THREAD_ROWS, view.target.block_limit // WARP)
        rows, row_thread, row = schedule.split(
            view.loops[down], [None, thread_rows, rows_per_thread]
        )
        columns, column_thread = view.split(view.loops[across], WARP)
        others = [axis for axis in view.spatial if axis not in (down, across)]
        # Channels often share a producer, so a thread takes them all.
        channels = [view.loops[axis] for axis in others if view.sizes[axis] <= _MOST_CHANNELS]
        blocks = [view.loops[axis] for axis in others if view.sizes[axis] > _MOST_CHANNELS]
        schedule.reorder(*blocks, rows, columns, row_thread, column_thread, row, *channels)
        self._block: Loop = schedule.fuse(*blocks, rows, columns)
        self._threads = thread_rows * WARP
        schedule.bind(self._block, "blockIdx.x")
        schedule.bind(schedule.fuse(row_thread, column_thread), "threadIdx.x")
        if channels and schedule.get_extent(channels[-1]):
            schedule.unroll(channels[-1])
        unroll_short_reduction(view, _MOST_CHANNELS if channels else 1)

    def take_producers(self) -> bool:
        """Each joins if all its readers have, and its margin is small. Gives whether any did."""
        schedule, target = self._schedule, self._view.target
        room, inside = _SHARE_OF_MEMORY * target.gpu.shared_bytes, {self._view.stage}
        for stage in reversed(schedule.get_stages()):
            readers = schedule.get_consumers(stage)
            if not readers or not inside.issuperset(readers) or len(inside) == _MOST_STAGES:
                continue
            view = _stencil(schedule, stage, target)
            if view and _sides(view) and (size := self._tile_bytes(view)) <= room:
                self._place(stage)
                inside.add(stage)
                room -= size
        return len(inside) > 1

    def _tile_bytes(self, view: View) -> float:
        """Infinite if the stage should keep a kernel of its own."""
        state = state_of(self._schedule)
        own = state.stages[view.stage.id]
        readers = [nest_of(state, state.stages[id]) for id in state.consumers(own)]
        widths = [window.width for window in demanded_region(own, self._block.site, readers)]
        points = math.prod(width.hi for width in widths)
        repeats = points * self._schedule.typical_extent(self._block) / points_of(view)
        is_fixed = all(isinstance(width, Const) for width in widths)
        if own.is_output or not is_fixed or repeats > _MOST_REPEATS:
            return math.inf
        return points * sum(buffer.dtype.itemsize for buffer in own.body.outputs)

    def _place(self, stage: Stage) -> None:
        schedule = self._schedule
        schedule.set_scope(stage, 0, "shared")
        schedule.compute_at(stage, self._block)
        view = View(schedule, stage, self._view.target)
        points = schedule.fuse(*(view.loops[axis] for axis in view.spatial))
        schedule.bind(view.split(points, self._threads)[1], "threadIdx.x")
        unroll_short_reduction(view, 1)
