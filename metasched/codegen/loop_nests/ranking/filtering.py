"""Passing over the terms that do not beat the worst one kept, which on most data is nearly all.

for each block of terms:
  staged = the block's values
  if any of them may beat the threshold, and any reaches the floor:
    for each vector of the block that holds such a value:
      for each of its terms that does beat it:
        offer(term)

In a row that is nearly in order already, each term beats all before it. The floor is for those: it
is the worst of the row's last k terms, so no term that it beats is among the best k.
"""

from collections.abc import Callable
from functools import reduce

from metasched.codegen.intrinsics import any_lane, vector_load
from metasched.codegen.loop_nests.ranking.row import Row, below, load, memory, repeat, store
from metasched.codegen.statements import (
    NOTHING,
    Memory,
    Statement,
    allocate,
    block,
    branch,
    guarded,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import fold, negate, select
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Const, Node
from metasched.ir.operations import Op
from metasched.schedule.state import LoopKind

_VECTORS_PER_BLOCK = 4


def block_size(row: Row) -> int:
    return 1 if row.lanes == 1 else _VECTORS_PER_BLOCK * row.lanes


def filtered(
    row: Row,
    first: Node,
    threshold: Node,
    offer: Callable[[Node, Node], Statement],
    before_block: Statement = NOTHING,
) -> Statement:
    """`offer(number, value)` for the terms from `first` on, a multiple of the `block_size`.

    At least as many terms as the row keeps come before that. The threshold reads memory, which the
    offers and `before_block` may change.
    """
    size, lanes = block_size(row), row.lanes
    staged = memory("staged", row.dtype, Const(size))
    floor, last_terms = memory("floor", row.dtype), index.subtract(row.length, row.kept)

    def each_place(step: Callable[[Node], Statement]) -> Statement:
        def vector(number: Node) -> Statement:
            return row.vector_at(index.scale(number, lanes), step)

        return repeat("vector", Const(size // lanes), vector, LoopKind.UNROLLED)

    def may_pass(vector: Node) -> Node:
        return row.form.may_beat(vector_load(staged, index.scale(vector, lanes), lanes), threshold)

    def reaches_floor(vector: Node) -> Node:
        values = vector_load(staged, index.scale(vector, lanes), lanes)
        return negate(row.form.beats(load(floor), values))

    def one_block(number: Node) -> Statement:
        start = index.scale(number, size)
        room = index.subtract(row.length, start)

        def stage(place: Node) -> Statement:
            return store(staged, row.value(index.add(start, place)), place)

        def examine(place: Node) -> Statement:
            value = load(staged, place)
            return branch(row.form.beats(value, threshold), offer(index.add(start, place), value))

        def examine_vector(vector: Node) -> Statement:
            def lane(number: Node) -> Statement:
                return below(room, examine)(index.add(index.scale(vector, lanes), number))

            return branch(any_lane(may_pass(vector)), repeat("term", Const(lanes), lane))

        if lanes == 1:
            return block([before_block, each_place(stage), each_place(examine)])
        # The last terms pass in any case, since computed again they may round below the floor.
        holds_last = index.nonnegative(index.room_below(last_terms, index.shift(start, size)))
        vectors = repeat("vector", Const(_VECTORS_PER_BLOCK), examine_vector)
        vectors = branch(_either(holds_last, _in_any_lane(reaches_floor)), vectors)
        staging = each_place(below(room, stage))
        return block([before_block, staging, branch(_in_any_lane(may_pass), vectors)])

    blocks = index.ceildiv(row.length, Const(size))
    scan = repeat("block", blocks, one_block, begin=index.floordiv(first, Const(size)))
    if scan is NOTHING:
        return NOTHING
    # The last block may be short, and its other lanes are compared too.
    clear = each_place(lambda place: store(staged, Const(0, row.dtype), place))
    steps = [clear, NOTHING if lanes == 1 else _find_floor(row, floor, last_terms), scan]
    return allocate([staged, floor], guarded([index.room_below(first, row.length)], block(steps)))


def _find_floor(row: Row, floor: Memory, first: Node) -> Statement:
    def lower(number: Node) -> Statement:
        value = row.value(index.add(first, number))
        return store(floor, select(row.form.beats(load(floor), value), value, load(floor)))

    return block([store(floor, row.form.unbeaten(row.dtype)), repeat("last", row.kept, lower)])


def _in_any_lane(test: Callable[[Node], Node]) -> Node:
    """Of the block's vectors, each of which the test is given by its number."""
    return any_lane(reduce(_either, (test(Const(n)) for n in range(_VECTORS_PER_BLOCK))))


def _either(a: Node, b: Node) -> Node:
    return fold(Op.OR, (a, b), DType.BOOL)
