"""A chain of reductions that ends in a product, such as attention, as one kernel.

    for tiles of rows:                      blockIdx.x; the queries are copied to shared memory
      for tiles of keys:                    only those that a mask leaves
        scores, their maximum, weights and their sum: by all threads, in shared memory
        for threads:                        rows along threadIdx.y, columns along threadIdx.x
          the weights times the values, merged into the running totals: in registers

Where the tiles of rows are too few for the GPU, each block takes a part of the keys, and a second
kernel merges the parts. `warp_streaming.py` has the kernel for tensor cores.
"""

import math
from contextlib import suppress

from metasched.errors import ScheduleError
from metasched.integers import ceil_div
from metasched.rules.chains import chain_of, operands_of, rows_alike, rows_of, sharing_rows
from metasched.rules.gpu.block_tiles import LONGEST_RUN, BlockTiles, largest_copy_bytes
from metasched.rules.gpu.streams import stream, tile_blocks
from metasched.rules.gpu.traits import near, powers_of_two
from metasched.rules.gpu.warp_streaming import query_axis, stream_on_tensor_cores
from metasched.rules.gpu.warp_tiles import has_tensor_cores
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.analysis.chains import Chain
from metasched.schedule.core import state_of
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.traces.choices import divisors
from metasched.target.gpus import WARP

_SHORTEST_REDUCTION = 32
_HEIGHTS, _LENGTHS = (16, 32, 64, 128), (16, 32, 64, 128)
_USUAL_SIDE = 64
_USUAL_THREADS = 256
_FEWEST_COLUMN_THREADS, _MOST_COLUMN_THREADS = 8, 128
# Of the results that a block holds in registers.
_USUAL_TILE_BYTES = 16 << 10


class GpuStreaming(TargetRule):
    """A chain without a product, such as a softmax, is left to `CrossThreadReduction`."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = View.of(schedule, stage, self.target)
        chain = chain_of(view, _SHORTEST_REDUCTION) if view else None
        if not view or not chain or not operands_of(chain):
            return [schedule]
        rows = rows_of(view, chain)
        columns = [axis for axis in view.spatial if axis not in rows and view.sizes[axis] > 1]
        # No decision keeps the scores whole, since they may not fit the device's memory.
        if len(columns) != 1:
            return [schedule]
        if with_tensor_cores := _on_tensor_cores(view, chain, columns[0]):
            return [with_tensor_cores]
        _Kernel(view, chain, columns[0]).arrange()
        return [schedule]


def _on_tensor_cores(view: View, chain: Chain, column: int) -> Schedule | None:
    is_narrow = all(load.dtype.is_float and load.dtype.itemsize == 2 for load in operands_of(chain))
    if not has_tensor_cores(view.target) or not is_narrow:
        return None
    row = query_axis(view, chain)
    if row is not None and view.choose("streams_on_tensor_cores", {True: 1, False: 0.05}):
        with suppress(ScheduleError):
            trial = View(view.schedule.copy(), view.stage, view.target)
            stream_on_tensor_cores(trial, chain, row, column)
            return trial.schedule
    return None


class _Kernel:
    """`_spans` holds, for each spatial axis, how many of its points a block takes."""

    def __init__(self, view: View, chain: Chain, column: int) -> None:
        self._view, self._chain, self._column = view, chain, column
        self._schedule = view.schedule
        self._width = min(view.sizes[column], _MOST_COLUMN_THREADS * view.lanes)
        self._spans = dict.fromkeys(view.spatial, 1) | self._sample_heights()
        self._tiles = self._sample_threads()
        self._spans[column] = min(self._width, self._tiles.across * LONGEST_RUN)

    def arrange(self) -> None:
        view, schedule, length = self._view, self._schedule, self._sample_length()
        inside, block_stages = stream(view, self._chain, length)
        _, block, keys, points = tile_blocks(view, self._spans, length, [self._column])
        # The threads stand inside the keys' loop, so that a mask bounds it alike for all of them.
        *rows, columns = points.values()
        thread = self._tiles.deal_out(schedule, rows, columns).threads[-1]

        products = [each for each in block_stages if self._has_columns(each)]
        for each in reversed(inside):
            if each not in products:
                schedule.set_scope(each, 0, "shared")
            schedule.compute_at(each, thread if each in products else keys)
        for each in reversed(inside):
            placed = View(schedule, each, view.target)
            if each in products:
                self._tiles.multiply_in_each_thread(placed, [block, keys])
            elif placed.reduce and each not in block_stages:
                self._tiles.multiply_together(placed, [block, keys])
            else:
                self._tiles.along_rows(placed)

    def _sample_heights(self) -> dict[int, int]:
        """A block spans rows that read the same operands: queries, and the heads of one group."""
        view, chain = self._view, self._chain
        rows, sharing = rows_of(view, chain), sharing_rows(view, chain)
        alike = rows_alike(view, chain)
        all_rows = math.prod(view.sizes[axis] for axis in rows)
        in_registers = _USUAL_TILE_BYTES / view.body.itemsize / self._width
        likely = min(in_registers, _USUAL_SIDE, all_rows / view.target.gpu.multiprocessors)
        useful = [n for n in _HEIGHTS if n < 2 * math.prod(alike.values())]
        room = view.choose("block_height", near(likely, useful or _HEIGHTS[:1]))
        heights = {}
        for axis in sorted(rows, key=lambda each: (-alike[each], -each)):
            whole_groups = max(n for n in divisors(alike[axis]) if n <= room)
            heights[axis] = min(alike[axis], room) if axis in sharing else whole_groups
            room //= heights[axis]
        return heights

    def _sample_threads(self) -> BlockTiles:
        """A thread takes a vector of columns, unless the rows are so few that it would be alone."""
        view, height = self._view, math.prod(self._spans.values())
        limit = min(view.target.block_limit, _USUAL_THREADS)
        likely = min(max(self._width / view.lanes, 4 * WARP / height), self._width)
        fewest = max(_FEWEST_COLUMN_THREADS, ceil_div(self._width, LONGEST_RUN))
        counts = powers_of_two(fewest, min(limit, _MOST_COLUMN_THREADS))
        across = view.choose("column_threads", near(likely, counts))
        tallest = max(self._spans.values())
        others = height // tallest
        run = ceil_div(tallest, max(limit // across // others, 1))
        return BlockTiles(across, min(others * ceil_div(tallest, run), limit // across))

    def _sample_length(self) -> int:
        """The keys' values, and the scores, should each fit their share of shared memory."""
        view = self._view
        height = math.prod(self._spans.values()) // self._spans[self._column]
        row_bytes = max(self._spans[self._column], height) * view.body.itemsize
        fitting = [n for n in _LENGTHS if n * row_bytes <= largest_copy_bytes(view.target)]
        useful = [n for n in fitting if n < 2 * view.sizes[-1]]
        return view.choose("block_length", near(_USUAL_SIDE, useful or _LENGTHS[:1]))

    def _has_columns(self, stage: Stage) -> bool:
        body = state_of(self._schedule).stages[stage.id].body
        return self._view.variable(self._column) in [axis.variable for axis in body.spatial]
