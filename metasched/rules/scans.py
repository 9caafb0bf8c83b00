"""Finding scans among the reductions, and giving them threads and vectors on a CPU."""

import math

from metasched.integers import ceil_div, round_up
from metasched.ir.limits import MAX_RANK
from metasched.rules.parallel_vectorize_unroll import vector_axis_last
from metasched.rules.rule import TargetRule
from metasched.rules.view import View, choose, fills_threads, is_unscheduled
from metasched.schedule.analysis.work import MOST_UNROLLED_VECTORS, buffer_bytes, step_cost
from metasched.schedule.core import state_of
from metasched.schedule.forms.scan import Scan
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.primitives.scanning import diagonal_of
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import StageState, State
from metasched.target.processors import LINE_BYTES

# With less of each row for a thread, its prefetcher takes the lines that its neighbour writes.
_LEAST_BYTES_EACH = 1 << 14
_BLOCK_BYTES = {1 << 12: 0.5, 1 << 14: 1, 1 << 16: 0.5}
_VECTORS_PER_STEP = {1: 0.5, 2: 0.7, 4: 1}
_POINTS_PER_CHUNK = 2048


class FindScans:
    """A reduction over a triangle becomes a scan, which always does less work."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        # All are found at the first visit, since a consumer's rules look at its producers too.
        if stage.id == state_of(schedule).order[-1]:
            while triangles := _triangles(state_of(schedule)):
                for each in triangles:
                    schedule.scan(each.name)
        return [schedule]


def _triangles(state: State) -> list[StageState]:
    found = [stage for stage in state.stages.values() if diagonal_of(stage.body)]
    return [stage for stage in found if is_unscheduled(stage) and stage.id not in state.attached]


class SplitScan(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        """Offer a variant in which threads share the blocks of a long scan that has few rows."""
        view = View.of(schedule, stage, self.target, Scan)
        if not view or view.is_attached or len(view.spatial) >= MAX_RANK:
            return [schedule]
        axis, threads = scan_axis(view), self.target.threads
        row_bytes = math.prod(view.sizes[axis + 1 :]) * view.body.itemsize
        tasks = math.prod(view.sizes[:axis]) * _most_strips(view, axis)
        blocks = {
            size // row_bytes: weight
            for size, weight in _BLOCK_BYTES.items()
            if 1 < size // row_bytes <= view.sizes[axis] // (2 * threads)
        }
        if tasks >= 4 * threads or not blocks:
            return [schedule]
        if not fills_threads(view.body, math.prod(view.sizes), self.target):
            return [schedule]
        variant = schedule.copy()
        _share_blocks(variant, stage, axis, choose(variant, f"{stage.id}.scan_block", blocks))
        _decide_on_cache(view, variant)
        # The blocks' totals take a second pass over the terms.
        return [variant, schedule] if threads > 2 * tasks else [schedule, variant]


def _share_blocks(schedule: Schedule, stage: Stage, axis: int, size: int) -> None:
    """Each block is scanned into the cache, just before it takes the totals of earlier ones."""
    *_, within = schedule.split_scan(stage, size)
    loops = schedule.get_loops(stage)
    block, inner = schedule.split(loops[axis], [None, size])
    shared = schedule.fuse(*loops[:axis], block)
    schedule.parallel(shared)
    rest = [loop for loop in loops[axis + 1 :] if schedule.typical_extent(loop) > 1]
    schedule.vectorize([inner, *rest][-1])
    schedule.compute_at(within, shared)


class ScanTiling(TargetRule):
    """The lanes lie along the output's rows, be that along the scan or across it."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        if view := View.of(schedule, stage, self.target, Scan):
            axis, threaded = scan_axis(view), view.wants_threads()
            if math.prod(view.sizes[axis + 1 :]) > 1:
                outer = _lanes_across(view, axis, threaded=threaded)
            else:
                outer = _lanes_along(view, axis)
            if threaded and math.prod(map(schedule.typical_extent, outer)) > 1:
                view.share(outer)
            _decide_on_cache(view, schedule)
        return [schedule]


def scan_axis(view: View) -> int:
    assert isinstance(view.body.form, Scan)
    return view.body.point.index(view.body.form.axis)


def _decide_on_cache(view: View, schedule: Schedule) -> None:
    """Stores that bypass the cache need not read each line first, but must be aligned."""
    *rows, length = [each for each in view.sizes if each > 1] or [1]
    if view.may_bypass_cache() and (not rows or length % view.lanes == 0):
        size = buffer_bytes(view.output.source, schedule.workload)
        liking = 1.2 if 4 * size > view.target.l3_bytes else 0.5
        if choose(schedule, f"{view.stage.id}.bypass_cache", {False: 1, True: liking}):
            schedule.bypass_cache(view.stage)


def _most_strips(view: View, axis: int) -> int:
    """How many threads can share the rows across the scan. More arithmetic allows more."""
    row_bytes = math.prod(view.sizes[axis + 1 :]) * view.body.itemsize
    strips = int(row_bytes * step_cost(view.body)) // _LEAST_BYTES_EACH
    return max(min(strips, row_bytes // (2 * LINE_BYTES)), 1)


def _lanes_along(view: View, axis: int) -> list[Loop]:
    """Gives the loops around the scan."""
    schedule, along, size = view.schedule, view.loops[axis], view.sizes[axis]
    outer = [loop for loop in view.loops if loop is not along]
    if along is not view.loops[-1]:
        schedule.reorder(*outer, along)
    if schedule.get_producers(view.stage) and size >= 2 * _POINTS_PER_CHUNK:
        _, along = view.tile(along, "chunk", _POINTS_PER_CHUNK)
    is_short = size <= MOST_UNROLLED_VECTORS * view.lanes and schedule.get_extent(along) is not None
    if not view.choose("lanes_along", {True: 1, False: 0.2 if size > 3 else 2}):
        if is_short and size <= view.lanes * 2:
            schedule.unroll(along)
        return outer
    if not is_short:
        _, along = view.split(along, view.lanes * view.choose("vectors", _VECTORS_PER_STEP))
    schedule.vectorize(along)
    return outer


def _lanes_across(view: View, axis: int, *, threaded: bool) -> list[Loop]:
    """Each step of the scan takes a strip of a row, whose totals stay in the nearest cache."""
    schedule, body = view.schedule, view.body
    inner = vector_axis_last(view, view.spatial[axis + 1 :])
    sizes = [schedule.typical_extent(loop) for loop in inner]
    totals_bytes = math.prod(sizes) * body.itemsize * len(body.terms)
    strips = ceil_div(totals_bytes, view.target.l1_bytes // 2)
    if threaded:
        sharing = ceil_div(view.target.threads, math.prod(view.sizes[:axis]))
        strips = round_up(strips, min(sharing, _most_strips(view, axis)))
    most = ceil_div(math.prod(sizes), strips)
    # The strip is cut from the outermost loop inside which a part of the row fits.
    cut = next(n for n in range(len(inner)) if math.prod(sizes[n + 1 :]) <= most)
    likely = most // math.prod(sizes[cut + 1 :])
    if cut == len(inner) - 1:
        widest = round_up(min(likely, sizes[cut]), view.lanes)
        narrower = {view.lanes << n: 0.3 for n in range(1, 10) if view.lanes << n < widest}
        width = view.choose("strip", {widest: 1} if threaded else narrower | {widest: 1})
        strip, inner[cut] = view.split(inner[cut], width)
    else:
        strip, inner[cut] = view.tile(inner[cut], "strip", likely)
    outer = [*view.loops[:axis], *inner[:cut], strip]
    schedule.reorder(*outer, view.loops[axis], *inner[cut:])
    schedule.vectorize(inner[-1])
    return outer
