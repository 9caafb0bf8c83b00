"""One row of a ranking, and the small pieces from which each method builds its statements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from metasched.codegen.statements import (
    Memory,
    Space,
    Statement,
    Store,
    guarded,
    loop,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ONE, ZERO, Const, Load, Node, Var
from metasched.schedule.body import loop_variable
from metasched.schedule.forms.ranking import Ranking, counting_type
from metasched.schedule.state import LoopKind

Step = Callable[[Node], Statement]


@dataclass(frozen=True, slots=True)
class Row:
    """It has `length` terms, at most `longest`, of which it keeps the best `kept`.

    `value(number)` is the value of a term. `finish(rank, number, value)` stores the results of a
    rank, given the term that has it. Where the terms' loop is vectorized, a vector has `lanes`.
    `kind` is that loop's, and `sharing` is parallel if threads share the row.
    """

    form: Ranking
    dtype: DType
    length: Node
    longest: Node
    kept: Node
    kind: LoopKind
    lanes: int
    sharing: LoopKind
    value: Callable[[Node], Node]
    finish: Callable[[Node, Node, Node], Statement]

    def entries(self, name: str, size: Node, space: Space = Space.LOCAL) -> Entries:
        numbers = memory(f"{name}_numbers", counting_type(self.longest), size, space)
        return Entries(numbers, memory(f"{name}_values", self.dtype, size, space))

    def in_vectors(
        self, name: str, count: Node, step: Step, kind: LoopKind = LoopKind.SERIAL
    ) -> Statement:
        """`step` for each number below the count."""
        if self.lanes == 1:
            return repeat(name, count, step, kind)

        def vector(number: Node) -> Statement:
            return self.vector_at(index.scale(number, self.lanes), below(count, step))

        return repeat(name, index.ceildiv(count, Const(self.lanes)), vector, kind)

    def vector_at(self, first: Node, step: Step) -> Statement:
        def lane(number: Node) -> Statement:
            return step(index.add(first, number))

        return repeat("lane", Const(self.lanes), lane, LoopKind.VECTOR)

    def finish_from(self, entries: Entries, first: Node) -> Statement:
        """Store all results, given the best terms in order from `first` on."""

        def finish(rank: Node) -> Statement:
            return self.finish(rank, *entries.at(index.add(first, rank)))

        return self.in_vectors("rank", index.minimum(self.kept, self.length), finish)


@dataclass(frozen=True, slots=True)
class Entries:
    """Terms in memory: the number of each in its row, and its value."""

    numbers: Memory
    values: Memory

    @property
    def memories(self) -> tuple[Memory, Memory]:
        return self.numbers, self.values

    def at(self, offset: Node) -> tuple[Node, Node]:
        return load(self.numbers, offset), load(self.values, offset)

    def store(self, offset: Node, number: Node, value: Node) -> Statement:
        return Store(self.memories, offset, (cast(number, self.numbers.dtype), value))


def memory(name: str, dtype: DType, size: Node = ONE, space: Space = Space.LOCAL) -> Memory:
    """By default a variable, which the compiler then keeps in a register."""
    return Memory(name, dtype, size, Var(name).order, space)


def load(source: Memory, offset: Node = ZERO) -> Node:
    return Load(source, (offset,))


def store(destination: Memory, value: Node, offset: Node = ZERO) -> Statement:
    return Store((destination,), offset, (value,))


def repeat(
    name: str, end: Node, step: Step, kind: LoopKind = LoopKind.SERIAL, begin: Node = ZERO
) -> Statement:
    """`begin` must not be negative."""
    if end is ONE and begin is ZERO:
        return step(ZERO)
    variable = loop_variable(name, end)
    return loop(variable, begin, end, kind, step(variable))


def below(limit: Node, step: Step) -> Step:
    return lambda number: guarded([index.room_below(number, limit)], step(number))


def rounded_up(size: Node, multiple: int) -> Node:
    return index.scale(index.ceildiv(size, Const(multiple)), multiple)
