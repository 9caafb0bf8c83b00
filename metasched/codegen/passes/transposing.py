"""Transpose in registers, where neighbouring gathers or scatters together cover a solid tile.

Before: straight-line vector code gathers, or scatters, at the same offsets from starts that are
one element apart.
After: each lane moves its 16 bytes at once, as a piece, and shuffles turn the pieces into one
element of each of several vectors. Those that together fill a run without gaps, as the channels
of an image do, move it in plain vectors. Accesses under a mask stay as they are.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from metasched.codegen.intrinsics import GatherLoad, VectorLoad, ramp, shuffle, vector_load
from metasched.codegen.rewriting import Rewriter
from metasched.codegen.statements import (
    Block,
    If,
    Let,
    Memory,
    Prefetch,
    Scatter,
    Statement,
    VectorStore,
    block,
)
from metasched.codegen.traversal import map_children, map_nodes, nodes_of, walk
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, substitute
from metasched.ir.dtypes import DType
from metasched.ir.nodes import TRUE, Const, Intrinsic, Node, Var, postorder
from metasched.schedule.analysis.access import INTERLEAVED_STRIDES
from metasched.schedule.analysis.work import PIECE_BYTES


class _Column(NamedTuple):
    """The elements that one gather or scatter touches."""

    memory: Memory
    start: Node
    offsets: Node
    lanes: int

    def piece_starts(self) -> list[Node]:
        offsets = cast(self.offsets, DType.INT64)
        each_lane = (substitute(offsets, {ramp(self.lanes): Const(n)}) for n in range(self.lanes))
        return [index.add(self.start, offset) for offset in each_lane]


_Tile = tuple[_Column, ...]
"""A column for each element of a piece, or each channel of a pixel, in their order in memory."""


def transpose_in_registers(tree: Statement) -> Statement:
    if not isinstance(tree, Block):
        return map_children(tree, transpose_in_registers)
    parts = [transpose_in_registers(each) for each in tree.statements]
    runs = itertools.groupby(parts, _is_vector_code)
    return block(_transposed(list(run)) if is_vector else block(run) for is_vector, run in runs)


def _is_vector_code(statement: Statement) -> bool:
    if isinstance(statement, If):
        return all(
            isinstance(each, If | Block) or _is_vector_code(each) for each in walk(statement)
        )
    return isinstance(statement, VectorStore | Scatter | Prefetch)


def _transposed(run: list[Statement]) -> Statement:
    """Accesses move past each other, so a memory that is both read and written is left alone."""
    gathers = [_gathers_of(statement) for statement in run]
    gathered = [column for found in gathers for column in found.values()]
    scattered = [column for statement in run for column in _columns_of(statement)]
    if not gathered and not scattered:
        return block(run)
    parts = list(walk(block(run)))
    stores = [each for each in parts if isinstance(each, VectorStore | Scatter)]
    written = Counter((memory, store.start) for store in stores for memory in store.memories)
    read = {memory for each in parts for node in nodes_of(each) for memory in node.reads}
    changing = read & {memory for memory, _ in written}
    written_once = [each for each in scattered if written[each.memory, each.start] == 1]
    loaded_tiles = _tiles(column for column in gathered if column.memory not in changing)
    stored_tiles = _tiles(column for column in written_once if column.memory not in changing)
    return block(_with_stored_tiles(_with_loaded_tiles(run, gathers, loaded_tiles), stored_tiles))


def _gathers_of(store: Statement) -> dict[Node, _Column]:
    """Strided loads count too."""
    values = store.values if isinstance(store, VectorStore | Scatter) else ()
    found: dict[Node, _Column] = {}
    for node in postorder(values, lambda node: node.lanes > 1 and node.reads):
        match node:
            case Intrinsic(GatherLoad(), (start, offsets, mask)) if mask is TRUE:
                found[node] = _Column(node.source, start, offsets, node.lanes)
            case Intrinsic(VectorLoad(stride), (start, mask)) if mask is TRUE and stride > 1:
                offsets = index.scale(ramp(node.lanes), stride)
                found[node] = _Column(node.source, start, offsets, node.lanes)
    return found


def _columns_of(store: Statement) -> list[_Column]:
    if not isinstance(store, Scatter) or store.mask is not TRUE:
        return []
    return [_Column(memory, store.start, store.offsets, store.count) for memory in store.memories]


def _tiles(columns: Iterable[_Column]) -> dict[_Column, _Tile]:
    """For each column that is part of one."""
    tiles: dict[_Column, _Tile] = {}
    positions: defaultdict[_Column, set[int]] = defaultdict(set)
    for column in filter(_can_move_in_pieces, columns):
        origin = column._replace(start=index.variable_part(column.start))
        positions[origin].add(index.terms_of(column.start)[0])
    for origin, free in positions.items():
        width = _channel_count(origin) or PIECE_BYTES // origin.memory.dtype.itemsize
        for first in sorted(free):
            if free.issuperset(taken := range(first, first + width)):
                free.difference_update(taken)
                tile = tuple(origin._replace(start=index.shift(origin.start, n)) for n in taken)
                tiles |= dict.fromkeys(tile, tile)
    return tiles


def _channel_count(column: _Column) -> int | None:
    """The distance between the lanes, if that many columns are best interleaved whole."""
    offsets = cast(column.offsets, DType.INT64)
    stride = index.stride_of(offsets, ramp(column.lanes))
    piece = PIECE_BYTES // column.memory.dtype.itemsize
    return stride if stride in INTERLEAVED_STRIDES and stride != piece else None


def _can_move_in_pieces(column: _Column) -> bool:
    memory = column.memory
    from_data = column.start.reads or column.offsets.reads
    fills_a_piece = column.lanes * memory.dtype.itemsize >= PIECE_BYTES
    return fills_a_piece and not (from_data or memory.in_registers or memory.dtype is DType.BOOL)


def _with_loaded_tiles(
    run: list[Statement], gathers: list[dict[Node, _Column]], tiles: dict[_Column, _Tile]
) -> list[Statement]:
    """A tile is loaded just before the first statement that needs one of its columns."""
    code, from_tiles = _VectorCode(), Rewriter()
    loaded: dict[_Column, Node] = {}
    for statement, columns in zip(run, gathers, strict=True):
        needed = {load: column for load, column in columns.items() if column in tiles}
        for load, column in needed.items():
            if column not in loaded:
                loaded |= dict(zip(tiles[column], code.load(tiles[column]), strict=True))
            from_tiles.done[load] = loaded[column]
        code.statements.append(map_nodes(statement, from_tiles) if needed else statement)
    return code.statements


def _with_stored_tiles(run: list[Statement], tiles: dict[_Column, _Tile]) -> list[Statement]:
    """A tile's vectors wait in variables until the last of them is ready."""
    code = _VectorCode()
    waiting: dict[_Column, Node] = {}
    for store in run:
        columns = _columns_of(store)
        if not (isinstance(store, Scatter) and any(column in tiles for column in columns)):
            code.statements.append(store)
            continue
        waiting |= dict(zip(columns, map(code.named, store.values), strict=True))
        for column in columns:
            if column not in tiles:
                memory, start, offsets, lanes = column
                code.statements.append(
                    Scatter((memory,), start, offsets, (waiting[column],), lanes)
                )
            elif all(each in waiting for each in tiles[column]):
                code.store(tiles[column], [waiting.pop(each) for each in tiles[column]])
    return code.statements


class _VectorCode:
    """Statements in the making. Each step of a transposition is named, which fixes its order."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []

    def named(self, value: Node) -> Node:
        name = Var.unique("v", value.dtype.limits, value.dtype, value.lanes)
        self.statements.append(Let(name, value))
        return name

    def load(self, tile: _Tile) -> list[Node]:
        """A vector for each column."""
        first, width = tile[0], len(tile)
        if _channel_count(first):
            return self._load_interleaved(first, width)
        starts = first.piece_starts()
        pieces = [self.named(vector_load(first.memory, start, width)) for start in starts]
        rows = [self._joined(pieces[row::width]) for row in range(width)]
        return self._transposed_squares(rows, first.lanes)

    def store(self, tile: _Tile, vectors: list[Node]) -> None:
        first, width = tile[0], len(tile)
        if _channel_count(first):
            return self._store_interleaved(first, vectors)
        rows = self._transposed_squares(vectors, first.lanes)
        for lane, start in enumerate(first.piece_starts()):
            square, row = divmod(lane, width)
            piece = shuffle([rows[row]], first.lanes, range(square * width, (square + 1) * width))
            self.statements.append(VectorStore((first.memory,), start, (piece,), width))

    def _load_interleaved(self, first: _Column, count: int) -> list[Node]:
        size, lanes = count * first.lanes, first.lanes
        starts = [index.shift(first.start, begin) for begin in range(0, size, lanes)]
        run = self._in_a_row([vector_load(first.memory, start, lanes) for start in starts])
        return [shuffle([run], run.lanes, range(channel, size, count)) for channel in range(count)]

    def _store_interleaved(self, first: _Column, vectors: list[Node]) -> None:
        """Element `n` of the run is lane `n // count` of vector `n % count`."""
        count, lanes = len(vectors), first.lanes
        # A shuffle spreads a scalar over the lanes.
        joined = self._in_a_row([shuffle([vector], lanes, range(lanes)) for vector in vectors])
        for begin in range(0, count * lanes, lanes):
            order = [n % count * lanes + n // count for n in range(begin, begin + lanes)]
            start, part = index.shift(first.start, begin), shuffle([joined], joined.lanes, order)
            self.statements.append(VectorStore((first.memory,), start, (part,), lanes))

    def _in_a_row(self, vectors: list[Node]) -> Node:
        """Joining takes a power of two of them, so the last one fills up."""
        missing = (1 << (len(vectors) - 1).bit_length()) - len(vectors)
        return self._joined(vectors + vectors[-1:] * missing)

    def _joined(self, parts: Sequence[Node]) -> Node:
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        low, high = self._joined(parts[:half]), self._joined(parts[half:])
        return self.named(shuffle([low, high], low.lanes, range(2 * low.lanes)))

    def _transposed_squares(self, vectors: list[Node], lanes: int) -> list[Node]:
        """The vectors' first pieces form a square, their second pieces another, and so on.

        Interleaving the first half of the vectors with the second, log2(width) times, turns each.
        """
        width = len(vectors)
        half = width // 2
        orders = [_interleaving(width, lanes, skipped) for skipped in (0, half)]
        for _ in range(width.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [
                self.named(shuffle(pair, lanes, order)) for pair in pairs for order in orders
            ]
        return vectors


def _interleaving(width: int, lanes: int, skipped: int) -> list[int]:
    """In each piece, half of one vector's elements alternate with the same half of another's."""
    order = []
    for piece_start in range(0, lanes, width):
        for element in range(skipped, skipped + width // 2):
            order += [piece_start + element, lanes + piece_start + element]
    return order
