"""Tiling a reduction for threads, caches and registers.

    for blocks of each spatial axis:        fused, and shared among threads
      for blocks of the longest reduction:  operands are packed here
        for tiles of each spatial axis:
          for the reduction, partly unrolled:
            the register tile: unrolled rows of vectors

No size needs to divide an extent. An elementwise consumer has been inlined into the tile's store.
"""

import math
from dataclasses import replace

from metasched.integers import ceil_div
from metasched.ir.nodes import Load, loads_in
from metasched.rules.codes import Codes
from metasched.rules.decoding import decode_ahead, pack_codes, sample_decoded_operand
from metasched.rules.groups import heeding_groups
from metasched.rules.instruction_packing import pack_for_instruction
from metasched.rules.nested import NestedView, view_to_tile
from metasched.rules.packing import pack_operands
from metasched.rules.register_tile import RegisterTile, is_pinned, sample_register_tile
from metasched.rules.rule import TargetRule
from metasched.rules.view import View
from metasched.schedule.analysis.work import cost_without_widening
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.schedule import Schedule
from metasched.target.processors import LINE_BYTES

_TASKS_PER_THREAD = 4
_SHORTEST_BLOCKED_REDUCTION = 128
_STREAMS = 8
_TILES_TO_SHARE_A_PANEL = 3
_MOST_UNROLLED_NODES = 4096
_UNROLL_COUNTS = (1, 2, 4, 9, 25)
# Enough to hide the loop's own instructions. More only takes longer to compile.
_STEPS_PER_ITERATION = 36
# What a group's codes share, such as a zero point, is decoded once in each iteration.
_STEPS_PER_DECODING_ITERATION = 128


class MultiLevelTiling(TargetRule):
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        view = view_to_tile(schedule, stage, self.target)
        if view and view.body.combiner:
            view = heeding_groups(view)
            if tile := sample_register_tile(view):
                tile_stage(view, tile)
        return [schedule]


def tile_stage(view: View, tile: RegisterTile) -> None:
    threaded = view.wants_threads()
    tile = replace(tile, decoded=sample_decoded_operand(view, tile))
    coarse, registers, terms = dict(enumerate(view.loops)), {}, {}
    for axis, size in tile.sizes.items():
        coarse[axis], registers[axis] = view.split(coarse[axis], size)
    for axis in view.reduce:
        if tile.term_extent(axis) > 1:
            coarse[axis], terms[axis] = view.split(coarse[axis], tile.term_extent(axis))
    blocks, tiles = _spatial_blocks(view, tile, coarse, threaded=threaded)
    reduce_blocks, reduce = _reduce_blocks(view, tile, coarse)
    around = [*blocks, *reduce_blocks, *tiles]
    if isinstance(view, NestedView):
        groups, reduce = reduce[: len(view.groups)], reduce[len(view.groups) :]
        around, registers = view.place_inner([*around, *groups], registers, tile.vector)
    if tile.codes and not tile.decoded:
        reduce, unrolled = _unrolled_runs(view, tile, tile.codes, reduce)
    else:
        reduce, unrolled = _unrolled_reduction(view, tile, reduce)
    _write_out_tile(view, tile, [*around, *reduce], unrolled, registers | terms)
    outer = [view.share(blocks) if threaded else blocks[-1], *reduce_blocks]
    _bring_operands(view, tile, outer[-1])


def _write_out_tile(
    view: View, tile: RegisterTile, rolled: list[Loop], terms: list[Loop], own: dict[int, Loop]
) -> None:
    """`own` has the tile's loop on each of its axes, and on those of its instruction."""
    schedule, innermost = view.schedule, []
    for axis, extent in tile.use.extents.items() if tile.use else ():
        if axis in view.reduce:
            innermost.append(own.pop(axis))
        else:
            own[axis], part = view.split(own[axis], extent)
            innermost.append(part)
    unrolled = [*terms, *(own[axis] for axis in sorted(own) if axis != tile.vector)]
    (unrolled if tile.use else innermost).append(own[tile.vector])
    schedule.reorder(*rolled, *unrolled, *innermost)
    for loop in unrolled:
        schedule.unroll(loop)
    if tile.use:
        schedule.tensorize(innermost[0], tile.use.instruction)
    else:
        schedule.vectorize(innermost[0])


def _bring_operands(view: View, tile: RegisterTile, block: Loop) -> None:
    position = view.position_of(tile.decoded.source) if tile.decoded else None
    if tile.codes:
        pack_codes(view, tile, tile.codes)
    if tile.use:
        pack_for_instruction(view, tile, tile.use, block)
    else:
        pack_operands(view, tile, block)
    if position is not None:  # A packed copy has taken its source's position.
        decode_ahead(view, tile, position, block)
    if isinstance(view, NestedView):
        sizes = {view.axes[axis]: size for axis, size in tile.sizes.items()}
        pack_operands(view.outer, RegisterTile(view.axes[tile.vector], sizes), block)


def _weight_bytes(view: View, tile: RegisterTile) -> float:
    """Of each element of the panel that the tiles read."""
    if tile.codes and not tile.decoded:
        return tile.codes.bits / 8
    if tile.use:
        return tile.use.instruction.meaning.operands[0].dtype.itemsize
    return view.body.itemsize


def _spatial_blocks(
    view: View, tile: RegisterTile, coarse: dict[int, Loop], *, threaded: bool
) -> tuple[list[Loop], list[Loop]]:
    counts = {axis: ceil_div(view.sizes[axis], tile.sizes.get(axis, 1)) for axis in view.spatial}
    threads = view.target.threads if threaded else 1
    likely = _likely_blocks(view, tile, counts, threads)
    if _crosses_rows(view, tile) or _finishes_with_long_rows(view, tile):
        others = math.prod(counts.values()) // counts[tile.vector]
        likely = dict.fromkeys(counts, 1) | {
            tile.vector: ceil_div(counts[tile.vector], ceil_div(threads, others))
        }
    blocks, tiles = {axis: coarse[axis] for axis in view.spatial}, {}
    for axis in view.spatial:
        if counts[axis] > 1 and not is_pinned(view, axis):
            blocks[axis], tiles[axis] = view.tile(coarse[axis], f"block{axis}", likely[axis])

    def ordered(what: str, loops: dict[int, Loop], weights: dict[str, float]) -> list[Loop]:
        """With the vector axis outside, its operand stays in cache while the rows pass."""
        crossed = [axis for axis in loops if axis in shared and counts[axis] > 1]
        order = list(loops)
        if counts[tile.vector] > 1 and crossed:
            order.remove(tile.vector)
            outside = view.choose(what, weights) == "columns"
            order.insert(order.index(crossed[0]) if outside else len(order), tile.vector)
        return [loops[axis] for axis in order]

    shared = _sharing_axes(view, tile)
    return (
        ordered("block_order", blocks, {"columns": 1, "rows": 0.7}),
        ordered("tile_order", tiles, {"columns": 1, "rows": 0.7}),
    )


def _crosses_rows(view: View, tile: RegisterTile) -> bool:
    """Whether a tile would take a short piece from each of many long rows, read just once.

    Memory is fastest when a few rows at a time are read from end to end.
    """
    load = view.streamed_operand()
    if load is None or load.source.constant or not view.is_contiguous(load, tile.vector):
        return False
    return view.sizes[tile.vector] > tile.sizes[tile.vector] and view.sizes[-1] > 2 * _STREAMS


def _finishes_with_long_rows(view: View, tile: RegisterTile) -> bool:
    """Whether a streamed block's results read a large matrix, such as a bias for each score.

    The block's operands fit the cache, so the order of its tiles can suit that matrix.
    """
    return view.is_inside_reduction and any(
        all(view.uses(load, axis) for axis in tile.sizes)
        and view.is_contiguous(load, tile.vector)
        and view.element_count(load.source) > view.target.l2_bytes // load.dtype.itemsize
        for load in loads_in(view.body.results)
    )


def _sharing_axes(view: View, tile: RegisterTile) -> list[int]:
    """The spatial axes along which tiles read the same vectors."""
    streamed = view.vector_operands(tile.vector)
    # One word may hold the codes of all lanes, so its load need not use the vector's axis.
    others = [axis for axis in view.spatial if axis != tile.vector]
    return [axis for axis in others if not all(view.uses(load, axis) for load in streamed)]


def _likely_blocks(
    view: View, tile: RegisterTile, counts: dict[int, int], threads: int
) -> dict[int, int]:
    """A block spans the axes that share vectors, as far as that leaves each thread several."""
    shared = _sharing_axes(view, tile) or [tile.vector]
    sizes = {axis: counts[axis] if axis in shared else 1 for axis in counts}
    wanted = _TASKS_PER_THREAD * threads if threads > 1 else 1
    if tile.use and tile.vector not in shared:
        sizes[tile.vector] = _columns_for_narrow_numbers(view, tile, counts, wanted)
    elif (row_blocks := _row_blocks(view, tile)) > 1:
        sizes[tile.vector], wanted = counts[tile.vector], max(wanted, row_blocks)
    for axis in shared:
        tasks = math.prod(ceil_div(counts[each], sizes[each]) for each in counts)
        sizes[axis] = ceil_div(counts[axis], ceil_div(wanted, tasks))
    return sizes


def _columns_for_narrow_numbers(
    view: View, tile: RegisterTile, counts: dict[int, int], tasks: int
) -> int:
    """All, if their operands stay in cache: a thread then converts only the rows that it uses.

    Otherwise enough that two threads do not write to one cache line.
    """
    columns, terms = counts[tile.vector], math.prod(view.sizes[axis] for axis in view.reduce)
    itemsize = sum(load.dtype.itemsize for load in view.vector_operands(tile.vector))
    stay_in_cache = view.sizes[tile.vector] * terms * itemsize <= view.target.l2_bytes // 2
    if stay_in_cache and math.prod(counts.values()) // columns >= _TILES_TO_SHARE_A_PANEL * tasks:
        return columns
    written = tile.sizes[tile.vector] * view.output.dtype.itemsize
    return min(ceil_div(LINE_BYTES, written), columns)


def _row_blocks(view: View, tile: RegisterTile) -> int:
    """If weights fit the cache and the rows do not, each block of rows meets all the weights.

    Otherwise every panel of weights would fetch all the rows again. Gives the number of blocks.
    """
    weights, cache = view.vector_operands(tile.vector), view.target.l2_bytes
    if tile.decoded or not weights or not all(load.source.constant for load in weights):
        return 1
    rows = [load for load in view.operands if load not in weights]
    row_bytes = _bytes_read(view, rows)
    if _bytes_read(view, weights) > cache // 2 or row_bytes <= cache:
        return 1
    return ceil_div(row_bytes, cache // 4)


def _bytes_read(view: View, loads: list[Load]) -> int:
    total = 0
    for load in loads:
        reads = math.prod(size for axis, size in enumerate(view.sizes) if view.uses(load, axis))
        stored = view.element_count(load.source)
        total += min(reads, stored) * load.source.dtype.itemsize
    return total


def _reduce_blocks(
    view: View, tile: RegisterTile, coarse: dict[int, Loop]
) -> tuple[list[Loop], list[Loop]]:
    loops = {axis: coarse[axis] for axis in view.reduce}
    length = math.prod(view.sizes[axis] for axis in loops)
    streams = _crosses_rows(view, tile)
    if (length < _SHORTEST_BLOCKED_REDUCTION and not streams) or view.body.is_ragged:
        return [], list(loops.values())
    # Codes that one tile reads are best read from end to end, which the estimate cannot tell.
    if tile.codes and view.reuse(tile.codes.value) <= tile.rows:
        return [], list(loops.values())
    axis = max(view.groups or view.reduce, key=lambda axis: view.sizes[axis])
    if view.body.is_ordered:
        axis = view.reduce[0]
    itemsize = _weight_bytes(view, tile)
    overflows = length * tile.sizes[tile.vector] * itemsize / (view.target.l2_bytes / 2)
    if not view.choose("blocked", {False: 1, True: 2 if overflows > 1 or streams else 0.4}):
        return [], list(loops.values())
    likely = _STREAMS if streams else int(view.sizes[axis] / max(overflows, 2))
    outer, loops[axis] = view.tile(loops[axis], "reduce_block", likely // tile.term_extent(axis))
    return [outer], list(loops.values())


def _unrolled_reduction(
    view: View, tile: RegisterTile, loops: list[Loop]
) -> tuple[list[Loop], list[Loop]]:
    """Whole short loops are unrolled while they fit the budget, or else a part of the last."""
    totals = max(math.prod(tile.sizes.values()) // view.lanes, 1)
    cost = tile.use.instruction.cost if tile.use else max(cost_without_widening(view.body), 1)
    allowed = {
        n: 2 ** -abs(math.log2(n * totals * cost / _STEPS_PER_ITERATION))
        for n in _UNROLL_COUNTS
        if n == 1 or n * totals * view.body.size <= _MOST_UNROLLED_NODES
    }
    budget, copies = view.choose("unroll", allowed), 1
    rolled, unrolled = list(loops), list[Loop]()
    while rolled and (extent := view.schedule.get_extent(rolled[-1])) and extent * copies <= budget:
        unrolled.insert(0, rolled.pop())
        copies *= extent
    if rolled and copies == 1 and budget > 1:
        rolled[-1], part = view.split(rolled[-1], min(budget, 8))
        unrolled.insert(0, part)
    return rolled, unrolled


def _unrolled_runs(
    view: View, tile: RegisterTile, codes: Codes, loops: list[Loop]
) -> tuple[list[Loop], list[Loop]]:
    """Whole runs of codes, so that each word is loaded once and shifted by constants."""
    rolled, place = list(loops), view.reduce[len(view.groups) :].index(codes.along)
    run = ceil_div(codes.run, tile.term_extent(codes.along))
    copies = run * math.prod(tile.sizes.values()) // view.lanes
    steps = copies * (tile.use.instruction.cost if tile.use else 1)
    extent = view.schedule.typical_extent(loops[place])
    counts = {
        n * run: 2 ** -abs(math.log2(n * steps / _STEPS_PER_DECODING_ITERATION))
        for n in (1, 2, 4, 8)
        if n == 1 or (n * run <= extent and n * copies * view.body.size <= _MOST_UNROLLED_NODES)
    }
    rolled[place], part = view.split(loops[place], view.choose("unrolled_codes", counts))
    return rolled, [part]
