"""Winograd's algorithm for small convolutions, a few tiles at a time so that they stay in cache.

    for blocks of tiles and of filters:     shared among threads
      for tile, chunk of channels:          or ahead of this nest, for all tiles
        copy the image's tile, and transform it along each axis
      the products, tiled as any others are
      for tile, chunk of filters:
        transform the products along each axis, and finish the stage's results

Each transform runs in vectors along the channels or filters, with its own axis unrolled.
"""

import math
from collections.abc import Sequence

from metasched.integers import ceil_div
from metasched.ir.algebra.simplify import cast
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Var
from metasched.ir.operations import Op
from metasched.rules.multi_level_tiling import MultiLevelTiling
from metasched.rules.rule import TargetRule
from metasched.rules.tensorize import peak_speed, tensorize_now
from metasched.rules.view import View
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.core import state_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import StageState
from metasched.schedule.winograd.pattern import Convolution, convolution_of
from metasched.target.processors import LINE_BYTES
from metasched.target.target import Target
from metasched.workload import Workload

# A chunk of one tile, with its transforms, fits the nearest cache.
_VECTORS_PER_CHUNK = 8
# Enough rows for the products to hide the time in which their weights arrive.
_TILES_IN_A_SMALL_BLOCK = 18
_TILES_IN_A_LARGE_BLOCK = 64
_TASKS_PER_THREAD = 4
# With fewer uses of each, fetching the larger weights takes the time that they save.
_USES_TO_GROW_INTEGER_WEIGHTS = 128
# What is left of the multiplications that small tiles save, once the transforms are paid for.
_INTEGER_GAIN = 1.6


class Winograd(TargetRule):
    """For floats, it acts only on workloads that allow it."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        own = state_of(schedule).stages[stage.id]
        found = _offered_convolution(own, schedule.workload, self.target)
        view = winograd_view(schedule, stage, found, self.target) if found else None
        if found and view and (tile := sample_tile(view, found)):
            _Nest(view, found, tile).arrange()
        return [schedule]


def winograd_view(
    schedule: Schedule, stage: Stage, convolution: Convolution, target: Target
) -> View | None:
    """None unless the stage is free, and its transforms would serve several products."""
    state = state_of(schedule)
    is_free = state.stages[stage.id].site is None and stage.id not in state.attached
    return View.of(schedule, stage, target) if is_free and convolution.shares_transforms else None


def sample_tile(view: View, convolution: Convolution) -> int:
    """0 is the direct sum. The largest tile saves the most products."""
    tiles = {0: 0.5} | dict.fromkeys(range(2, convolution.largest_tile), 0.3)
    return view.choose("winograd", tiles | {convolution.largest_tile: 1})


def transforms_before(schedule: Schedule, last: Stage, rank: int) -> list[Stage]:
    """The transforms along each axis, from the last back, and then their source."""
    chain = [last]
    for _ in range(rank):
        chain += schedule.get_producers(chain[-1])
    return chain


def _offered_convolution(
    stage: StageState, workload: Workload, target: Target
) -> Convolution | None:
    found = convolution_of(stage, workload)
    if found and found.is_exact:
        return found if _pays_for_integers(found, workload, target) else None
    return found if workload.winograd else None


def _pays_for_integers(convolution: Convolution, workload: Workload, target: Target) -> bool:
    """The products become those of int16, and the weights take over three times the memory."""
    in_16_bits = tuple(cast(Var(name, dtype=DType.INT16), DType.INT32) for name in "ab")
    transformed = Call(Op.MUL, in_16_bits, DType.INT32)
    direct = Call(Op.MUL, (convolution.image, convolution.weights), DType.INT32)
    if _INTEGER_GAIN * peak_speed(transformed, target) < peak_speed(direct, target):
        return False
    axes = (*convolution.batch, *(each.output for each in convolution.sliding))
    uses_of_a_weight = math.prod(typical_value(axis.extent, workload) for axis in axes)
    return uses_of_a_weight >= _USES_TO_GROW_INTEGER_WEIGHTS


class _Nest:
    def __init__(self, view: View, convolution: Convolution, tile: int) -> None:
        self._view, self._schedule, self._convolution = view, view.schedule, convolution
        self._tile, self._rank = tile, len(convolution.sliding)
        self._sizes = dict(zip(view.body.axes, view.sizes, strict=True))
        self._threaded = view.wants_threads()
        self._tasks = _TASKS_PER_THREAD * view.target.threads if self._threaded else 1

    def arrange(self) -> None:
        schedule, view = self._schedule, self._view
        products = schedule.winograd(view.stage, self._tile)
        image, weights = schedule.get_producers(products)
        last, *earlier, _ = self._chain(schedule.get_producers(view.stage)[0])
        schedule.compute_inline(last)
        # With few tiles, threads must share the filters, and would each transform the same image.
        has_many_tiles = self._tile_count() >= self._tasks * _TILES_IN_A_SMALL_BLOCK
        in_block = view.choose("image_in_block", {has_many_tiles: 1, not has_many_tiles: 0.4})
        block, chunk = self._finish(_TILES_IN_A_SMALL_BLOCK if in_block else None)
        self._in_chunk(earlier, chunk)
        schedule.compute_at(products, block)
        if in_block:
            schedule.compute_at(image, block)
        self._transform(image, threaded=self._threaded and not in_block)
        for stage in (image, products):
            self._spread_points(stage)
        if self._convolution.is_exact and (own := View.of(schedule, products, view.target)):
            tensorize_now(own)
        MultiLevelTiling(view.target).apply(schedule, products)
        self._prepare(weights, products)

    def _chain(self, last: Stage) -> list[Stage]:
        return transforms_before(self._schedule, last, self._rank)

    def _tile_count(self) -> int:
        sizes, convolution = self._sizes, self._convolution
        counts = [ceil_div(sizes[each.output], self._tile) for each in convolution.sliding]
        return math.prod(counts) * math.prod(sizes[axis] for axis in convolution.batch)

    def _finish(self, tiles_with_all_filters: int | None) -> tuple[Loop, Loop]:
        """Arrange the old stage. Gives its loops over blocks, and over the chunks of a tile."""
        view, schedule, convolution = self._view, self._schedule, self._convolution
        loops = dict(zip(view.body.spatial, schedule.get_loops(view.stage), strict=True))
        pairs = [view.split(loops[each.output], self._tile) for each in convolution.sliding]
        corners, offsets = zip(*pairs, strict=True)
        batch = [loops[axis] for axis in convolution.batch]
        *outer, filters = (loops[axis] for axis in convolution.filters)
        schedule.reorder(*outer, *batch, *corners, filters, *offsets)

        blocks, tiles = self._tile_blocks(
            [*batch, *self._joined(corners)], tiles_with_all_filters or _TILES_IN_A_LARGE_BLOCK
        )
        vectors, lanes = view.split(filters, view.lanes)
        likely = schedule.typical_extent(vectors)
        if not tiles_with_all_filters:
            likely = self._vectors_per_block(likely, blocks, tiles)
        filter_blocks, vectors = view.tile(vectors, "filter_block", likely)
        chunks, vectors = view.split(vectors, _VECTORS_PER_CHUNK)

        blocks = [*outer, *blocks, filter_blocks]
        schedule.reorder(*blocks, *tiles, chunks, *offsets[:-1], vectors, offsets[-1], lanes)
        schedule.unroll(offsets[-1])
        schedule.vectorize(lanes)
        return view.share(blocks) if self._threaded else blocks[-1], chunks

    def _joined(self, corners: Sequence[Loop]) -> list[Loop]:
        """A block may span rows of tiles, if their length is fixed. Else its region is unknown."""
        first = len(corners) - 1
        while first and self._schedule.get_extent(corners[first]) is not None:
            first -= 1
        return [*corners[:first], self._schedule.fuse(*corners[first:])]

    def _tile_blocks(self, loops: list[Loop], wanted: int) -> tuple[list[Loop], list[Loop]]:
        """A block takes tiles of one image, or else of several."""
        blocks, tiles = list(loops), list[Loop]()
        for position in dict.fromkeys([len(loops) - 1, len(self._convolution.batch) - 1]):
            count = self._schedule.typical_extent(loops[position]) if position >= 0 else 1
            if count > 1 and wanted > 1:
                likely = ceil_div(count, ceil_div(count, wanted))
                blocks[position], inner = self._view.tile(loops[position], "tile_block", likely)
                tiles.insert(0, inner)
                wanted //= count
        return blocks, tiles

    def _vectors_per_block(self, vectors: int, blocks: list[Loop], tiles: list[Loop]) -> int:
        """Pairs of them, so that each thread gets several blocks whose products stay in cache."""
        target, extent = self._view.target, self._schedule.typical_extent
        points = math.prod(self._tile + each.taps - 1 for each in self._convolution.sliding)
        vector_bytes = points * math.prod(map(extent, tiles)) * target.vector_bytes
        for_threads = vectors // ceil_div(self._tasks, math.prod(map(extent, blocks)))
        return max(min(target.l2_bytes // 2 // vector_bytes, for_threads) // 2, 1) * 2

    def _transform(self, last: Stage, *, threaded: bool) -> None:
        schedule, view = self._schedule, self._view
        _, *earlier, copy = self._chain(last)
        loops = schedule.get_loops(last)
        points, others, channels = loops[: self._rank], loops[self._rank : -1], loops[-1]
        factors = [None, _VECTORS_PER_CHUNK, view.target.vector_bytes // self._itemsize(last)]
        chunks, vectors, lanes = schedule.split(channels, factors)
        schedule.reorder(*others, chunks, *points[:-1], vectors, points[-1], lanes)
        schedule.unroll(points[-1])
        schedule.vectorize(lanes)
        if threaded:
            chunks = view.share([*others, chunks])
        self._in_chunk(earlier, chunks)
        schedule.compute_at(copy, chunks)
        schedule.vectorize(schedule.get_loops(copy)[-1])

    def _in_chunk(self, stages: list[Stage], chunk: Loop) -> None:
        """`stages` are the transforms before the last, from the latest back."""
        schedule, vector_bytes = self._schedule, self._view.target.vector_bytes
        for stage, axis in zip(stages, reversed(range(self._rank - 1)), strict=True):
            schedule.compute_at(stage, chunk)
            *loops, channels = schedule.get_loops(stage)
            own = loops.pop(axis)
            vectors, lanes = self._view.split(channels, vector_bytes // self._itemsize(stage))
            schedule.reorder(*loops, vectors, own, lanes)
            schedule.unroll(own)
            schedule.vectorize(lanes)

    def _spread_points(self, stage: Stage) -> None:
        """Points that lie an odd number of lines apart fall into different sets of a cache."""
        line = LINE_BYTES // self._itemsize(stage)
        self._schedule.storage_align(stage, 0, self._rank - 1, 2 * line, line)

    def _itemsize(self, stage: Stage) -> int:
        return state_of(self._schedule).stages[stage.id].body.itemsize

    def _prepare(self, weights: Stage, products: Stage) -> None:
        schedule = self._schedule
        if not state_of(schedule).stages[weights.id].body.outputs[0].constant:
            self._transform(weights, threaded=self._threaded)
            return
        # Each stage that is computed ahead keeps its memory, so only the last is left.
        is_packed = schedule.get_consumers(weights) != [products]
        for stage in self._chain(weights)[0 if is_packed else 1 :]:
            schedule.compute_inline(stage)
