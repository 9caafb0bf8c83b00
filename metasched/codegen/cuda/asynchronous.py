"""Let a pipeline's plain copies run while the thread goes on.

Before: loops are unrolled, and the stores of a vector that share a test follow each other.
After: each run of such stores that copies 4, 8 or 16 aligned bytes is one `cp.async`.
"""

import math
from collections.abc import Iterator, Sequence, Set

from metasched.codegen.cuda import ptx
from metasched.codegen.statements import Block, Invoke, Memory, Statement, Store, block
from metasched.codegen.traversal import map_children
from metasched.ir.algebra import index
from metasched.ir.nodes import Load, Node
from metasched.schedule.gpu.copies import SIZES, PlainCopy, plain_copy


def copy_asynchronously(tree: Statement, *, tiles: Set[Memory]) -> Statement:
    def visit(statement: Statement) -> Statement:
        run = statement.statements if isinstance(statement, Block) else (statement,)
        return block(map_children(each, visit) for each in _joined(run, tiles))

    return visit(tree) if tiles else tree


def _joined(run: Sequence[Statement], tiles: Set[Memory]) -> Iterator[Statement]:
    position = 0
    while position < len(run):
        statement, count = _first_copy(run[position : position + max(SIZES)], tiles)
        yield statement
        position += count


def _first_copy(run: Sequence[Statement], tiles: Set[Memory]) -> tuple[Statement, int]:
    """With the number of statements that it stands for."""
    first = run[0]
    if not isinstance(first, Store) or first.memories[0] not in tiles or first.may_overrun:
        return first, 1
    (tile,), copy = first.memories, plain_copy(first.values[0])
    for size in SIZES if copy else ():
        assert copy
        count = size // tile.dtype.itemsize
        is_aligned = count and all(_is_aligned(x, count) for x in (first.offset, copy.load.args[0]))
        if (
            is_aligned
            and len(run) >= count
            and all(_continues(first, copy, run[n], n) for n in range(1, count))
        ):
            places = (Load(tile, (first.offset,)), copy.load)
            return Invoke(ptx.copy_ahead(size), places, (copy.condition,)), count
    return first, 1


def _continues(first: Store, copy: PlainCopy, other: Statement, distance: int) -> bool:
    if not isinstance(other, Store) or other.memories != first.memories:
        return False
    wanted = Load(copy.load.source, (index.shift(copy.load.args[0], distance),))
    is_next = other.offset is index.shift(first.offset, distance)
    return is_next and plain_copy(other.values[0]) == (wanted, copy.condition)


def _is_aligned(offset: Node, count: int) -> bool:
    return math.gcd(*index.alignment(offset)) % count == 0 and not index.wraps(offset)
