"""Put a barrier between every write to memory that a block's threads share and a read of it.

Before: loops are bound to threads, and only double buffers have their barriers.
After: all have. A barrier may still stand under a test that only some threads pass.
"""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from metasched.codegen.statements import (
    NOTHING,
    Allocate,
    Barrier,
    Block,
    For,
    If,
    Memory,
    Statement,
    Store,
    block,
    branch,
)
from metasched.codegen.traversal import map_children, memories_written, nodes_of, walk


class _Uses(NamedTuple):
    reads: frozenset[Memory] = frozenset()
    writes: frozenset[Memory] = frozenset()

    def plus(self, other: _Uses) -> _Uses:
        return _Uses(self.reads | other.reads, self.writes | other.writes)

    def clash(self, later: _Uses) -> bool:
        """Two writes do not: a memory has one writer, whose results are read before the next."""
        return bool(self.writes & later.reads or self.reads & later.writes)


class _Placed(NamedTuple):
    """`pending` are the uses that no barrier is sure to follow."""

    statement: Statement
    uses: _Uses
    pending: _Uses


def place_barriers(tree: Statement, *, threads: int, exempt: Set[Memory]) -> Statement:
    own = {memory for each in walk(tree) if isinstance(each, Allocate) for memory in each.memories}
    communal = frozenset(memories_written(tree) - own - exempt)
    return _place(tree, communal).statement if communal and threads > 1 else tree


def _place(statement: Statement, communal: frozenset[Memory]) -> _Placed:
    if isinstance(statement, Block):
        return _place_between(statement.statements, communal)
    own = _own_uses(statement, communal)
    inside: list[_Placed] = []

    def visit(child: Statement) -> Statement:
        placed = _place(child, communal)
        if isinstance(statement, For) and placed.pending.clash(placed.uses):
            placed = _Placed(_with_barrier(placed.statement, communal), placed.uses, _Uses())
        inside.append(placed)
        return placed.statement

    changed = map_children(statement, visit)
    uses = pending = own
    for placed in inside:
        uses, pending = uses.plus(placed.uses), pending.plus(placed.pending)
    return _Placed(changed, uses, pending)


def _with_barrier(body: Statement, communal: frozenset[Memory]) -> Statement:
    """A step that is skipped needs none, so a test that fills the loop can become its bounds."""
    match body:
        case If(test, then, otherwise) if otherwise is NOTHING and communal.isdisjoint(test.reads):
            return branch(test, _with_barrier(then, communal))
        case _:
            return block([body, Barrier()])


def _place_between(statements: tuple[Statement, ...], communal: frozenset[Memory]) -> _Placed:
    parts: list[Statement] = [NOTHING]
    uses = pending = _Uses()
    for placed in (_place(each, communal) for each in statements):
        if pending.clash(placed.uses):
            parts.append(Barrier())
        if isinstance(parts[-1], Barrier) or isinstance(placed.statement, Barrier):
            pending = _Uses()
        parts.append(placed.statement)
        uses, pending = uses.plus(placed.uses), pending.plus(placed.pending)
    return _Placed(block(parts), uses, pending)


def _own_uses(statement: Statement, communal: frozenset[Memory]) -> _Uses:
    reads = communal.intersection(memory for node in nodes_of(statement) for memory in node.reads)
    writes = statement.memories if isinstance(statement, Store) else ()
    return _Uses(reads, communal.intersection(writes))
