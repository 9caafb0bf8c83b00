"""The statement tree, which lowering builds, the passes change, and the emitters spell out.

    statement := Block | For | If | Store | Allocate | Fail | Timestamp
               | VectorStore | Scatter | Prefetch | Let | Pointer | Parallel      on a CPU
               | Barrier | Together | Invoke                                      on a GPU

Memory is flat: a load is `Load(memory, (offset,))`, with the offset in elements.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from metasched.ir.algebra import index
from metasched.ir.dtypes import DType
from metasched.ir.nodes import FALSE, TRUE, Load, Node, Var
from metasched.ir.operations import Op, Range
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
    """`slot` is an argument's place among the kernel's buffers.

    A memory that is `part_of` another is only a second name for some of its elements.
    If it `bypasses_cache`, a CPU writes its whole vectors with non-temporal stores.
    """

    name: str
    dtype: DType
    size: Node
    order: int
    space: Space
    slot: int = -1
    part_of: Memory | None = None
    bypasses_cache: bool = False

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
    """All values are computed before any is stored.

    If it `may_overrun`, its loops may go further than the bounds checks looked, so none of its
    reads is trusted. In a vector loop, only the lanes that pass the `mask` are stored.
    With a `shuffle`, a GPU thread stores the values of the thread that many further on in its warp,
    or back if it is negative.
    With `atomic`, it combines the value into the element by that operation.
    A CPU is asked to bring the `prefetched` loads into its cache.
    """

    memories: tuple[Memory, ...]
    offset: Node
    values: tuple[Node, ...]
    may_overrun: bool = False
    shuffle: int = 0
    prefetched: tuple[Node, ...] = ()
    mask: Node = TRUE
    atomic: Op | None = None


@dataclass(frozen=True, slots=True)
class VectorStore:
    """The first `count` lanes of each value go to the elements from `start` on."""

    memories: tuple[Memory, ...]
    start: Node
    values: tuple[Node, ...]
    count: int
    mask: Node = TRUE


@dataclass(frozen=True, slots=True)
class Scatter:
    """Each of the `count` lanes goes to `start` plus its own lane of `offsets`."""

    memories: tuple[Memory, ...]
    start: Node
    offsets: Node
    values: tuple[Node, ...]
    count: int
    mask: Node = TRUE


@dataclass(frozen=True, slots=True)
class Prefetch:
    """Asks for a cache line. No offset can make it fail."""

    memory: Memory
    offset: Node


@dataclass(frozen=True, slots=True)
class Let:
    """The value is computed here. Its name serves until the enclosing loop or branch ends."""

    variable: Var
    value: Node


@dataclass(frozen=True, slots=True)
class Pointer:
    """From here on, `memory` starts at an element of `within`. It lasts as a `Let` does."""

    memory: Memory
    within: Memory
    offset: Node


@dataclass(frozen=True, slots=True)
class Parallel:
    """The threads share out a range. Each runs the body for its parts, from `first` up to `stop`.

    Bodies that run at the same time have different `worker`s.
    """

    begin: Node
    end: Node
    first: Var
    stop: Var
    worker: Var
    body: Statement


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


@dataclass(frozen=True, slots=True)
class Helper:
    """A CUDA function, whose `text` calls the `needed` ones.

    All threads of a warp must call one that `is_collective`.
    """

    name: str
    text: str
    needed: tuple[Helper, ...] = ()
    is_collective: bool = False


@dataclass(frozen=True, slots=True)
class Invoke:
    """A GPU thread calls a helper, with references to the `places` and then the values.

    Each place is a `Load` of the first of some elements. The helper writes those of the first.
    """

    helper: Helper
    places: tuple[Load, ...] = ()
    values: tuple[Node, ...] = ()

    @property
    def memories(self) -> tuple[Memory, ...]:
        return tuple(place.source for place in self.places[:1])


CpuStatement: TypeAlias = VectorStore | Scatter | Prefetch | Let | Pointer | Parallel | Timestamp
GpuStatement: TypeAlias = Barrier | Together | Invoke
Statement: TypeAlias = Block | For | If | Store | Allocate | Fail | CpuStatement | GpuStatement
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


def guarded(constraints: Sequence[Node], body: Statement) -> Statement:
    for constraint in reversed(constraints):
        body = branch(index.nonnegative(constraint), body)
    return body


def allocate(memories: Sequence[Memory], body: Statement) -> Statement:
    return Allocate(tuple(memories), body) if memories and body is not NOTHING else body


def together(body: Statement) -> Statement:
    return body if body is NOTHING else Together(body)
