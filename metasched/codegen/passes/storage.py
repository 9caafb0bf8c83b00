"""Give each local memory its place: on the stack if it is small, and else in the call's scratch.

Before: a local memory is allocated around the statements that use it.
After: the start of the function, or of a `Parallel`'s body, allocates what lies on its stack, and
has a `Pointer` into `SCRATCH` for the rest. Only registers are still allocated further in.
"""

from dataclasses import replace

from metasched.codegen.statements import (
    Allocate,
    Memory,
    Parallel,
    Pointer,
    Space,
    Statement,
    allocate,
    block,
)
from metasched.codegen.traversal import map_children
from metasched.ir.algebra import index
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ONE, ZERO, Const, Node, Var

ALIGNMENT = 64
SCRATCH = Memory("scratch", DType.UINT8, ZERO, 0, Space.LOCAL)
"""The bytes that the caller lends to one call. `ScratchLayout` finds how many."""

_LARGEST_ON_STACK = 1 << 10
_STACK_BUDGET = 1 << 16


class ScratchLayout:
    """`size` is the number of bytes that have been given out so far.

    Without `threads`, there are as many as a worker's range has.
    """

    def __init__(self, threads: Node | None = None) -> None:
        self.size: Node = ZERO
        self.threads = threads
        self._offsets: dict[Memory, Node] = {}

    def offset_of(self, memory: Memory, worker: Var | None) -> Node:
        """With a `worker`, each thread has a copy of its own."""
        byte_count = index.maximum(index.scale(memory.size, memory.dtype.itemsize), ZERO)
        padded = index.scale(index.ceildiv(byte_count, Const(ALIGNMENT)), ALIGNMENT)
        if memory not in self._offsets:
            self._offsets[memory] = self.size
            copies = (self.threads or Const(worker.hi + 1)) if worker else ONE
            self.size = index.add(self.size, index.multiply(padded, copies))
        return index.add(self._offsets[memory], index.multiply(worker or ZERO, padded))


def may_lie_on_stack(memory: Memory) -> bool:
    """Only there can LLVM see that an element was never written."""
    size = memory.size.hi * memory.dtype.itemsize
    return memory.space is Space.LOCAL and size <= _LARGEST_ON_STACK


def place_memories(tree: Statement, *, scratch: ScratchLayout) -> Statement:
    return _Frame(scratch, None).around(tree)


class _Frame:
    """The memories of one function."""

    def __init__(self, scratch: ScratchLayout, worker: Var | None) -> None:
        self._scratch, self._worker = scratch, worker
        self._on_stack: dict[Memory, int] = {}
        self._in_scratch: dict[Memory, Statement] = {}

    def around(self, body: Statement) -> Statement:
        body = self._visit(body)
        return allocate(list(self._on_stack), block([*self._in_scratch.values(), body]))

    def _visit(self, statement: Statement) -> Statement:
        match statement:
            case Allocate(memories, body) if not memories[0].in_registers:
                for memory in memories:
                    self._place(memory)
                return self._visit(body)
            case Parallel():
                body = _Frame(self._scratch, statement.worker).around(statement.body)
                return replace(statement, body=body)
            case _:
                return map_children(statement, self._visit)

    def _place(self, memory: Memory) -> None:
        if memory in self._on_stack or memory in self._in_scratch:
            return  # Another version of the same tile has placed it.
        size = memory.size.hi * memory.dtype.itemsize
        if may_lie_on_stack(memory) and sum(self._on_stack.values()) + size <= _STACK_BUDGET:
            self._on_stack[memory] = max(size, ALIGNMENT)
        else:
            offset = self._scratch.offset_of(memory, self._worker)
            self._in_scratch[memory] = Pointer(memory, SCRATCH, offset)
