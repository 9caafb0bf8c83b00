"""Tiles for elementwise stages that read along one axis and write along another.

Unrolling the read's axis lets lowering transpose the tile in registers, and so avoid gathers.
"""

from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.analysis.access import Contiguous, Strided
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule

_VECTORS_PER_BLOCK = 64
_MOST_UNROLLED_NODES = 1024


class Transposing(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = View.of(schedule, stage, self.target)
        if not view or (read := transposed_axis(view)) is None:
            return [schedule]
        written = view.spatial[-1]
        piece = max(view.piece_length(x) for x in view.operands if view.is_scattered(x, written))
        if view.sizes[read] < piece or 2 * view.sizes[written] < view.lanes:
            return [schedule]
        threaded = view.wants_threads()
        heights = {
            piece * n: weight
            for n, weight in {1: 0.5, 2: 0.5, 4: 1}.items()
            if n == 1 or piece * n <= min(view.sizes[read], _MOST_UNROLLED_NODES // view.body.size)
        }
        strips, rows = view.split(view.loops[read], view.choose("transposed_rows", heights))
        vectors, lanes = view.split(view.loops[written], view.lanes)
        blocks, vectors = view.tile(vectors, "transposed_block", _VECTORS_PER_BLOCK)
        outer = [view.loops[axis] for axis in view.spatial if axis not in (read, written)]
        schedule.reorder(*outer, blocks, strips, vectors, rows, lanes)
        schedule.unroll(rows)
        schedule.vectorize(lanes)
        if threaded:
            view.share([*outer, blocks, strips])
        return [schedule]


def transposed_axis(view: View) -> int | None:
    """Of an elementwise stage: the axis of a read that is scattered along the written one."""
    if view.reduce or len(view.spatial) < 2:
        return None
    across = [x for x in view.operands if view.is_scattered(x, view.spatial[-1])]
    for axis in view.spatial:
        # A piece of neighbouring elements serves whichever way the axis runs through it.
        if any(view.access(load, axis) in (Contiguous(), Strided(-1)) for load in across):
            return axis
    return None
