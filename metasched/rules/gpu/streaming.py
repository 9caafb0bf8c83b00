"""A chain of reductions that ends in a product, such as attention, as one kernel.

    for tiles of rows:                      blockIdx.x; the queries are copied to shared memory
      for tiles of keys:                    only those that a mask leaves
        scores, their maximum, weights and their sum: by all threads, in shared memory
        for threads:                        rows along threadIdx.y, columns along threadIdx.x
          the weights times the values, merged into the running totals: in registers

Where the tiles of rows are too few for the GPU, each block takes a part of the keys, and a second
kernel merges the parts.
"""

import math

from metasched.integers import ceil_div
from metasched.rules.chains import chain_of, merged_sources, operands_of, rows_of, sharing_rows
from metasched.rules.gpu.block_tiles import LONGEST_RUN, BlockTiles, largest_copy_bytes
from metasched.rules.gpu.traits import near, powers_of_two
from metasched.rules.groups import group_size
from metasched.rules.rule import TargetRule
from metasched.rules.view import View, is_unscheduled
from metasched.schedule.analysis.chains import Chain
from metasched.schedule.analysis.masks import idle_constraints
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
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
_BLOCKS_PER_MULTIPROCESSOR = 2
# In nodes of its expression.
_LARGEST_MASK = 32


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
        if len(columns) == 1:
            _Kernel(view, chain, columns[0]).arrange()
        return [schedule]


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
        view, schedule, stage = self._view, self._schedule, self._view.stage
        length = self._sample_length()
        block_stages = schedule.stream(stage, length)
        inside = _without_single_uses(schedule, merged_sources(view, self._chain, block_stages))
        inside += block_stages
        _inline_masks(schedule, inside)
        state = state_of(schedule)
        if idle_constraints(state, state.stages[stage.id]):
            schedule.skip_masked(stage)
        spans, column = list(self._spans.values()), self._column
        if (parts := self._sample_parts(ceil_div(view.sizes[-1], length))) > 1:
            outer, _ = schedule.split(schedule.get_loops(stage)[-1], [parts, None])
            stage, spans, column = schedule.rfactor(outer, 0), [1, *spans], column + 1
        block, keys, thread = self._tile_results(stage, spans, column)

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
        alike = {axis: group_size(operands_of(chain), view.variable(axis)) or 1 for axis in rows}
        alike |= {axis: view.sizes[axis] for axis in sharing}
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

    def _sample_parts(self, key_tiles: int) -> int:
        view = self._view
        blocks = math.prod(ceil_div(view.sizes[axis], n) for axis, n in self._spans.items())
        multiprocessors = view.target.gpu.multiprocessors
        if blocks >= multiprocessors:
            return 1
        wanted = _BLOCKS_PER_MULTIPROCESSOR * multiprocessors / blocks
        counts = powers_of_two(1, min(key_tiles, int(4 * wanted)))
        return view.choose("parts_of_blocks", near(wanted, counts))

    def _tile_results(self, stage: Stage, spans: list[int], column: int) -> tuple[Loop, Loop, Loop]:
        """Gives the loops over blocks, over tiles of keys, and over the threads of a row.

        The threads stand inside the keys' loop, so that a mask bounds it alike for all of them.
        """
        schedule = self._schedule
        *spatial, keys = schedule.get_loops(stage)
        pairs = [self._view.split(loop, span) for loop, span in zip(spatial, spans, strict=True)]
        blocks, points = [outer for outer, _ in pairs], [inner for _, inner in pairs]
        columns = points.pop(column)
        schedule.reorder(*blocks, keys, *points, columns)
        if stage != self._view.stage:  # The parts of the keys come first.
            schedule.bind(blocks.pop(0), "blockIdx.y")
        block = schedule.fuse(*blocks)
        schedule.bind(block, "blockIdx.x")
        return block, keys, self._tiles.deal_out(schedule, points, columns).threads[-1]

    def _has_columns(self, stage: Stage) -> bool:
        body = state_of(self._schedule).stages[stage.id].body
        return self._view.variable(self._column) in [axis.variable for axis in body.spatial]


def _inline_masks(schedule: Schedule, inside: list[Stage]) -> None:
    """A mask that is a stage would take a flag for each score, and hide the bounds that it sets."""
    state, pending = state_of(schedule), list(inside)
    for reader in pending:
        body = state.stages[reader.id].body
        # What a product's terms read, such as quantized keys, joins their copy instead.
        read = {buffer for result in body.results for buffer in result.reads}
        for id in (state.writers[x] for x in body.reads if x in read and x in state.writers):
            own = state.stages[id]
            is_free = is_unscheduled(own) and not (
                own.site or own.is_output or id in state.attached
            )
            reads_floats = any(buffer.dtype.is_float for buffer in own.body.reads)
            is_mask = not (own.body.combiner or reads_floats) and own.body.size <= _LARGEST_MASK
            if is_free and is_mask and (stage := schedule.get_stage(own.name)) not in pending:
                pending.append(stage)
    for stage in pending[len(inside) :]:
        schedule.compute_inline(stage)


def _without_single_uses(schedule: Schedule, sources: list[Stage]) -> list[Stage]:
    """An elementwise stage with one reader is inlined. Gives the rest."""
    for stage in reversed(sources):
        reduces = any(loop.reduces for loop in schedule.get_loops(stage))
        if not reduces and len(schedule.get_consumers(stage)) == 1:
            schedule.compute_inline(stage)
    return [stage for stage in schedule.get_stages() if stage in sources]
