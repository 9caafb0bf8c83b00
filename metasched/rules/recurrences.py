"""Tiling a recurrence, so that each thread takes a part of the state through all steps.

    for tiles of the axes along which no step reads:    fused, and shared among threads
      for steps:
        the step's other stages, which the other rules tile
        the tile's next state, in vectors
        the results of this step, so that no state is stored for each

Where such tiles are too few, or each would read more weights than fit a core's cache, the threads
share each step instead.
"""

import math

from metasched.integers import ceil_div, round_up
from metasched.rules.auto_inline import AutoInline
from metasched.rules.parallel_vectorize_unroll import vector_axis_last
from metasched.rules.rule import TargetRule
from metasched.rules.state_lanes import MOST_UNROLLED_POINTS, StateLanes
from metasched.rules.steps import (
    follow_steps,
    independent_axes,
    inline_step,
    matching_axes,
    recurrences_to_plan,
    step_weights,
)
from metasched.rules.view import View, vector_work
from metasched.schedule.analysis.recurrences import reads_other_points
from metasched.schedule.analysis.summary import group_of
from metasched.schedule.analysis.work import buffer_bytes
from metasched.schedule.core import state_of
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule

_TASKS_PER_THREAD = 4
# Enough chains of steps side by side that none waits for its own last result.
_VECTORS_IN_FLIGHT = 4
# In vector instructions, above which threads may share one step's own stage.
_LONG_STEP = 1 << 14
_SMALL_STEP = 64


class Recurrences(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        for loop in recurrences_to_plan(schedule, stage):
            inline_step(schedule, loop, AutoInline())
            follow_steps(schedule, loop)
            if view := View.of(schedule, loop, self.target, Recurrent):
                _tile(view)
        return [schedule]


def _tile(view: View) -> None:
    schedule, axes = view.schedule, independent_axes(view)
    has_weights = _has_large_weights(view, axes)
    threaded = bool(axes) and view.target.threads > 1 and (has_weights or view.wants_threads())
    across = None if has_weights else _axis_for_lanes(view, axes)
    lanes = None if across is None else StateLanes(view, across)
    if has_weights:
        sizes = _tiles_with_weights(view, axes) if threaded else {}
    else:
        sizes = _tiles_without_weights(view, axes, threaded=threaded)
    steps, tiles = view.loops[0], list[Loop]()
    for axis, size in sizes.items():
        outer, view.loops[axis] = view.split(view.loops[axis], size)
        view.sizes[axis] = min(size, view.sizes[axis])
        tiles.append(outer)
    schedule.reorder(*tiles, steps, *view.loops[1:])
    if threaded and tiles:
        tiles = [view.share(tiles)]
    if lanes:
        lanes.apply(tiles[-1])
    else:
        _vectorize(view, may_share=not (threaded and tiles))
    _keep_in_registers(view, steps)


def _has_large_weights(view: View, axes: list[int]) -> bool:
    """Whether a step has a product that fills vectors with one sequence alone."""
    weights = step_weights(state_of(view.schedule), view.stage)
    return bool(weights) and _points_of_sequence(view, axes) >= view.lanes


def _points_of_sequence(view: View, axes: list[int]) -> int:
    return math.prod(view.sizes[axis] for axis in view.spatial[1:] if axis not in axes)


def _axis_for_lanes(view: View, axes: list[int]) -> int | None:
    """An independent one that is not the last, if that one's short rows would waste vectors."""
    long = [axis for axis in axes if 2 * view.sizes[axis] >= view.lanes]
    row = math.prod(view.sizes[long[-1] + 1 : len(view.spatial)]) if long else 1
    if row == 1 or row > 16 * MOST_UNROLLED_POINTS:
        return None
    liking = 2 if view.sizes[view.spatial[-1]] <= MOST_UNROLLED_POINTS else 0.5
    return long[-1] if view.choose("lanes_across", {True: liking, False: 1}) else None


def _keep_in_registers(view: View, steps: Loop) -> None:
    """Two copies of a small state take turns. With two steps unrolled, each has fixed places."""
    state = state_of(view.schedule)
    carried, *_ = group_of(state, view.stage.id).carried.values()
    is_small = carried.size.hi <= 4 * view.target.vector_registers * view.lanes
    if carried.region[0].width.hi == 2 and is_small and view.body.size <= _SMALL_STEP:
        view.schedule.unroll(view.split(steps, 2)[1])


def _tiles_with_weights(view: View, axes: list[int]) -> dict[int, int]:
    """As few as the threads need, since each reads its weights again in every step."""
    workload, target = view.schedule.workload, view.target
    own_weights = [axis for axis in axes if _chooses_weights(view, axis)]
    sizes, sets = dict.fromkeys(own_weights, 1), math.prod(view.sizes[x] for x in own_weights)
    tasks = sets
    for axis in [axis for axis in axes if axis not in own_weights]:
        if tasks < target.threads:
            sizes[axis] = ceil_div(view.sizes[axis], ceil_div(target.threads, tasks))
            tasks *= ceil_div(view.sizes[axis], sizes[axis])
    buffers = {load.source for _, load in step_weights(state_of(view.schedule), view.stage)}
    each_set = sum(buffer_bytes(buffer, workload) for buffer in buffers) / sets
    # Threads that share a step each keep a part of the weights in their own cache.
    reads_twice = tasks > sets and each_set > target.l2_bytes
    liking = 0.5 if reads_twice or 2 * tasks <= target.threads else 2
    return sizes if view.choose("tiles", {True: liking, False: 1}) else {}


def _chooses_weights(view: View, axis: int) -> bool:
    """Whether the points along the axis have their own, as an LSTM's two directions do."""
    axes = matching_axes(view, axis)
    return any(
        stage.id in axes and stage.body.spatial[axes[stage.id]].variable in load.variables
        for stage, load in step_weights(state_of(view.schedule), view.stage)
    )


def _tiles_without_weights(view: View, axes: list[int], *, threaded: bool) -> dict[int, int]:
    """A tile's state stays in the nearest cache, and its rows are as long as that allows."""
    if not axes:
        return {}
    target, points = view.target, math.prod(view.sizes[1:])
    point_bytes = sum(each.dtype.itemsize for each in view.body.outputs)
    room = target.l1_bytes // (4 * point_bytes)
    if threaded:
        room = min(room, ceil_div(points, _TASKS_PER_THREAD * target.threads))
    # Rows that run along the steps are read by as many streams as the tile has rows.
    if any(view.is_contiguous(load, 0) for load in view.operands):
        room = 0
    inner = _points_of_sequence(view, axes)
    likely = max(room // inner, ceil_div(_VECTORS_IN_FLIGHT * view.lanes, inner), view.lanes)
    room = view.choose("tile", {max(int(likely * 2**n), 1): 3 ** -abs(n) for n in range(-2, 3)})
    sizes: dict[int, int] = {}
    for axis in reversed(axes):
        size = ceil_div(view.sizes[axis], ceil_div(view.sizes[axis], max(room, 1)))
        sizes[axis] = round_up(size, view.lanes) if not sizes and size > view.lanes else size
        room //= view.sizes[axis]
    return dict(reversed(sizes.items()))


def _vectorize(view: View, *, may_share: bool) -> None:
    schedule, axes = view.schedule, view.spatial[1:]
    if math.prod(view.sizes[1:]) == 1:
        return
    # A vector that is loaded across two that were just stored has to wait for both.
    if reads_other_points(view.body) and math.prod(view.sizes[1:]) <= MOST_UNROLLED_POINTS:
        for loop in view.loops[1:]:
            if schedule.get_extent(loop):
                schedule.unroll(loop)
        return
    *outer, lanes = vector_axis_last(view, axes)
    if may_share and vector_work(view.body, math.prod(view.sizes[1:]), view.target) >= _LONG_STEP:
        strips, lanes = view.split(lanes, _LONG_STEP // _TASKS_PER_THREAD)
        view.share([*outer, strips])
    elif outer and 1 < (schedule.get_extent(outer[-1]) or 0) <= MOST_UNROLLED_POINTS // 2:
        schedule.unroll(outer[-1])
    schedule.vectorize(lanes)
