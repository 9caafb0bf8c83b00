"""Ranking by counting: a term's rank is the number of terms that come before it.

That takes n * n comparisons, but of whole vectors and without a branch, so it suits short rows.
"""

from metasched.codegen.loop_nests.ranking.row import (
    Row,
    below,
    load,
    memory,
    repeat,
    rounded_up,
    store,
)
from metasched.codegen.statements import Memory, Space, Statement, Store, allocate, block
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, fold, select
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Node
from metasched.ir.operations import Op
from metasched.schedule.forms.ranking import counting_type, key_type
from metasched.schedule.state import LoopKind


def by_counting(row: Row) -> Statement:
    size, vectors = rounded_up(row.longest, row.lanes), index.ceildiv(row.length, Const(row.lanes))
    signed = key_type(row.dtype)
    values, keys = memory("values", row.dtype, size), memory("keys", signed, size)
    ranks, ordered = memory("ranks", counting_type(size), size), row.entries("ordered", size)

    def read(number: Node) -> Statement:
        key = row.form.key(load(values, number))
        return block([store(values, row.value(number), number), store(keys, key, number)])

    def put_in_order(number: Node) -> Statement:
        return ordered.store(cast(load(ranks, number), DType.INT64), number, load(values, number))

    # The last vector is filled up with keys that come after all terms.
    last = index.scale(index.shift(vectors, -1), row.lanes)
    padding = row.vector_at(last, lambda at: store(keys, Const(signed.limits[1], signed), at))
    steps = [
        below(row.length, lambda _: padding)(ZERO),
        row.in_vectors("term", row.length, read),
        repeat("vector", vectors, lambda own: _count(row, keys, ranks, own, vectors)),
        repeat("term", row.length, put_in_order),
        row.finish_from(ordered, ZERO),
    ]
    return allocate([values, keys, ranks, *ordered.memories], block(steps))


def _count(row: Row, keys: Memory, ranks: Memory, own: Node, vectors: Node) -> Statement:
    """The ranks of one vector's terms. An equal key counts if its term stands earlier."""
    lanes, first = row.lanes, index.scale(own, row.lanes)
    counts = memory("counts", ranks.dtype, Const(lanes), Space.TILE)

    def compare(vector: Node, *, is_earlier: bool | None) -> Statement:
        def with_rival(place: Node) -> Statement:
            rival = load(keys, index.add(index.scale(vector, lanes), place))

            def add(lane: Node) -> Statement:
                pair = rival, load(keys, index.add(first, lane))
                ahead: Node = Const(bool(is_earlier), DType.BOOL)
                if is_earlier is None:
                    ahead = index.nonnegative(index.room_below(place, lane))
                wins = select(ahead, fold(Op.LE, pair, DType.BOOL), fold(Op.LT, pair, DType.BOOL))
                total = fold(Op.ADD, (load(counts, lane), cast(wins, ranks.dtype)), ranks.dtype)
                return Store((counts,), lane, (total,))

            return row.vector_at(ZERO, add)

        return repeat("rival", Const(lanes), with_rival, LoopKind.UNROLLED)

    steps = [
        row.vector_at(ZERO, lambda lane: store(counts, Const(0, ranks.dtype), lane)),
        repeat("earlier", own, lambda vector: compare(vector, is_earlier=True)),
        compare(own, is_earlier=None),
        repeat("later", vectors, lambda v: compare(v, is_earlier=False), begin=index.shift(own, 1)),
        row.vector_at(ZERO, lambda lane: store(ranks, load(counts, lane), index.add(first, lane))),
    ]
    return allocate([counts], block(steps))
