"""The numbers of a thread and its block, and putting them in place of the loops that are bound."""

from collections.abc import Sequence
from dataclasses import dataclass

from metasched.codegen.statements import For, Statement, loop
from metasched.codegen.traversal import map_children, map_nodes
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import ONE, ZERO, Const, Node, Var, counter
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.analysis.summary import Group
from metasched.schedule.gpu.teams import Block, axis_of
from metasched.schedule.state import LoopKind
from metasched.target.gpus import MAX_GRID


@dataclass(frozen=True, slots=True)
class Grid:
    """A kernel's blocks. An axis that may be longer than CUDA allows gets a grid-stride loop."""

    extents: tuple[Node, Node, Node]
    limits: tuple[int, int, int] = MAX_GRID

    @classmethod
    def of(cls, loops: Sequence[NestLoop]) -> "Grid":
        extents = {axis_of(each): each.extent for each in loops}
        return cls((extents.get(0, ONE), extents.get(1, ONE), extents.get(2, ONE)))

    @property
    def launched(self) -> tuple[Node, Node, Node]:
        x, y, z = map(index.minimum, self.extents, map(Const, self.limits))
        return x, y, z

    def number(self, axis: int) -> Node:
        extent = self.extents[axis]
        if extent.hi > self.limits[axis]:
            return counter(f"block.{'xyz'[axis]}", extent)
        return counter(f"blockIdx.{'xyz'[axis]}", extent) if extent.hi > 1 else ZERO

    def with_stride_loops(self, body: Statement) -> Statement:
        """The emitter starts a loop of this kind at the block's number, and steps by the grid."""
        for axis, (extent, limit) in enumerate(zip(self.extents, self.limits, strict=True)):
            if extent.hi > limit:
                (variable,) = self.number(axis).variables
                body = loop(variable, ZERO, extent, LoopKind.THREAD, body)
        return body


def thread_numbers(block: Block) -> list[Node]:
    """Along x, y and z."""
    names = [f"threadIdx.{axis}" for axis in "xyz"]
    return [Var(name, (0, n - 1)) if n > 1 else ZERO for name, n in zip(names, block, strict=True)]


def thread_rank(block: Block) -> Node:
    """The thread's place in its block, by which warps are formed."""
    x, y, z = thread_numbers(block)
    return index.weighted_sum(((x, 1), (y, block[0]), (z, block[0] * block[1])))


def bind_loops(statement: Statement, group: Group, grid: Grid, block: Block) -> Statement:
    """A thread beyond a loop's extent repeats the last iteration, so that every range holds."""
    threads = thread_numbers(block)
    values: dict[Var, Node] = {}
    for each in (each for nest in group.nests.values() for each in nest.loops):
        if each.on_blocks:
            values[each.variable] = grid.number(axis_of(each))
        elif each.on_threads:
            values[each.variable] = index.minimum(threads[axis_of(each)], Const(each.variable.hi))

    def unwrapped(inner: Statement) -> Statement:
        if isinstance(inner, For) and inner.kind is LoopKind.THREAD:
            return unwrapped(inner.body)
        return map_children(inner, unwrapped)

    bound = map_nodes(unwrapped(statement), lambda roots: substitute_all(roots, values))
    return grid.with_stride_loops(bound)
