"""A scatter's long sums, in which only the rows that take many updates pay for `levels`.

    counts = 0
    for updates:
      totals[row] = combine(totals[row], terms)
      if the row has now taken a block of updates:
        give it a slot, unless it has one
        carry its totals into the slot's levels, and start them again
    for rows that have a slot:
      totals[row] = combine(each level that holds something, totals[row])

A row is the totals that always take their terms together. Its count is `slot * BLOCK + updates`,
with slots counted from 1. There cannot be more of those than blocks of updates.
"""

from collections.abc import Sequence
from functools import partial

from metasched.codegen.loop_nests import levels
from metasched.codegen.loop_nests.loops import StageLoops
from metasched.codegen.loop_nests.totals import Totals, numbering
from metasched.codegen.statements import (
    NOTHING,
    Memory,
    Space,
    Statement,
    Store,
    allocate,
    block,
    branch,
    guarded,
    loop,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, fold
from metasched.ir.dtypes import DType
from metasched.ir.nodes import FALSE, ONE, ZERO, Const, Load, Node
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import NestLoop, ravel_index
from metasched.schedule.body import is_size, loop_variable
from metasched.schedule.state import LoopKind

# A processor takes two addresses for one if they agree in their low 12 bits, and then waits. So
# that a row's count never does that with its total, the counts start in the middle of a cache line.
_SKEW = 40
# A prime, so that rows at even distances spread over all of them.
_BUCKETS = 4093
# A census takes about as long for an update as starting the counts takes for so many rows.
_ROWS_PER_UPDATE = 16


class RowCounts:
    """The `updates` loops run once for each update of a row, and the `row` loops inside them."""

    def __init__(
        self,
        stage: StageLoops,
        updates: Sequence[NestLoop],
        row: Sequence[NestLoop],
        row_count: Node,
        guards: Sequence[Node],
    ) -> None:
        combiner = stage.nest.stage.body.combiner
        assert combiner
        # Levels are seldom touched, so their code is kept short.
        row = [x._replace(kind=LoopKind.SERIAL) if x.kind is LoopKind.UNROLLED else x for x in row]
        self._stage, self._row, self._block = stage, row, Const(levels.block_length())
        self._in_row = partial(stage.around, row, guards)
        self._level = levels.level_loop([each for each in updates if each.reduces], updates[0])
        slots = row_count
        if is_size(update_count := numbering(updates)[0]):
            slots = index.minimum(slots, index.floordiv(update_count, self._block))
        fits = (slots.hi + 1) * self._block.value <= DType.INT32.limits[1]
        self._counts = Memory(
            "counts",
            DType.INT32 if fits else DType.INT64,
            index.shift(row_count, _SKEW),
            0,
            Space.LOCAL,
        )
        self._taken = Memory("slots_taken", DType.INT64, ONE, 1, Space.LOCAL)
        self._blocks = Memory("blocks", DType.INT64, slots, 2, Space.LOCAL)
        size = index.multiply(slots, numbering([self._level, *row])[0])
        self._held = tuple(
            Memory(v.name, v.dtype, size, v.order, Space.LOCAL) for v in combiner.left
        )
        self.memories = (self._counts, self._taken, self._blocks, *self._held)

    def start(self) -> Statement:
        return Store((self._taken,), ZERO, (ZERO,))

    def start_row(self, row: Node) -> Statement:
        return self._set_count(row, ZERO)

    def count(self, row: Node, totals: Totals) -> Statement:
        """What follows each update of the row with this number."""
        count, taken = self._count(row), Load(self._taken, (ZERO,))
        take_slot = [
            Store((self._blocks,), taken, (ZERO,)),
            Store((self._taken,), ZERO, (index.shift(taken, 1),)),
            self._set_count(row, index.multiply(taken, self._block)),
        ]
        keep_slot = self._set_count(row, index.subtract(count, self._block))
        slot = self._slot(row)
        end_block = [
            branch(_equal(count, self._block), block(take_slot), keep_slot),
            self._levels(slot, totals).carry(),
            self._in_row(totals.start()),
            Store((self._blocks,), slot, (index.shift(Load(self._blocks, (slot,)), 1),)),
        ]
        is_full = _equal(index.mod(count, self._block), ZERO)
        return block(
            [self._set_count(row, index.shift(count, 1)), branch(is_full, block(end_block))]
        )

    def collect_row(self, row: Node, totals: Totals) -> Statement:
        slot = self._slot(row)
        return guarded([slot], self._levels(slot, totals).collect())

    def if_any_slot(self, body: Statement) -> Statement:
        return branch(fold(Op.NE, (Load(self._taken, (ZERO,)), ZERO), DType.BOOL), body)

    def _levels(self, slot: Node, totals: Totals) -> levels.Levels:
        size, within = numbering([self._level, *self._row])
        offset = ravel_index([slot, within], [ONE, size])
        held = Totals(totals.combiner, self._row, self._held, offset)
        blocks = Load(self._blocks, (slot,))
        return levels.Levels(self._stage, totals, held, self._level, blocks, self._in_row)

    def _slot(self, row: Node) -> Node:
        """Counted from 0."""
        return index.shift(index.floordiv(self._count(row), self._block), -1)

    def _count(self, row: Node) -> Node:
        return cast(Load(self._counts, (index.shift(row, _SKEW),)), DType.INT64)

    def _set_count(self, row: Node, count: Node) -> Statement:
        return Store((self._counts,), index.shift(row, _SKEW), (cast(count, self._counts.dtype),))


class Census:
    """Spares a scatter in place the counts of all rows, if a first pass shows that none is long.

    It counts the updates in a few buckets of rows. No row takes more than its bucket.
    """

    def __init__(self, updates: Sequence[NestLoop], row_count: Node) -> None:
        self._buckets = Memory("buckets", DType.INT64, Const(_BUCKETS), 0, Space.LOCAL)
        self._is_long = Memory("is_long", DType.INT64, ONE, 1, Space.LOCAL)
        self.pays: Node = FALSE
        if is_size(update_count := numbering(updates)[0]):
            cost = index.scale(index.shift(update_count, _BUCKETS), _ROWS_PER_UPDATE)
            self.pays = index.nonnegative(index.subtract(row_count, cost))

    def add(self, row: Node) -> Statement:
        bucket = index.mod(row, Const(_BUCKETS))
        count = Load(self._buckets, (bucket,))
        is_full = _equal(count, Const(levels.block_length()))
        one_more = Store((self._buckets,), bucket, (index.shift(count, 1),))
        return branch(is_full, self._set_long(ONE), one_more)

    def choose(
        self, is_short: Node, tally: Statement, plain: Statement, counted: Statement
    ) -> Statement:
        """Runs `plain` or `counted`. `tally` calls `add` for each update."""
        bucket = loop_variable("bucket", self._buckets.size)
        empty = Store((self._buckets,), bucket, (ZERO,))
        start = loop(bucket, ZERO, self._buckets.size, LoopKind.SERIAL, empty)
        census = allocate([self._buckets], block([start, tally]))
        steps = [
            self._set_long(ZERO),
            branch(is_short, NOTHING, branch(self.pays, census, self._set_long(ONE))),
            branch(_equal(Load(self._is_long, (ZERO,)), ZERO), plain, counted),
        ]
        return allocate([self._is_long], block(steps))

    def _set_long(self, flag: Node) -> Statement:
        return Store((self._is_long,), ZERO, (flag,))


def _equal(a: Node, b: Node) -> Node:
    return fold(Op.EQ, (a, b), DType.BOOL)
