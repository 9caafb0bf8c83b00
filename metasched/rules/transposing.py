"""Tiles for elementwise stages that read along one axis and write along another.

Unrolling the read's axis lets lowering transpose the tile in registers, and so avoid gathers.
"""

from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.analysis.access import INTERLEAVED_STRIDES, Contiguous, Strided
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule

_VECTORS_PER_BLOCK = 64
_MOST_UNROLLED_NODES = 1024


class Transposing(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = View.of(schedule, stage, self.target)
        if view and _interleaves(view):
            _interleave(view)
            return [schedule]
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


def _interleaves(view: View) -> bool:
    """Whether its short last axis takes turns among rows that it reads, as a shuffle does."""
    if view.reduce or len(view.spatial) < 2:
        return False
    *_, read, written = view.spatial
    is_short = view.sizes[written] in INTERLEAVED_STRIDES and not view.is_open(written)
    is_across = any(view.is_scattered(x, written) for x in view.operands)
    reads_rows = all(view.access_speed(x, read) == 1 for x in view.operands)
    return is_short and is_across and reads_rows and view.sizes[read] >= view.lanes


def _interleave(view: View) -> None:
    """Each vector of the rows is made for all turns, which lowering then stores as one run."""
    *outer, read, turns = view.loops
    threaded = view.wants_threads()
    vectors, lanes = view.split(read, view.lanes)
    view.schedule.reorder(vectors, turns, lanes)
    view.schedule.unroll(turns)
    view.schedule.vectorize(lanes)
    if threaded:
        view.share(outer or [vectors])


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
