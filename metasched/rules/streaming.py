"""Streaming a chain of reductions, so that what lies between them never leaves the cache.

    for blocks of rows:                     fused, and shared among threads
      for blocks of the reduction:
        the block's maximum, weights and sums, which the other rules tile
        merge them into the rows' running totals

Where the rows are too few for the threads, each thread takes a part of the blocks.
"""

import math
from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.rules.chains import (
    chain_of,
    length_of,
    merged_sources,
    rows_of,
    shared_operands,
    sharing_rows,
)
from metasched.rules.groups import group_size
from metasched.rules.rule import TargetRule
from metasched.rules.skip_masked import is_worth_skipping
from metasched.rules.view import View, fills_threads
from metasched.schedule.analysis.chains import Chain
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule

_SHORTEST_REDUCTION = 256
# Typical of one that a dim decides, and that may be far longer in the next call.
_SHORTEST_OPEN_REDUCTION = 64
_BLOCK_LENGTHS = {128: 0.2, 256: 0.7, 512: 1.0, 1024: 0.7, 2048: 0.2}
# Multiples of the usual heights of register tiles.
_BLOCK_HEIGHTS = {12: 0.1, 24: 0.3, 48: 0.7, 96: 1.0, 192: 0.6}
_TASKS_PER_THREAD = 4
_AMPLE_ROWS = 32


class Streaming(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = View.of(schedule, stage, self.target)
        chain = chain_of(view, _shortest_reduction(view)) if view else None
        if not view or not chain or not view.choose("streams", _odds(view, chain)):
            return [schedule]
        rows = rows_of(view, chain)
        threaded = fills_threads(view.body, math.prod(view.sizes), self.target)
        heights = _block_heights(view, chain, threaded=threaded)
        tasks = math.prod(-(-view.sizes[axis] // heights[axis]) for axis in rows)

        length = view.choose("block_length", _block_lengths(length_of(view, chain)))
        block_stages = schedule.stream(stage, length)
        parts = _parts(view, tasks, -(-length_of(view, chain) // length)) if threaded else 1
        if parts > 1:
            outer, _ = schedule.split(schedule.get_loops(stage)[-1], [parts, None])
            stage = schedule.rfactor(outer, 0)
            heights = {0: 1} | {axis + 1: height for axis, height in heights.items()}
        sources = merged_sources(view, chain, block_stages)
        if math.prod(view.sizes[axis] for axis in sharing_rows(view, chain)) >= _AMPLE_ROWS:
            _gather_operands(schedule, sources + block_stages)
        blocks = _tile_rows(schedule, stage, heights, threaded=threaded)
        for each in reversed(sources + block_stages):
            schedule.compute_at(each, blocks)
        return [schedule]


def _shortest_reduction(view: View) -> int:
    is_open = view.reduce and view.is_open(view.reduce[-1])
    return _SHORTEST_OPEN_REDUCTION if is_open else _SHORTEST_REDUCTION


def _odds(view: View, chain: Chain) -> dict[bool, float]:
    """A chain with a product gains the most. A plain sum saves one pass over its rows."""
    row_bytes, cache = length_of(view, chain) * view.body.itemsize, view.target.l2_bytes
    if not shared_operands(view, chain):
        return {True: 0.5, False: 1} if row_bytes > cache else {False: 1}
    rows = max((view.sizes[axis] for axis in sharing_rows(view, chain)), default=1)
    # Only a streamed chain can skip what is masked.
    peaks = [link.stage for link in chain.links.values() if link.sum is None]
    is_masked = chain.conditions or any(is_worth_skipping(view.schedule, peak) for peak in peaks)
    # Unless it streams, a longer call may need scratch for the square of its length.
    may_grow = view.is_open(view.reduce[-1]) and any(map(view.is_open, sharing_rows(view, chain)))
    is_large = rows * row_bytes > cache // 2 or may_grow
    return {True: 1} if is_masked or is_large else {True: 1, False: 0.2}


def _block_heights(view: View, chain: Chain, *, threaded: bool) -> dict[int, int]:
    """A block spans rows that read the same operands: queries, and the heads of one group."""
    rows, sharing, operands = (
        rows_of(view, chain),
        sharing_rows(view, chain),
        shared_operands(view, chain),
    )
    heights = {axis: max(group_size(operands, view.variable(axis)), 1) for axis in rows}
    if not operands or not sharing:
        return heights
    axis = max(reversed(sharing), key=view.sizes.__getitem__)
    if view.sizes[axis] >= min(_BLOCK_HEIGHTS):
        heights = dict.fromkeys(rows, 1)
    all_rows = math.prod(view.sizes[each] for each in rows)
    wanted = _TASKS_PER_THREAD * view.target.threads if threaded else 1
    weights = {
        height: weight * min(all_rows / height / wanted, 1)
        for height, weight in _BLOCK_HEIGHTS.items()
        if height < 2 * view.sizes[axis]
    }
    return heights | {axis: view.choose("block_height", weights or {view.sizes[axis]: 1})}


def _block_lengths(whole: int) -> dict[int, float]:
    """Merging a block costs as much as a few of its terms. One block may hold them all."""
    longest = max(2 * whole - 1, min(_BLOCK_LENGTHS))
    return {size: weight for size, weight in _BLOCK_LENGTHS.items() if size <= longest}


def _parts(view: View, tasks: int, blocks: int) -> int:
    """Into how many parts the blocks of the reduction are cut, for threads to share."""
    threads = view.target.threads
    if tasks >= _TASKS_PER_THREAD * threads or blocks < 2:
        return 1
    parts = min(-(-_TASKS_PER_THREAD * threads // tasks), blocks)
    return view.choose("parts_of_blocks", {1: 0.3 if tasks % threads else 1, parts: 0.6})


def _gather_operands(schedule: Schedule, stages: list[Stage]) -> None:
    """Rows that data chooses, such as a cache's pages, are copied once and can then be packed."""
    for stage in stages:
        body = state_of(schedule).stages[stage.id].body
        chosen = [x.source for x in body.operands if body.combiner and x.reads != {x.source}]
        for buffer in dict.fromkeys(chosen):
            reads = state_of(schedule).stages[stage.id].body.reads
            with suppress(ScheduleError):
                schedule.precompute(stage, reads.index(buffer))


def _tile_rows(
    schedule: Schedule, stage: Stage, heights: dict[int, int], *, threaded: bool
) -> Loop:
    """Gives the loop over the reduction's blocks, which stands inside those over blocks of rows."""
    *spatial, blocks = schedule.get_loops(stage)
    outer, inner = [], []
    for axis, loop in enumerate(spatial):
        if axis not in heights:
            inner.append(loop)
        elif heights[axis] == 1:
            outer.append(loop)
        else:
            coarse, fine = schedule.split(loop, [None, heights[axis]])
            outer.append(coarse)
            inner.append(fine)
    schedule.reorder(*outer, blocks, *inner)
    if inner:
        schedule.vectorize(inner[-1])
    if threaded and outer:
        schedule.parallel(schedule.fuse(*outer))
    return blocks
