"""Walking a statement tree, and rebuilding it with other statements or expressions inside."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import cast

from metasched.codegen.statements import (
    Allocate,
    Barrier,
    Block,
    Fail,
    For,
    If,
    Invoke,
    Let,
    Memory,
    Parallel,
    Pointer,
    Prefetch,
    Scatter,
    Statement,
    Store,
    Timestamp,
    Together,
    VectorStore,
    allocate,
    block,
    branch,
    loop,
    together,
)
from metasched.ir.nodes import FALSE, TRUE, Load, Node

Change = Callable[[Statement], Statement]
NodeChange = Callable[[Sequence[Node]], list[Node]]


def children(statement: Statement) -> tuple[Statement, ...]:
    match statement:
        case Store() | VectorStore() | Scatter() | Prefetch() | Let() | Pointer():
            return ()
        case Block():
            return statement.statements
        case For() | Allocate() | Together() | Parallel():
            return (statement.body,)
        case If():
            return statement.then, statement.otherwise
        case Fail() | Timestamp() | Barrier() | Invoke():
            return ()


def walk(statement: Statement) -> Iterator[Statement]:
    """Each statement before those inside it."""
    pending = [statement]
    while pending:
        yield (current := pending.pop())
        pending += children(current)[::-1]


def map_children(statement: Statement, change: Change) -> Statement:
    match statement:
        case Store() | VectorStore() | Scatter() | Prefetch() | Let() | Pointer():
            return statement
        case Block():
            return block([change(each) for each in statement.statements])
        case For(variable, begin, end, kind, body):
            return loop(variable, begin, end, kind, change(body))
        case If(condition, then, otherwise):
            return branch(condition, change(then), change(otherwise))
        case Allocate(memories, body):
            return allocate(memories, change(body))
        case Together(body):
            return together(change(body))
        case Parallel():
            return replace(statement, body=change(statement.body))
        case Fail() | Timestamp() | Barrier() | Invoke():
            return statement


def nodes_of(statement: Statement) -> tuple[Node, ...]:
    """The statement's own expressions, without those of the statements inside it."""
    match statement:
        case Store():
            return statement.offset, statement.mask, *statement.values, *statement.prefetched
        case VectorStore():
            return statement.start, statement.mask, *statement.values
        case Scatter():
            return statement.start, statement.offsets, statement.mask, *statement.values
        case Prefetch() | Pointer():
            return (statement.offset,)
        case Let():
            return (statement.value,)
        case For() | Parallel():
            return statement.begin, statement.end
        case If():
            return (statement.condition,)
        case Invoke():
            return *statement.places, *statement.values
        case Block() | Allocate() | Together() | Fail() | Timestamp() | Barrier():
            return ()


def with_nodes(statement: Statement, nodes: Sequence[Node]) -> Statement:
    """The inverse of `nodes_of`."""
    match statement:
        case Store(memories, _, _, may_overrun, shuffle):
            offset, mask, *rest = nodes
            values, prefetched = tuple(rest[: len(memories)]), tuple(rest[len(memories) :])
            return Store(
                memories, offset, values, may_overrun, shuffle, prefetched, mask, statement.atomic
            )
        case VectorStore():
            start, mask, *rest = nodes
            return VectorStore(statement.memories, start, tuple(rest), statement.count, mask)
        case Scatter():
            start, offsets, mask, *rest = nodes
            return Scatter(statement.memories, start, offsets, tuple(rest), statement.count, mask)
        case Prefetch() | Pointer():
            return replace(statement, offset=nodes[0])
        case Let():
            return Let(statement.variable, nodes[0])
        case For():
            return For(statement.variable, nodes[0], nodes[1], statement.kind, statement.body)
        case Parallel():
            return replace(statement, begin=nodes[0], end=nodes[1])
        case If():
            return If(nodes[0], statement.then, statement.otherwise)
        case Invoke(helper, places):
            loads = cast("tuple[Load, ...]", tuple(nodes[: len(places)]))
            return Invoke(helper, loads, tuple(nodes[len(places) :]))
        case Block() | Allocate() | Together() | Fail() | Timestamp() | Barrier():
            return statement


def map_nodes(statement: Statement, change: NodeChange, descend: Change | None = None) -> Statement:
    """Change every expression. `descend` takes over for the statements inside."""
    descend = descend or (lambda inner: map_nodes(inner, change))
    if nodes := nodes_of(statement):
        changed = tuple(change(nodes))
        if changed != nodes:
            statement = with_nodes(statement, changed)
    if isinstance(statement, If) and statement.condition in (TRUE, FALSE):
        return descend(statement.then if statement.condition is TRUE else statement.otherwise)
    return map_children(statement, descend)


def memories_written(statement: Statement) -> set[Memory]:
    stores = [
        each for each in walk(statement) if isinstance(each, Store | VectorStore | Scatter | Invoke)
    ]
    return {memory for store in stores for memory in store.memories}


def needs_whole_warps(statement: Statement) -> bool:
    """Whether it is a GPU's barrier, shuffle, or instruction of a warp."""
    if isinstance(statement, Invoke):
        return statement.helper.is_collective
    return isinstance(statement, Barrier) or (
        isinstance(statement, Store) and statement.shuffle != 0
    )


def memories_in(statement: Statement) -> set[Memory]:
    """All that it, or a statement inside it, reads, writes or points into."""
    found: set[Memory] = set()
    for each in walk(statement):
        found.update(*[node.reads for node in nodes_of(each)])
        if isinstance(each, Store | VectorStore | Scatter):
            found.update(each.memories)
        elif isinstance(each, Pointer):
            found.add(each.within)
        elif isinstance(each, Prefetch):
            found.add(each.memory)
    return found
