"""Square blocks for an elementwise stage that reads along one axis and writes along another."""

from metasched.integers import ceil_div
from metasched.rules.gpu.traits import near, points_of, powers_of_two
from metasched.rules.rule import TargetRule
from metasched.rules.transposing import transposed_axis
from metasched.rules.view import View
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule
from metasched.target.gpus import WARP

_SHORTEST_SIDE = 8
_USUAL_THREADS = 128
_MOST_UNROLLED_NODES = 1024


class GpuTransposing(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        return [schedule]

    def finish(self, schedule: Schedule) -> None:
        """It waits until all stages are visited, since a reduction may join this one."""
        for stage in schedule.get_stages():
            state = state_of(schedule)
            if state.stages[stage.id].site is None and stage.id not in state.attached:
                self._tile(schedule, stage)

    def _tile(self, schedule: Schedule, stage: Stage) -> None:
        """A thread transposes a small square in registers, so both sides move as vectors."""
        view = View.of(schedule, stage, self.target)
        if not view or (read := transposed_axis(view)) is None:
            return
        written = view.spatial[-1]
        if min(view.sizes[read], view.sizes[written]) < _SHORTEST_SIDE:
            return
        if not view.choose("transposed", {True: 1, False: 0.3}):
            return
        limit, gpu = self.target.block_limit, self.target.gpu
        likely = (points_of(view) / gpu.multiprocessors / _USUAL_THREADS) ** 0.5
        sides = [n for n in (1, 2, 4) if n == 1 or n * n * view.body.size <= _MOST_UNROLLED_NODES]
        side = view.choose("square", near(min(likely, view.lanes), sides))
        widest = min(WARP, limit, ceil_div(view.sizes[written], side))
        across = view.choose("across", near(8, powers_of_two(4, widest)))
        tallest = min(limit // across, ceil_div(view.sizes[read], side), 2 * WARP)
        down = view.choose("down", near(_USUAL_THREADS / across, powers_of_two(4, tallest)))
        rows, columns = (
            schedule.split(view.loops[axis], [None, threads, side])
            for axis, threads in ((read, down), (written, across))
        )
        outer = [view.loops[axis] for axis in view.spatial if axis not in (read, written)]
        schedule.reorder(
            *outer, *(loop for pair in zip(rows, columns, strict=True) for loop in pair)
        )
        schedule.bind(schedule.fuse(*outer, rows[0], columns[0]), "blockIdx.x")
        schedule.bind(rows[1], "threadIdx.y")
        schedule.bind(columns[1], "threadIdx.x")
        schedule.unroll(rows[2])
        schedule.unroll(columns[2])
