"""Blocks and threads for the loops that no other rule has bound."""

import itertools
import math

from metasched.rules.gpu.traits import near, points_of, powers_of_two, vector_width
from metasched.rules.rule import TargetRule
from metasched.rules.view import View, choose
from metasched.schedule.analysis.scans import carrying_leaves
from metasched.schedule.analysis.summary import group_of
from metasched.schedule.core import state_of
from metasched.schedule.forms.scan import Scan
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import LoopKind
from metasched.target.gpus import WARP

_USUAL_THREADS = 256
_MOST_UNROLLED_TERMS = 32
_MOST_UNROLLED_NODES = 4096


class AutoBind(TargetRule):
    """It waits until all stages are visited, since a producer may want its consumer's loops."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        return [schedule]

    def finish(self, schedule: Schedule) -> None:
        for stage in schedule.get_stages():
            state = state_of(schedule)
            if scatter_of(state.stages[stage.id].body):
                continue  # Not every way to cut its loops leaves solid partitions.
            if state.stages[stage.id].site is None and (loops := _free_loops(schedule, stage)):
                group = group_of(state, stage.id)
                bound = [x for nest in group.nests.values() for x in nest.loops if x.thread]
                if not group.carried and not any(loop.on_blocks for loop in bound):
                    if not any(loop.on_threads for loop in bound):
                        loops = self._give_threads(schedule, stage, loops)
                    schedule.bind(schedule.fuse(*loops), "blockIdx.x")

    def _give_threads(self, schedule: Schedule, stage: Stage, loops: list[Loop]) -> list[Loop]:
        """Neighbouring threads take neighbouring points. Gives the loops that are left."""
        view = View.of(schedule, stage, self.target)
        # Dividing by a size that is known at call time is slow, so each block keeps to one row.
        in_rows = (
            schedule.get_extent(loops[-1]) is None and schedule.typical_extent(loops[-1]) > WARP
        )
        *rows, flat = loops if in_rows else [schedule.fuse(*loops)]
        points, width = math.prod(map(schedule.typical_extent, [*rows, flat])), 1
        multiprocessors = self.target.gpu.multiprocessors
        if view and not view.body.is_ragged and stage.id not in state_of(schedule).attached:
            ample = points_of(view) >= 2 * multiprocessors * _USUAL_THREADS
            width = vector_width(view, "vector", flat, likely=ample)
        likely = min(
            _USUAL_THREADS, points / width / multiprocessors, schedule.typical_extent(flat)
        )
        counts = near(max(likely, 2 * WARP), powers_of_two(WARP, self.target.block_limit))
        count = choose(schedule, f"{stage.id}.threads", counts)
        blocks, threads, *lanes = schedule.split(flat, [None, count, *[width] * (width > 1)])
        schedule.bind(threads, "threadIdx.x")
        for loop in lanes:
            schedule.vectorize(loop)
        if view:
            unroll_short_reduction(view, width)
        return [*rows, blocks]


def _free_loops(schedule: Schedule, stage: Stage) -> list[Loop]:
    """The leading plain spatial loops, as far as no stage is computed between them."""
    state = state_of(schedule)
    own = state.stages[stage.id]
    whole = own.body.form.whole_axes if own.body.form else frozenset()
    together = {n for n, axis in zip(own.roots, own.body.point, strict=False) if axis in whole}
    if isinstance(own.body.form, Scan):
        together.update(carrying_leaves(own))
    sites = {state.stages[id].site for id in state.attached.get(stage.id, ())}

    def is_free(loop: Loop) -> bool:
        is_plain = not loop.reduces and own.loops[loop.number].kind is LoopKind.SERIAL
        return is_plain and loop.number not in together

    loops = list(itertools.takewhile(is_free, schedule.get_loops(stage)))
    return loops[: next((n + 1 for n, loop in enumerate(loops) if loop.site in sites), None)]


def unroll_short_reduction(view: View, width: int) -> None:
    most = min(_MOST_UNROLLED_TERMS, _MOST_UNROLLED_NODES // (view.body.size * width))
    copies = 1
    for loop in [view.loops[axis] for axis in reversed(view.reduce)]:
        copies *= view.schedule.get_extent(loop) or most + 1
        if copies <= most:
            view.schedule.unroll(loop)
