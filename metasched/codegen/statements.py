"""The statement tree that lowering builds and emitters read.

    statement := Block | For | If | Store | Allocate | Fail | Timestamp | Barrier | Together

Memory is flat: a load is `Load(memory, (offset,))`, with the offset in elements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from metasched.ir.algebra import index
from metasched.ir.dtypes import DType
from metasched.ir.nodes import FALSE, TRUE, Node, Var
from metasched.ir.operations import Range
from metasched.schedule.state import LoopKind


class Space(Enum):
    ARGUMENT = auto()
    """The caller's: an input, an output or a prepared buffer."""
    LOCAL = auto()
    """Private to the thread that allocates it, and to those that this one starts."""
    SHARED = auto()
    """One GPU block's. It lasts for the whole kernel, so nothing allocates it."""
    LANES = auto()
    """Whole vectors at fixed offsets, so that they can live in registers."""
    TILE = auto()
    """Like `LANES`, but what idle lanes hold does not matter."""


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    """`slot` is an argument's place among the kernel's buffers."""

    name: str
    dtype: DType
    size: Node
    order: int
    space: Space
    slot: int = -1

    @property
    def extents(self) -> tuple[Node, ...]:
        return (self.size,)

    @property
    def value_range(self) -> Range:
        """A read that a `where` discards may see memory that was never written."""
        return self.dtype.limits

    @property
    def in_registers(self) -> bool:
        return self.space in (Space.LANES, Space.TILE)


@dataclass(frozen=True, slots=True)
class Block:
    statements: tuple[Statement, ...]


@dataclass(frozen=True, slots=True)
class For:
    """A vector loop holds no other loop, starts at 0, and has a power of two for its `end`."""

    variable: Var
    begin: Node
    end: Node
    kind: LoopKind
    body: Statement


@dataclass(frozen=True, slots=True)
class If:
    condition: Node
    then: Statement
    otherwise: Statement


@dataclass(frozen=True, slots=True)
class Store:
    """All values are computed before any is stored. A `wary` store trusts none of its indices.

    With a `shuffle`, a GPU thread stores the values of the thread that many further on in its warp.
    A CPU is asked to bring the `prefetched` loads into its cache.
    """

    memories: tuple[Memory, ...]
    offset: Node
    values: tuple[Node, ...]
    wary: bool = False
    shuffle: int = 0
    prefetched: tuple[Node, ...] = ()


@dataclass(frozen=True, slots=True)
class Allocate:
    memories: tuple[Memory, ...]
    body: Statement


@dataclass(frozen=True, slots=True)
class Fail:
    status: int


@dataclass(frozen=True, slots=True)
class Timestamp:
    """A CPU notes the time, for a profile. It stands outside every loop."""

    slot: int


@dataclass(frozen=True, slots=True)
class Barrier:
    """The threads of a GPU block wait for each other."""


@dataclass(frozen=True, slots=True)
class Together:
    """All threads of a GPU block run the body, even if the tests around it exclude some."""

    body: Statement


Statement: TypeAlias = Block | For | If | Store | Allocate | Fail | Timestamp | Barrier | Together
NOTHING = Block(())


def block(statements: Iterable[Statement]) -> Statement:
    flat: list[Statement] = []
    for statement in statements:
        flat += statement.statements if isinstance(statement, Block) else (statement,)
    return flat[0] if len(flat) == 1 else Block(tuple(flat)) if flat else NOTHING


def loop(variable: Var, begin: Node, end: Node, kind: LoopKind, body: Statement) -> Statement:
    return (
        NOTHING if body is NOTHING or end.hi <= begin.lo else For(variable, begin, end, kind, body)
    )


def branch(condition: Node, then: Statement, otherwise: Statement = NOTHING) -> Statement:
    if condition is FALSE or then is otherwise:
        return otherwise
    return then if condition is TRUE else If(condition, then, otherwise)


def guarded(slacks: Sequence[Node], body: Statement) -> Statement:
    for slack in reversed(slacks):
        body = branch(index.nonnegative(slack), body)
    return body


def allocate(memories: Sequence[Memory], body: Statement) -> Statement:
    return Allocate(tuple(memories), body) if memories and body is not NOTHING else body


def together(body: Statement) -> Statement:
    return body if body is NOTHING else Together(body)


def children(statement: Statement) -> tuple[Statement, ...]:
    match statement:
        case Block(statements):
            return statements
        case For() | Allocate() | Together():
            return (statement.body,)
        case If(_, then, otherwise):
            return then, otherwise
    return ()


def walk(statement: Statement) -> Iterator[Statement]:
    """Each statement before those inside it."""
    pending = [statement]
    while pending:
        yield (current := pending.pop())
        pending += children(current)[::-1]


def memories_in(statement: Statement) -> set[Memory]:
    found: set[Memory] = set()
    for each in walk(statement):
        match each:
            case Store(memories, _, values):
                found.update(memories, *(value.reads for value in values + each.prefetched))
            case For(_, begin, end):
                found.update(begin.reads, end.reads)
            case If(condition):
                found.update(condition.reads)
    return found


def map_children(statement: Statement, change: Callable[[Statement], Statement]) -> Statement:
    match statement:
        case Block(statements):
            return block([change(each) for each in statements])
        case For(variable, begin, end, kind, body):
            return loop(variable, begin, end, kind, change(body))
        case If(condition, then, otherwise):
            return branch(condition, change(then), change(otherwise))
        case Allocate(memories, body):
            return allocate(memories, change(body))
        case Together(body):
            return together(change(body))
    return statement


def map_nodes(
    statement: Statement,
    change: Callable[[Sequence[Node]], list[Node]],
    descend: Callable[[Statement], Statement] | None = None,
) -> Statement:
    """Change every expression. `descend` takes over for the statements inside."""
    descend = descend or (lambda inner: map_nodes(inner, change))
    match statement:
        case Store(memories, offset, values, wary, shuffle, prefetched):
            offset, *changed = change((offset, *values, *prefetched))
            values, prefetched = tuple(changed[: len(values)]), tuple(changed[len(values) :])
            return Store(memories, offset, values, wary, shuffle, prefetched)
        case For(variable, begin, end, kind, body):
            begin, end = change((begin, end))
            return loop(variable, begin, end, kind, descend(body))
        case If(condition, then, otherwise):
            (condition,) = change((condition,))
            if condition in (TRUE, FALSE):
                return descend(then if condition is TRUE else otherwise)
            return branch(condition, descend(then), descend(otherwise))
    return map_children(statement, descend)
