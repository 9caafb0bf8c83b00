"""Move what is too large for a thread's own memory into the call's scratch.

Before: loops are bound to threads. A scatter may allocate memory whose size follows its target.
After: each thread has a part of a scratch buffer instead, interleaved with the other threads'.
"""

from dataclasses import replace

from metasched.codegen.cuda.threads import Grid, thread_rank
from metasched.codegen.statements import Allocate, Memory, Statement, Store, allocate
from metasched.codegen.traversal import map_children, map_nodes, walk
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import rewrite
from metasched.ir.nodes import ZERO, Const, Load, Node
from metasched.schedule.analysis.nest import ravel_index
from metasched.schedule.gpu.launch import MAX_PRIVATE_BYTES
from metasched.schedule.gpu.teams import Block

# Not in bytes, so that the components of a tuple, which are stored together, move together.
_MOST_ELEMENTS = MAX_PRIVATE_BYTES // 4


def spill_memories(
    tree: Statement, grid: Grid, block: Block, scratch: list[Memory] | None
) -> Statement:
    """The new buffers are appended to `scratch`. Without that, nothing moves."""
    own = [memory for each in walk(tree) if isinstance(each, Allocate) for memory in each.memories]
    large = [x for x in own if x.size.hi > _MOST_ELEMENTS]
    if not large or scratch is None:
        return tree
    sides = [*(index.maximum(x, ZERO) for x in grid.extents), Const(block[0] * block[1] * block[2])]
    threads = index.product(sides)
    thread = ravel_index([*map(grid.number, range(3)), thread_rank(block)], sides)
    moved = {x: replace(x, size=index.multiply(x.size, threads)) for x in large}
    scratch += moved.values()

    def place(offset: Node) -> Node:
        return index.add(index.multiply(offset, threads), thread)

    def read(node: Node) -> Node:
        if isinstance(node, Load) and node.source in moved:
            return Load(moved[node.source], (place(node.args[0]),))
        return node

    def write(statement: Statement) -> Statement:
        match statement:
            case Allocate(memories, body):
                return allocate([x for x in memories if x not in moved], write(body))
            case Store(memories, offset) if memories[0] in moved:
                memories = tuple(moved[each] for each in memories)
                return replace(statement, memories=memories, offset=place(offset))
            case _:
                return map_children(statement, write)

    return write(map_nodes(tree, lambda roots: rewrite(roots, read, lambda node: node.reads)))
