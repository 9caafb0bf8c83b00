"""Vectors across a recurrence's independent axis, so that each lane has a small state of its own.

    for vectors of the tile:
      for the state's other axes, unrolled:     shifts and sums along them then need no shuffle
        for lanes:

Whatever is stored inside the steps is laid out with that axis last.
"""

import math
from collections.abc import Sequence

from metasched.ir.nodes import Load
from metasched.rules.steps import matching_axes, step_stages
from metasched.rules.view import View
from metasched.schedule.body import Role
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage

MOST_UNROLLED_POINTS = 16
_MOST_UNROLLED_NODES = 1024


class StateLanes:
    """It is made before the recurrence is tiled."""

    def __init__(self, view: View, axis: int) -> None:
        self._view, self._axis = view, axis
        self._axes = matching_axes(view, axis)

    def apply(self, tile: Loop) -> None:
        """`tile` is the loop just outside the steps."""
        view, schedule = self._view, self._view.schedule
        _vectorize_across(view, self._axis, view.spatial[1:], tile)
        for own in step_stages(state_of(schedule), view.stage):
            member = View.of(schedule, Stage(own.id, own.name, schedule.workload), view.target)
            if member and own.id in self._axes and not own.body.is_ragged:
                _vectorize_across(member, self._axes[own.id], range(len(member.sizes)), tile)


def _vectorize_across(view: View, axis: int, axes: Sequence[int], tile: Loop) -> None:
    schedule, own = view.schedule, state_of(view.schedule).stages[view.stage.id]
    vectors, lanes = view.split(view.loops[axis], view.lanes)
    others = [view.loops[each] for each in axes if each != axis]
    rolled, unrolled = list(others), list[Loop]()
    most = min(MOST_UNROLLED_POINTS, _MOST_UNROLLED_NODES // view.body.size)
    while (
        rolled
        and math.prod(schedule.get_extent(x) or most + 1 for x in (rolled[-1], *unrolled)) <= most
    ):
        unrolled.insert(0, rolled.pop())
    spatial = [loop for loop in rolled if not loop.reduces]
    schedule.reorder(*spatial, vectors, *rolled[len(spatial) :], *unrolled, lanes)
    for loop in unrolled:
        schedule.unroll(loop)
    schedule.vectorize(lanes)
    if not own.is_output and _stays_in_steps(view):
        schedule.set_layout(view.stage, _layout(len(view.spatial), axis, view.lanes))
    for load in view.operands:
        _transpose_parameter(view, load, axis, tile)


def _stays_in_steps(view: View) -> bool:
    state = state_of(view.schedule)
    own = state.stages[view.stage.id]
    return bool(own.body.form) or all(state.stages[id].site for id in state.consumers(own))


def _layout(rank: int, axis: int, lanes: int) -> list[tuple[int, int]]:
    return [*((n, lanes if n == axis else 1) for n in range(rank)), (axis, 1)]


def _transpose_parameter(view: View, load: Load, axis: int, tile: Loop) -> None:
    """What all steps read, and would have to gather, is copied once for each tile."""
    position = view.plain_position(load, axis)
    if position is None or view.uses(load, 0) or load.source.role is Role.CARRIED:
        return
    if not view.is_contiguous(load, axis):
        copy = view.cache(load)
        view.schedule.set_layout(copy, _layout(len(load.args), position, view.lanes))
        if not load.source.constant:
            view.schedule.compute_at(copy, tile)
