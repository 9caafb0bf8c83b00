"""A top-k or a sort on a GPU: a thread for each short row, or for each part of a long one."""

import math

from metasched.ir.limits import MAX_RANK
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.forms.ranking import Ranking
from metasched.schedule.handles import Stage
from metasched.schedule.merge_tree import merge_tree
from metasched.schedule.schedule import Schedule

# A thread keeps its best terms in its own memory, and moves them all to insert one.
_MOST_KEPT_BY_A_THREAD = 64
_PART_SIZES = (8, 16, 32, 64, 256, 1024)
_LIKELY_MOVES = 256
_WAYS = {4: 0.5, 8: 0.8, 16: 1, 32: 0.5}
_MERGING_THREADS = {64: 0.7, 128: 1, 256: 0.7}
_THREADS_PER_MULTIPROCESSOR = 64


class GpuRankRows(TargetRule):
    """It leaves the loops over rows outermost, for `AutoBind`."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = View.of(schedule, stage, self.target, Ranking)
        if not view or view.is_attached:
            return [schedule]
        assert isinstance(view.body.form, Ranking)
        ranks = view.body.point.index(view.body.form.rank)
        rows = [axis for axis in view.spatial if axis != ranks]
        # Stages that a primitive made, the parts among them, come after the workload's.
        is_own = stage.id < len(schedule.workload.definitions) and len(view.spatial) < MAX_RANK
        if is_own and (part := view.choose("part", self._part_sizes(view, ranks, rows))):
            ways, threads = view.choose("ways", _WAYS), view.choose("merging", _MERGING_THREADS)
            for merge in merge_tree(schedule, stage, part, ways):
                _give_each_point_a_thread(schedule, merge, min(threads, self.target.block_limit))
        elif rows and ranks < rows[-1]:
            schedule.reorder(*(view.loops[axis] for axis in (*rows, ranks)))
        return [schedule]

    def _part_sizes(self, view: View, ranks: int, rows: list[int]) -> dict[int, float]:
        """With their weights. 0 stands for whole rows."""
        most_kept, longest = view.body.spatial[ranks].extent.hi, view.body.reduce[0].extent.hi
        kept, length = view.sizes[ranks], view.sizes[-1]

        def weight(size: int) -> float:
            return float(2 ** -abs(math.log2(size * min(kept, size) / _LIKELY_MOVES)))

        fitting = [n for n in _PART_SIZES if min(most_kept, n) <= _MOST_KEPT_BY_A_THREAD]
        sizes = {size: weight(size) for size in fitting if size < longest}
        if most_kept <= _MOST_KEPT_BY_A_THREAD:
            enough = self.target.gpu.multiprocessors * _THREADS_PER_MULTIPROCESSOR
            fills_gpu = math.prod(view.sizes[axis] for axis in rows) >= enough
            sizes[0] = 2 if fills_gpu or length * kept <= 2 * _LIKELY_MOVES else weight(length) / 2
        return sizes


def _give_each_point_a_thread(schedule: Schedule, merge: Stage, threads: int) -> None:
    """The other rules would unroll its searches, into megabytes of code."""
    points = schedule.fuse(*(loop for loop in schedule.get_loops(merge) if not loop.reduces))
    blocks, own = schedule.split(points, [None, threads])
    schedule.bind(blocks, "blockIdx.x")
    schedule.bind(own, "threadIdx.x")
