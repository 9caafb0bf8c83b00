"""Threads and vectors for the stages that tiling left: elementwise ones, and reductions of rows."""

import math
from collections.abc import Sequence

from metasched.instructions.instruction import Instruction
from metasched.integers import ceil_div
from metasched.ir.algebra import index
from metasched.ir.nodes import Load, postorder
from metasched.rules.register_tile import merit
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
        if view.reduce and view.body.is_ordered:
            points = [view.loops[axis] for axis in view.spatial]
            _chunks(view, points, threaded=view.wants_threads())
        elif view.reduce:
            reduce_in_lanes(view)
        else:
            threaded = view.wants_threads()
            *_, lanes = _chunks(view, vector_axis_last(view, view.spatial), threaded=threaded)
            schedule.vectorize(lanes)
        return [schedule]


def reduce_in_lanes(view: View, instruction: Instruction | None = None) -> None:
    """The lanes of plain vectors, or of an instruction, share each sum."""
    threaded = view.wants_threads()
    _chunks(view, _vectorize_reduction(view, instruction), threaded=threaded)


def vector_axis_last(view: View, axes: Sequence[int]) -> list[Loop]:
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


def _contiguous_run(view: View, axes: Sequence[int], last: int) -> list[int]:
    """The axes up to `last` that every access walks as one, as far as fusing them saves tails."""
    run, size = [last], view.sizes[last]
    if view.is_padded and last in view.spatial:
        return run
    accesses = [*view.operands, view.output]
    while run[0] > axes[0] and (
        size % view.lanes or (last in view.reduce and size <= 64 * view.lanes)
    ):
        inner, outer = run[0], run[0] - 1
        whole = view.schedule.get_extent(view.loops[inner]) == view.body.axes[inner].extent.hi
        if not (whole and all(_continues(view, load, inner, outer) for load in accesses)):
            break
        if size >= view.lanes and any(_is_a_value(view, axis) for axis in (inner, outer)):
            break  # Each lane would divide to find it, which costs more than the tails.
        run.insert(0, outer)
        size *= view.sizes[outer]
    return run


def _is_a_value(view: View, axis: int) -> bool:
    """Whether the axis is used outside subscripts, as in the test of a border."""
    nodes = postorder(view.body.roots, lambda node: not isinstance(node, Load))
    return view.variable(axis) in nodes


def _continues(view: View, load: Load, inner: int, outer: int) -> bool:
    """Whether a step along the outer axis leads to where the inner one would have gone next."""
    step = view.step(load, inner)
    return step is not None and view.step(load, outer) is index.scale(step, view.sizes[inner])


def _vectorize_reduction(view: View, instruction: Instruction | None) -> list[Loop]:
    """Several vectors of totals, for one or several points at once. Gives the spatial loops."""
    schedule = view.schedule
    *reduce, last = vector_axis_last(view, view.reduce)
    width = instruction.meaning.term_count if instruction else view.lanes
    needed = ceil_div(schedule.typical_extent(last), width)
    room = (view.target.vector_registers * 7 // 8) // len(view.body.terms)
    tile = {} if view.body.is_ragged else _points_at_once(view, room)
    points = math.prod(tile.values())
    counts = {n: 2 ** -abs(math.log2(n * points / 4)) for n in (1, 2, 4, 8)}
    most = min(needed, max(room // (2 * points), 1))
    vectors = view.choose("totals", {n: w for n, w in counts.items() if n <= most})
    strips, lanes = view.split(last, vectors * width)
    spatial, unrolled = {axis: view.loops[axis] for axis in view.spatial}, []
    for axis, size in tile.items():
        spatial[axis], part = view.split(spatial[axis], size)
        unrolled.append(part)
    # The longer side goes outside, so that its operand passes the cache only once.
    order = sorted(spatial, key=lambda axis: (axis in tile) * (1 + 1 / view.sizes[axis]))
    outer = [spatial[axis] for axis in (order if len(tile) > 1 else spatial)]
    if tile:
        schedule.reorder(*outer, *reduce, strips, *unrolled, lanes)
    for loop in unrolled:
        schedule.unroll(loop)
    if instruction:
        copies, first, *_ = schedule.split(lanes, [None, *instruction.meaning.extents])
        schedule.unroll(copies)
        schedule.tensorize(first, instruction)
    else:
        schedule.vectorize(lanes)
    return outer


def _points_at_once(view: View, room: int) -> dict[int, int]:
    """Along the last axis, or along the two on which points share an operand."""
    free = [axis for axis in view.spatial if view.sizes[axis] > 1]
    sharing = [axis for axis in free if not all(view.uses(x, axis) for x in view.operands)][-2:]
    if len(sharing) < 2:
        counts = {1: 1, 2: 0.5, 4: 2 if sharing else 0.3, 8: 0.5 if sharing else 0.05}
        for axis in sharing or free[-1:]:
            fitting = {n: w for n, w in counts.items() if n <= min(view.sizes[axis], room // 2)}
            if (size := view.choose("unrolled_rows", fitting or {1: 1})) > 1:
                return {axis: size}
        return {}
    tile: dict[int, int] = {}
    for what, axis in zip(
        ("rows", "columns"), sorted(sharing, key=view.sizes.__getitem__), strict=True
    ):
        size, other = view.sizes[axis], math.prod(tile.values())
        counts = {
            n: merit(n, other if tile else max(room // n - 1, 1), size, n)
            for n in range(1, max(min(size, 8, room // other - 1), 1) + 1)
        }
        tile[axis] = view.choose(f"unrolled_{what}", counts)
    return {axis: size for axis, size in tile.items() if size > 1}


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
        vectors = ceil_div(sizes[depth], view.lanes)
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
