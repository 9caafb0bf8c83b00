"""Tiling a reduction with data reuse over blocks, threads, virtual threads and registers.

    for blocks of each spatial axis:          fused, and bound to blockIdx.x
      for threads of each spatial axis:       fused, and bound to threadIdx.x
        for steps of the reduction:           the block copies its operands to shared memory here
          for the terms of one step:          unrolled
            for the thread's tile:            virtual threads of short runs, all unrolled

No size needs to divide an extent. An elementwise consumer has been inlined into the tile's store.
"""

import math
from dataclasses import replace

from metasched.rules.gpu.staging import stage_operands
from metasched.rules.gpu.thread_tile import ThreadTile, sample_thread_tile
from metasched.rules.gpu.traits import has_data_reuse, length_of, near
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.analysis.work import step_cost
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.traces.choices import divisors

_DEPTHS = (4, 8, 16, 32, 64)
_LONGEST_WINDOW = 7
_MOST_UNROLLED_INSTRUCTIONS, _MOST_UNROLLED_NODES = 1024, 1 << 14
_SHORTEST_WORTH_TILING = 16


class GpuTiling(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        """A short reduction may do as well on the caches alone, so it is also left as it is."""
        view = View.of(schedule.copy(), stage, self.target)
        if not view or view.is_attached or not has_data_reuse(view.body, schedule.workload):
            return [schedule]
        tile = sample_thread_tile(view)
        blocks, threads, virtual, runs = _split_points(view, tile)
        steps, terms = _split_reduction(view, tile)
        variant = view.schedule
        threads = _in_pairs(view, threads)
        slices = _slice_terms(view, terms, tile.slices)
        variant.reorder(*blocks, *threads, *steps, *slices, *terms, *virtual, *runs)
        variant.bind(variant.fuse(*blocks), "blockIdx.x")
        variant.bind(variant.fuse(*threads), "threadIdx.x")
        for loop in slices:
            variant.bind(loop, "threadIdx.y")
        for loop, axis in zip(virtual, "yx"[-len(virtual) :], strict=False):
            variant.bind(loop, f"vthread.{axis}")
        for loop in runs:
            variant.unroll(loop)
        _unroll_terms(view, terms, tile)
        tile = replace(tile, slices=math.prod(map(variant.typical_extent, slices)))
        stage_operands(view, tile, variant.fuse(*steps))
        return [schedule, variant] if length_of(view) < _SHORTEST_WORTH_TILING else [variant]


def _split_points(view: View, tile: ThreadTile) -> tuple[list[Loop], ...]:
    """A thread's runs lie apart, so that neighbouring threads read neighbouring vectors."""
    blocks, threads, virtual, runs = ([] for _ in range(4))  # type: ignore[var-annotated]
    for axis in view.spatial:
        count, run = tile.threads.get(axis, 1), tile.run(axis)
        repeats = tile.points.get(axis, 1) // run
        levels = [(virtual, repeats), (threads, count), (runs, run)]
        levels = [
            (loops, n) for loops, n in levels if n > 1 or (loops is threads and axis == tile.column)
        ]
        outer, *inner = view.loops[axis : axis + 1]
        if levels:
            outer, *inner = view.schedule.split(outer, [None, *(n for _, n in levels)])
        blocks.append(outer)
        for (loops, _), loop in zip(levels, inner, strict=True):
            loops.append(loop)
    return blocks, threads, virtual, runs


def _in_pairs(view: View, threads: list[Loop]) -> list[Loop]:
    """Two rows take turns along a warp. Shared memory serves such pairs' vectors in one pass."""
    if len(threads) < 2 or view.schedule.typical_extent(threads[-2]) % 2:
        return threads
    if not view.choose("pairs", {True: 1, False: 0.3}):
        return threads
    rows, pair = view.split(threads[-2], 2)
    return [*threads[:-2], rows, threads[-1], pair]


def _slice_terms(view: View, terms: list[Loop], count: int) -> list[Loop]:
    """Takes a loop over at most `count` slices out of the terms, if one divides them evenly."""
    extents = list(map(view.schedule.typical_extent, terms))
    shares = [max(n for n in divisors(extent) if n <= count) for extent in extents]
    if max(shares) == 1:
        return []
    place = shares.index(max(shares))
    slices, terms[place] = view.split(terms[place], extents[place] // shares[place])
    return [slices]


def _split_reduction(view: View, tile: ThreadTile) -> tuple[list[Loop], list[Loop]]:
    """One step takes about `depth` terms, from the innermost axes."""
    likely = 8 if tile.size >= 64 else 16 if tile.size >= 8 else 32
    left = tile.slices * view.choose(
        "depth", near(likely, [n for n in _DEPTHS if n < 2 * length_of(view)] or [2])
    )
    if view.body.is_ordered:  # A step can then take only neighbouring terms.
        *outside, last = (view.loops[axis] for axis in view.reduce)
        outer, inner = view.split(last, min(left, view.sizes[-1]))
        return [*outside, outer], [inner]
    windows = [axis for axis in view.reduce[:-1] if 1 < view.sizes[axis] <= _LONGEST_WINDOW]
    # With whole windows in a step, overlapping ones are copied once.
    whole = windows if windows and view.choose("windows", {False: 1, True: 0.7}) else []
    steps: list[Loop] = []
    terms: list[Loop] = []
    for axis in reversed(view.reduce):
        size = view.sizes[axis]
        if axis in whole or size <= 1.5 * left:
            chunk = size
        else:
            chunk = max([n for n in divisors(size) if left / 2 < n <= left], default=left)
        left = max(left // chunk, 1)
        outer, inner = view.split(view.loops[axis], chunk)
        steps.insert(0, outer)
        terms.insert(0, inner)
    return steps, terms


def _unroll_terms(view: View, terms: list[Loop], tile: ThreadTile) -> None:
    """From the innermost, as far as the code stays short."""
    instructions = int(_MOST_UNROLLED_INSTRUCTIONS / max(step_cost(view.body), 1))
    budget = min(instructions, _MOST_UNROLLED_NODES // view.body.size) // tile.size
    for loop in reversed(terms):
        extent = view.schedule.typical_extent(loop)
        if extent > budget:
            if (part := max((n for n in divisors(extent) if n <= budget), default=1)) > 1:
                view.schedule.unroll(view.split(loop, part)[1])
            return
        view.schedule.unroll(loop)
        budget //= extent
