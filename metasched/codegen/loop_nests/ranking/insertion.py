"""Ranking by insertion: the best terms so far stand in order, in a short list of slots.

A new term moves those that it beats one slot down. Each slot decides for itself, without a branch,
whether it keeps its term, takes the new one, or takes that of the slot before it. An insertion
takes as many steps as there are slots, so this suits few ranks.
"""

from collections.abc import Callable

from metasched.codegen.loop_nests.ranking.filtering import block_size, filtered
from metasched.codegen.loop_nests.ranking.row import (
    Entries,
    Row,
    below,
    load,
    memory,
    repeat,
    rounded_up,
    store,
)
from metasched.codegen.statements import Space, Statement, allocate, block
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, fold, select
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Node
from metasched.ir.operations import Op
from metasched.schedule.analysis.rankings import MOST_RANKS_IN_REGISTERS
from metasched.schedule.state import LoopKind

_MOST_UNROLLED_STEPS = 16
_MOST_FIXED_SLOTS = 1024

_Place = Callable[[Node], Node]
"""The offset of a slot. The one before the first holds a value that nothing beats."""


def by_insertion(row: Row) -> Statement:
    """With vectors, their lanes are neighbouring slots."""
    lanes = row.lanes
    count = Const(row.kept.hi) if row.kept.hi <= _MOST_FIXED_SLOTS else row.kept
    vectors = index.ceildiv(count, Const(lanes))
    slots = row.entries("best", index.scale(index.shift(vectors, 1), lanes))
    newcomer = memory("newcomer", row.dtype)
    is_short = isinstance(vectors, Const) and vectors.value <= _MOST_UNROLLED_STEPS
    kind = LoopKind.UNROLLED if is_short else LoopKind.SERIAL

    def place(slot: Node) -> Node:
        return index.shift(slot, lanes)

    def from_last(step: Callable[[Node], Statement]) -> Statement:
        def vector(number: Node) -> Statement:
            return row.vector_at(index.scale(index.room_below(number, vectors), lanes), step)

        return repeat("slots", vectors, vector, kind)

    def clear(offset: Node) -> Statement:
        return slots.store(offset, ZERO, row.form.unbeaten(row.dtype))

    def insert_early(number: Node) -> Statement:
        value = load(newcomer)
        moves = from_last(lambda slot: _moved(row, slots, place, slot, number, value, early=True))
        return block([store(newcomer, row.value(number)), moves])

    def insert(number: Node, value: Node) -> Statement:
        return from_last(lambda slot: _moved(row, slots, place, slot, number, value, early=False))

    start = block([row.vector_at(ZERO, clear), from_last(lambda slot: clear(place(slot)))])
    if row.kind is LoopKind.UNROLLED:
        terms = repeat("term", row.longest, below(row.length, insert_early), row.kind)
    else:
        early = rounded_up(count, block_size(row))
        threshold = load(slots.values, place(index.shift(count, -1)))
        first_terms = repeat("term", index.minimum(early, row.length), insert_early)
        terms = block([first_terms, filtered(row, early, threshold, insert)])
    body = block([start, terms, row.finish_from(slots, place(ZERO))])
    return allocate([*slots.memories, newcomer], body)


def across_rows(
    row: Row, lane: Node, lanes: int, in_lanes: Callable[[Statement], Statement]
) -> Statement:
    """Each lane has a row of its own, and inserts every term. The slots are registers."""
    count = Const(row.kept.hi)
    assert count.value <= MOST_RANKS_IN_REGISTERS
    slots = row.entries("best", Const((count.value + 1) * lanes), Space.TILE)
    newcomer = memory("newcomer", row.dtype, Const(lanes), Space.TILE)

    def place(slot: Node) -> Node:
        return index.add(index.scale(index.shift(slot, 1), lanes), lane)

    def clear(number: Node) -> Statement:
        offset = place(index.shift(number, -1))
        return in_lanes(slots.store(offset, ZERO, row.form.unbeaten(row.dtype)))

    def insert(number: Node) -> Statement:
        def move(step: Node) -> Statement:
            slot, value = index.room_below(step, count), load(newcomer, lane)
            return in_lanes(_moved(row, slots, place, slot, number, value, early=True))

        moves = repeat("slot", count, move, LoopKind.UNROLLED)
        return block([in_lanes(store(newcomer, row.value(number), lane)), moves])

    def finish(rank: Node) -> Statement:
        return in_lanes(row.finish(rank, *slots.at(place(rank))))

    start = repeat("slot", index.shift(count, 1), clear, LoopKind.UNROLLED)
    terms = repeat("term", row.longest, below(row.length, insert), row.kind)
    found = index.minimum(row.kept, row.length)
    results = repeat("rank", count, below(found, finish), LoopKind.UNROLLED)
    return allocate([*slots.memories, newcomer], block([start, terms, results]))


def _moved(
    row: Row, slots: Entries, place: _Place, slot: Node, number: Node, value: Node, *, early: bool
) -> Statement:
    """One slot's part in an insertion. An `early` term may also meet slots that are still empty."""
    number = cast(number, slots.numbers.dtype)

    def gives_way(own: Node) -> Node:
        beaten = row.form.beats(value, load(slots.values, place(own)))
        is_empty = fold(Op.LE, (number, cast(own, number.dtype)), DType.BOOL)
        return fold(Op.OR, (beaten, is_empty), DType.BOOL) if early else beaten

    previous = index.shift(slot, -1)
    choices = zip(slots.at(place(previous)), (number, value), slots.at(place(slot)), strict=True)
    new_number, new_value = (
        select(gives_way(previous), before, select(gives_way(slot), new, own))
        for before, new, own in choices
    )
    return slots.store(place(slot), new_number, new_value)
