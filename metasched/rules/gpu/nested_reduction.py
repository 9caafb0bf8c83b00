"""A reduction nested in another, in one kernel, so that the groups' sums never reach memory.

for blocks of points:                   bound to blockIdx.x
  for points:                           bound to threadIdx.y
    for groups:                         neighbouring threads take neighbouring ones
      the inner reduction, for a few rows that share their weights
"""

import math

from metasched.rules.gpu.traits import near, powers_of_two
from metasched.rules.nested import NestedView, view_to_tile
from metasched.rules.rule import TargetRule
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule
from metasched.target.gpus import WARP

_USUAL_THREADS = 128
_MOST_ROWS = 8
_MOST_UNROLLED_NODES = 1 << 13


class NestedReduction(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = view_to_tile(schedule, stage, self.target)
        if not isinstance(view, NestedView) or view.outer.is_attached or not view.spatial:
            return [schedule]
        points, tile = {axis: view.loops[axis] for axis in view.spatial}, {}
        for axis, size in _sample_rows(view).items():
            points[axis], tile[axis] = view.split(points[axis], size)
        *outer_groups, groups = (view.loops[axis] for axis in view.groups)
        order = [*points.values(), *view.single_loops, *outer_groups, groups, *tile.values()]
        schedule.reorder(*order)

        limit = self.target.block_limit
        teams = powers_of_two(1, min(WARP, limit, view.sizes[view.groups[-1]]))
        team = view.choose("team", near(WARP, teams))
        height = view.choose("height", near(_USUAL_THREADS / team, powers_of_two(1, limit // team)))
        blocks, members = view.split(schedule.fuse(*points.values()), height)
        _, lanes = view.split(groups, team)
        schedule.bind(blocks, "blockIdx.x")
        schedule.bind(members, "threadIdx.y")
        schedule.bind(lanes, "threadIdx.x")
        for loop in tile.values():
            schedule.unroll(loop)
        schedule.set_scope(view.stage, 0, "local")
        schedule.compute_at(view.stage, lanes)
        _unroll_inner(view, list(tile))
        return [schedule]


def _sample_rows(view: NestedView) -> dict[int, int]:
    """Along the shortest axis on which points share an operand, which is then the larger one."""
    sharing = [axis for axis in view.spatial if not all(view.uses(x, axis) for x in view.operands)]
    if len(sharing) < 2:
        return {}
    axis = min(sharing, key=view.sizes.__getitem__)
    heights = powers_of_two(1, min(_MOST_ROWS, view.sizes[axis]))
    return {axis: view.choose("rows", near(_MOST_ROWS, heights))}


def _unroll_inner(view: NestedView, rows: list[int]) -> None:
    """Unrolled terms read whole vectors, and shift their codes by constants."""
    schedule, loops = view.schedule, view.schedule.get_loops(view.stage)
    tile = [loops[axis] for axis in rows]
    schedule.reorder(*(loop for loop in loops if loop not in tile), *tile)
    nodes = view.body.size * math.prod(map(schedule.typical_extent, tile))
    length = max(powers_of_two(1, min(WARP, max(_MOST_UNROLLED_NODES // nodes, 1))))
    for loop in (view.split(loops[-1], length)[1], *tile):
        schedule.unroll(loop)
