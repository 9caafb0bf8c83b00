"""Winograd's algorithm on a GPU: a kernel for each transform, around a batch of products.

A thread transforms one tile of one channel or filter, in registers. The products are left to the
other rules, which tile them as any others.
"""

from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.rules.winograd import sample_tile, transforms_before, winograd_view
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.winograd.pattern import Convolution, convolution_of

_THREADS = 128
# With three sliding axes, a tile has more points than a thread has registers.
_MOST_SLIDING_AXES = 2


class GpuWinograd(TargetRule):
    """It acts only on floats, in workloads that allow it."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        workload, own = schedule.workload, state_of(schedule).stages[stage.id]
        found = convolution_of(own, workload) if workload.winograd else None
        if not found or found.is_exact or len(found.sliding) > _MOST_SLIDING_AXES:
            return [schedule]
        view = winograd_view(schedule, stage, found, self.target)
        if view and (tile := sample_tile(view, found)):
            _arrange(view, found, tile)
        return [schedule]


def _arrange(view: View, convolution: Convolution, tile: int) -> None:
    schedule, rank = view.schedule, len(convolution.sliding)
    products = schedule.winograd(view.stage, tile)
    operands = schedule.get_producers(products)
    last, *earlier, _ = transforms_before(schedule, schedule.get_producers(view.stage)[0], rank)
    schedule.compute_inline(last)

    loops = dict(zip(view.body.spatial, schedule.get_loops(view.stage), strict=True))
    pairs = [view.split(loops[each.output], tile) for each in convolution.sliding]
    corners, offsets = map(list, zip(*pairs, strict=True))
    # Neighbouring threads take neighbouring filters, along which the products lie.
    tiles = [loops[axis] for axis in convolution.batch] + corners
    _in_threads(view, [*tiles, *(loops[axis] for axis in convolution.filters)], offsets, earlier)

    for operand in operands:
        _, *earlier = transforms_before(schedule, operand, rank)
        loops_of_operand = schedule.get_loops(operand)
        _in_threads(view, loops_of_operand[rank:], loops_of_operand[:rank], earlier)


def _in_threads(view: View, tiles: list[Loop], points: list[Loop], earlier: list[Stage]) -> None:
    """Each thread takes one of the `tiles`, and computes the `earlier` stages for it alone."""
    schedule = view.schedule
    schedule.reorder(*tiles, *points)
    blocks, threads = view.split(schedule.fuse(*tiles), min(_THREADS, view.target.block_limit))
    schedule.bind(blocks, "blockIdx.x")
    schedule.bind(threads, "threadIdx.x")
    for loop in points:
        schedule.unroll(loop)
    for stage in earlier:
        schedule.compute_at(stage, threads)
        for loop in schedule.get_loops(stage)[: len(points)]:
            schedule.unroll(loop)
