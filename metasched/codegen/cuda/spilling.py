"""Move what is too large for a thread's or a block's own memory into the call's scratch.

Before: loops are bound to threads. A scatter or a recurrence may have memories of any size.
After: each block or thread has a part of a scratch buffer instead. Those of threads interleave.
"""

from collections.abc import Sequence
from dataclasses import replace

from metasched.codegen.cuda.threads import Grid, thread_rank
from metasched.codegen.statements import Allocate, Memory, Space, Statement, Store, allocate
from metasched.codegen.traversal import map_children, map_nodes, walk
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import rewrite
from metasched.ir.nodes import ZERO, Const, Load, Node
from metasched.schedule.analysis.nest import ravel_index
from metasched.schedule.gpu.teams import Block
from metasched.schedule.gpu.tiles import MOST_PRIVATE_ELEMENTS


def spill_memories(
    tree: Statement,
    grid: Grid,
    block: Block,
    scratch: list[Memory] | None,
    of_blocks: Sequence[Memory] = (),
) -> Statement:
    """The new buffers are appended to `scratch`. Without that, nothing moves.

    `of_blocks` are the shared memories that must move.
    """
    own = [memory for each in walk(tree) if isinstance(each, Allocate) for memory in each.memories]
    large = [x for x in own if x.size.hi > MOST_PRIVATE_ELEMENTS]
    if not (large or of_blocks) or scratch is None:
        return tree
    sides = [*(index.maximum(x, ZERO) for x in grid.extents), Const(block[0] * block[1] * block[2])]
    numbers = [*map(grid.number, range(3)), thread_rank(block)]
    threads, thread = index.product(sides), ravel_index(numbers, sides)
    blocks, own_block = index.product(sides[:3]), ravel_index(numbers[:3], sides[:3])
    moved = {
        x: replace(x, size=index.multiply(x.size, copies), space=Space.LOCAL)
        for memories, copies in [(large, threads), (of_blocks, blocks)]
        for x in memories
    }
    scratch += moved.values()

    def place(memory: Memory, offset: Node) -> Node:
        if memory.space is Space.SHARED:
            return index.add(index.multiply(own_block, memory.size), offset)
        return index.add(index.multiply(offset, threads), thread)

    def read(node: Node) -> Node:
        if isinstance(node, Load) and node.source in moved:
            return Load(moved[node.source], (place(node.source, node.args[0]),))
        return node

    def write(statement: Statement) -> Statement:
        match statement:
            case Allocate(memories, body):
                return allocate([x for x in memories if x not in moved], write(body))
            case Store(memories, offset) if memories[0] in moved:
                offset = place(memories[0], offset)
                return replace(statement, memories=tuple(moved[x] for x in memories), offset=offset)
            case _:
                return map_children(statement, write)

    return write(map_nodes(tree, lambda roots: rewrite(roots, read, lambda node: node.reads)))
