"""Dealing out the tiles of several stages to the same two-dimensional block of threads."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from metasched.integers import ceil_div
from metasched.rules.gpu.staging import block_region, copy_to_shared, streamed_operands
from metasched.rules.gpu.thread_tile import ThreadTile
from metasched.rules.view import View
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop
from metasched.schedule.schedule import Schedule
from metasched.target.target import Target

LONGEST_RUN = 8
"""The most neighbouring points that a thread takes along one axis."""

# Three operands, the scores and the weights each take a share, and rows need padding.
_SHARES_OF_MEMORY = 5.5
_TERMS_IN_A_STEP = 16
_MOST_UNROLLED_NODES = 2048


def largest_copy_bytes(target: Target) -> int:
    return int(target.gpu.shared_bytes / _SHARES_OF_MEMORY)


class Dealt(NamedTuple):
    """Loops in the order in which they nest. `runs` are one thread's rows, and its columns."""

    turns: list[Loop]
    threads: list[Loop]
    runs: list[Loop]


@dataclass(frozen=True, slots=True)
class BlockTiles:
    """`across` threads lie along a row, on `threadIdx.x`. The block has `down` such rows."""

    across: int
    down: int

    def deal_out(self, schedule: Schedule, rows: list[Loop], columns: Loop) -> Dealt:
        """The loops must follow each other. Threads take turns at a tile that is too large."""
        dealt = Dealt([], [], [])
        if rows:
            sizes = list(map(schedule.typical_extent, rows))
            tallest = sizes.index(max(sizes))
            down = max(self.down // (math.prod(sizes) // sizes[tallest]), 1)
            run = min(ceil_div(sizes[tallest], down), LONGEST_RUN)
            coarse, fine = schedule.split(rows[tallest], [None, run])
            rows = [coarse if n == tallest else loop for n, loop in enumerate(rows)]
            schedule.reorder(*rows, fine)
            turns, threads = schedule.split(schedule.fuse(*rows), [None, self.down])
            dealt = Dealt([turns], [threads], [fine])
        run = min(ceil_div(schedule.typical_extent(columns), self.across), LONGEST_RUN)
        parts = schedule.split(columns, [None, self.across, run])
        for loops, part in zip(dealt, parts, strict=True):
            loops.append(part)
        if not columns.reduces:
            schedule.reorder(*dealt.turns, *dealt.threads, *dealt.runs)
        for loop, axis in zip(reversed(dealt.threads), "xy", strict=False):
            schedule.bind(loop, f"threadIdx.{axis}")
        for loop in dealt.runs:
            schedule.unroll(loop)
        return dealt

    def along_rows(self, view: View) -> None:
        """The last axis goes along a row of threads. If it is reduced, they shuffle its totals."""
        *rows, last = view.loops
        self.deal_out(view.schedule, rows, last)

    def multiply_together(self, view: View, sites: list[Loop]) -> None:
        """Each thread computes a part of the block's tile. `sites` may take copies of operands."""
        *rows, columns = (view.loops[axis] for axis in view.spatial)
        runs = self.deal_out(view.schedule, rows, columns).runs
        if not view.body.is_ragged:  # Else each point has a loop of its own length.
            tallest = sorted(view.spatial[:-1], key=lambda axis: -view.sizes[axis])[:1]
            axes = [*tallest, view.spatial[-1]]
            self._multiply(view, dict(zip(axes, runs, strict=True)), sites)

    def multiply_in_each_thread(self, view: View, sites: list[Loop]) -> None:
        """For a stage that is computed inside the threads' loops, and so is one thread's tile."""
        runs = {axis: view.loops[axis] for axis in view.spatial}
        for loop in runs.values():
            view.schedule.unroll(loop)
        self._multiply(view, runs, sites)

    def _multiply(self, view: View, runs: dict[int, Loop], sites: list[Loop]) -> None:
        """The runs move inside the reduction, so that each operand is loaded once for them all."""
        schedule = view.schedule
        points = {axis: schedule.typical_extent(loop) for axis, loop in runs.items()}
        *outer, last = (view.loops[axis] for axis in view.reduce)
        step, terms = view.split(last, min(_TERMS_IN_A_STEP, view.sizes[-1]))
        schedule.reorder(*outer, step, terms, *runs.values())
        nodes = schedule.typical_extent(terms) * math.prod(points.values()) * len(view.operands)
        if nodes <= _MOST_UNROLLED_NODES:
            schedule.unroll(terms)
        tile = ThreadTile(view.spatial[-1], points, {}, min(view.lanes, 4), 1)
        self._copy_operands(view, tile, [*sites, step])

    def _copy_operands(self, view: View, tile: ThreadTile, sites: list[Loop]) -> None:
        """Each is copied at the outermost loop at which it fits, so that queries are read once."""
        state, most = state_of(view.schedule), largest_copy_bytes(view.target)
        in_kernel = {x for s in state.stages.values() if s.on_demand for x in s.body.outputs}
        for number, load in enumerate(streamed_operands(view)):
            for site in () if load.source in in_kernel else sites:
                widths = block_region(view, load.source, site)
                if widths and math.prod(widths) * load.dtype.itemsize <= most:
                    block = (self.across, self.down)
                    copy_to_shared(view, number, load, site, tile, widths, block)
                    break
