"""A reduction's running totals, and the stores that start them and add to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from metasched.codegen.statements import Memory, Space, Store
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import ZERO, Load, Node
from metasched.ir.tensor import Combiner
from metasched.schedule.analysis.nest import NestLoop, ravel_index


@dataclass(frozen=True, slots=True)
class Totals:
    """There is a memory for each component, and in it a total for each point of the `points` loops.

    The current point's total lies at `offset`.
    """

    combiner: Combiner
    points: Sequence[NestLoop]
    memories: tuple[Memory, ...]
    offset: Node

    @classmethod
    def new(cls, combiner: Combiner, points: Sequence[NestLoop], space: Space) -> Totals:
        size, offset = numbering(points)
        memories = tuple(Memory(v.name, v.dtype, size, v.order, space) for v in combiner.left)
        return cls(combiner, points, memories, offset)

    def at(self, offset: Node) -> Totals:
        return replace(self, offset=offset)

    @property
    def values(self) -> tuple[Load, ...]:
        return tuple(Load(memory, (self.offset,)) for memory in self.memories)

    def store(self, values: Sequence[Node]) -> Store:
        return Store(self.memories, self.offset, tuple(values))

    def start(self) -> Store:
        return self.store(self.combiner.identity)

    def combined(self, terms: Sequence[Node]) -> tuple[Node, ...]:
        combiner = self.combiner
        operands = dict(zip(combiner.left + combiner.right, (*self.values, *terms), strict=True))
        return tuple(substitute_all(combiner.results, operands))

    def add(self, terms: Sequence[Node], *, may_overrun: bool = False) -> Store:
        return Store(self.memories, self.offset, self.combined(terms), may_overrun)


def numbering(loops: Sequence[NestLoop]) -> tuple[Node, Node]:
    """How many points the loops have, and the number of the current one."""
    sizes = [each.extent for each in loops]
    count = index.product(index.maximum(size, ZERO) for size in sizes)
    return count, ravel_index([each.value for each in loops], sizes)
