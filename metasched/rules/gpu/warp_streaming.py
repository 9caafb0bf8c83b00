"""Attention on the tensor cores, with nothing between its two products but registers.

for tiles of queries:             blockIdx.x; they are copied to shared memory
  for tiles of keys:              those that a mask leaves; the next ones are fetched meanwhile
    scores = queries × keys       each warp has its own rows, and all columns
    their maximum, weights, sum   the four threads of a row exchange their totals
    weights × values              the totals of one product are the next one's first operand
    merged into the running totals
"""

import math
from dataclasses import replace

from metasched.errors import ScheduleError
from metasched.instructions.tensor_cores import COLUMNS, ROWS
from metasched.integers import ceil_div
from metasched.rules.chains import rows_alike
from metasched.rules.gpu.staging import streamed_operands
from metasched.rules.gpu.streams import stream, tile_blocks
from metasched.rules.gpu.traits import near, powers_of_two
from metasched.rules.gpu.warp_staging import Staging
from metasched.rules.gpu.warp_tiles import WarpTiles, fitting_instructions
from metasched.rules.view import View
from metasched.schedule.analysis.chains import Chain
from metasched.schedule.analysis.summary import group_of, nest_of
from metasched.schedule.core import state_of
from metasched.schedule.gpu.launch import checked_launch
from metasched.schedule.handles import Stage
from metasched.target.gpus import WARP

_FEWEST_QUERIES = 8
_TALLEST, _WIDEST = 256, 128
_LENGTHS, _USUAL_LENGTH = (16, 32, 64, 128), 64
_USUAL_WARPS, _MOST_WARPS = 4, 8
_USUAL_DEPTH = 2


def query_axis(view: View, chain: Chain) -> int | None:
    """With few queries, reading the keys takes all the time, and plain threads do as well."""
    alike = _rows_for_blocks(view, chain)
    axis = max(alike, key=alike.__getitem__, default=None)
    return axis if axis is not None and alike[axis] >= _FEWEST_QUERIES else None


def _rows_for_blocks(view: View, chain: Chain) -> dict[int, int]:
    """How many rows a block could take on each axis. Its warps must divide a group of heads."""
    alike = rows_alike(view, chain)
    whole = {axis: n for axis, n in alike.items() if n == view.sizes[axis]}
    return {axis: math.gcd(n, _TALLEST) for axis, n in alike.items() if n % ROWS == 0} | whole


def stream_on_tensor_cores(view: View, chain: Chain, row: int, column: int) -> None:
    """Raises a `ScheduleError` if a stage has no instruction, or the kernel is past a limit."""
    schedule, tiles = view.schedule, _sample_tiles(view, chain, row, column)
    useful = [n for n in _LENGTHS if n < 2 * view.sizes[-1]] or _LENGTHS[:1]
    length = view.choose("keys_in_a_tile", near(_USUAL_LENGTH, useful))
    inside = stream(view, chain, length).inside
    spans = dict.fromkeys(view.spatial, 1) | {row: tiles.height, column: tiles.width}
    root = tile_blocks(view, spans, length, [row, column])
    tiles.deal_out(schedule, root.points[row], root.points[column])
    once, ahead = Staging(tiles, root.blocks), Staging(tiles, root.keys)
    for stage in reversed(inside):
        schedule.set_scope(stage, 0, "registers")
        schedule.compute_at(stage, root.keys)
    for stage in reversed(inside):
        _arrange(View(schedule, stage, view.target), tiles, once, ahead)
    ahead.fetch_ahead(view, _USUAL_DEPTH, view.target.gpu.shared_bytes - once.size)
    checked_launch(group_of(state_of(schedule), root.stage.id), view.target)


def _sample_tiles(view: View, chain: Chain, row: int, column: int) -> WarpTiles:
    queries = _rows_for_blocks(view, chain)[row]
    columns = ceil_div(min(view.sizes[column], _WIDEST), COLUMNS)
    useful = 2 * ceil_div(queries, ROWS) - 1
    most = min(_MOST_WARPS, view.target.block_limit // WARP, useful)
    warps = view.choose("query_warps", near(_USUAL_WARPS, powers_of_two(1, most)))
    has_room = 2 * columns * COLUMNS <= _WIDEST and 2 * warps <= useful
    rows = view.choose("warp_rows", {1: 1, 2: 0.4}) if has_room else 1
    return WarpTiles(warps, 1, rows, columns)


def _arrange(view: View, tiles: WarpTiles, once: Staging, ahead: Staging) -> None:
    """Its rows are the block's queries, and its columns the tile's keys or the values' width."""
    schedule, row = view.schedule, _row_axis(view)
    wide = [axis for axis in view.spatial if axis != row and view.sizes[axis] > 1]
    across = [*wide, *view.reduce]
    if not across or len(wide) > 1 or len(view.reduce) > 1:
        raise ScheduleError("only matrices and their rows are kept in registers")
    rest = [axis for axis in view.spatial if axis != row and axis not in wide]
    schedule.reorder(*(view.loops[axis] for axis in (*rest, row, *across)))
    own = replace(tiles, columns=ceil_div(view.sizes[across[0]], COLUMNS))
    points = view.loops[row], view.loops[across[0]]
    if len(across) == 1:
        return own.deal_out(schedule, *points)
    column, terms = across
    fitting = [x for x, (first, _) in fitting_instructions(view) if not view.uses(first, column)]
    if not fitting:
        raise ScheduleError("no instruction fits the product")
    own.multiply(schedule, points, [], view.loops[terms], fitting[0])
    loads = streamed_operands(view)
    once.copy(view, [x for x in loads if not view.uses(x, column)], terms)
    ahead.copy(view, [x for x in loads if view.uses(x, column)], terms)
    return None


def _row_axis(view: View) -> int:
    """The one on which its reader's rows of threads differ."""
    state, stage = state_of(view.schedule), view.stage
    reader: Stage = view.schedule.get_consumers(stage)[0]
    nest = nest_of(state, state.stages[reader.id])
    rows = {loop.variable for loop in nest.loops if loop.thread == "threadIdx.y"}
    reads = [at for load, at in nest.accesses.items() if load.source in view.body.outputs]
    for axis, subscript in enumerate(reads[0]):
        if not rows.isdisjoint(subscript.variables):
            return axis
    raise ScheduleError("all queries read the same elements of it")
