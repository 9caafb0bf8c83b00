"""Threads and vectors for the stages that tiling left: elementwise ones, and reductions of rows."""

import math

from metasched.ir import index
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule

_STEPS_PER_CHUNK = 2048
_CHUNKS_PER_THREAD = 8


class ParallelVectorizeUnroll(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = View.of(schedule, stage, self.target)
        if not view or not view.loops:
            return [schedule]
        threaded = view.wants_threads()
        if view.reduce:
            _chunks(view, _vectorize_reduction(view), threaded=threaded)
        else:
            *_, lanes = _chunks(view, _vector_axis_last(view, view.spatial), threaded=threaded)
            schedule.vectorize(lanes)
        return [schedule]


def _vector_axis_last(view: View, axes: range) -> list[Loop]:
    """The loops of these axes, ending in the one to vectorize."""
    runs = {axis: _contiguous_run(view, axes, axis) for axis in axes}
    speeds = {}
    for axis, run in runs.items():
        size = math.prod(view.sizes[each] for each in run)
        speeds[axis] = view.vector_speed(axis) / view.lane_use(axis) * min(size / view.lanes, 1)
        speeds[axis] *= 1 + axis / 100
    best = max(speeds.values())
    vector = view.choose("lanes", {axis: s**2 for axis, s in speeds.items() if s >= best / 4})
    order = [axis for axis in axes if axis not in runs[vector]]
    if vector != axes[-1]:
        view.schedule.reorder(*(view.loops[axis] for axis in (*order, *runs[vector])))
    fused = view.schedule.fuse(*(view.loops[axis] for axis in runs[vector]))
    return [*(view.loops[axis] for axis in order), fused]


def _contiguous_run(view: View, axes: range, last: int) -> list[int]:
    """The axes up to `last` that every access walks as one, as far as fusing them saves tails."""
    run, size = [last], view.sizes[last]
    accesses = [*view.operands, view.output]
    while run[0] > axes[0] and (
        size % view.lanes or (last in view.reduce and size <= 64 * view.lanes)
    ):
        inner, outer = run[0], run[0] - 1
        whole = view.schedule.get_extent(view.loops[inner]) == view.body.axes[inner].extent.hi
        linear = all(
            index.stride_of(subscript, view.variable(axis)) is not None
            for load in accesses
            for subscript in load.args
            for axis in (inner, outer)
        )
        walked = all(view.stride(x, outer) == size * view.stride(x, last) for x in accesses)
        if not (whole and linear and walked):
            break
        run.insert(0, outer)
        size *= view.sizes[outer]
    return run


def _vectorize_reduction(view: View) -> list[Loop]:
    """Several vectors of totals, for one or several rows at once. Gives the spatial loops."""
    schedule = view.schedule
    *reduce, last = _vector_axis_last(view, view.reduce)
    needed = -(-schedule.typical_extent(last) // view.lanes)
    room = view.target.vector_registers // (2 * len(view.body.terms))
    counts = {1: 0.4, 2: 0.7, 4: 1, 8: 0.3}
    vectors = view.choose(
        "totals", {n: w for n, w in counts.items() if n == 1 or n <= min(needed, room)}
    )
    strips, lanes = view.split(last, vectors * view.lanes)
    spatial = [view.loops[axis] for axis in view.spatial]
    if spatial and not view.body.is_ragged:
        axis = view.spatial[-1]
        shares = any(not view.uses(load, axis) for load in view.operands)
        counts = {1: 1, 2: 0.5, 4: 2 if shares else 0.3}
        most = min(view.sizes[axis], room // vectors)
        rows = view.choose(
            "unrolled_rows", {n: w for n, w in counts.items() if n == 1 or n <= most}
        )
        if rows > 1:
            spatial[-1], unrolled = view.split(spatial[-1], rows)
            schedule.reorder(*reduce, strips, unrolled)
            schedule.unroll(unrolled)
    schedule.vectorize(lanes)
    return spatial


def _chunks(view: View, loops: list[Loop], *, threaded: bool) -> list[Loop]:
    """Cut the points into chunks, for threads to share and for producers to be computed in."""
    schedule = view.schedule
    has_producers = schedule.get_producers(view.stage) and not view.is_attached
    if not loops or not (threaded or has_producers):
        return loops
    sizes = [schedule.typical_extent(loop) for loop in loops]
    wanted = _CHUNKS_PER_THREAD * view.target.threads
    depth = next(
        (n for n in range(len(loops)) if math.prod(sizes[: n + 1]) >= wanted), len(loops) - 1
    )
    outside = math.prod(sizes[:depth])
    step = max(math.prod(view.sizes) // (outside * sizes[depth]), 1)
    likely = max(min(_STEPS_PER_CHUNK // step, outside * sizes[depth] // wanted), 1)
    if depth == len(loops) - 1 and not view.reduce:  # The vector loop is cut at whole vectors.
        vectors = -(-sizes[depth] // view.lanes)
        counts = {1 << n: 2 ** -abs(n - math.log2(likely / view.lanes)) for n in range(3, 13)}
        fitting = {n: weight for n, weight in counts.items() if n < vectors}
        if not fitting:
            return [view.share(loops[:-1]), loops[-1]] if threaded and depth else loops
        outer, inner = view.split(loops[depth], view.lanes * view.choose("chunk_vectors", fitting))
    else:
        outer, inner = view.tile(loops[depth], "chunk", likely)
    if threaded:
        view.share([*loops[:depth], outer])
    return [inner, *loops[depth + 1 :]]
