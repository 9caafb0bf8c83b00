"""A panel is the part of an operand that several register tiles read, one after the other."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.nodes import ONE, Const, Load, Node
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.state import WRITTEN_OUT, LoopKind


class Panel(NamedTuple):
    """A stage's innermost loops. Each of the `tiles` runs all `steps`, of one `unrolled` body."""

    tiles: list[NestLoop]
    steps: list[NestLoop]
    unrolled: list[NestLoop]

    @property
    def terms(self) -> int:
        return trips([loop for loop in self.steps + self.unrolled if loop.reduces])

    def step_size(self, offset: Node) -> int | None:
        """The elements that one step reads, if the panel is one piece.

        It is read in order, or as a few strips side by side, each of which is.
        """
        size = trips([loop for loop in self.unrolled if loop.variable in offset.variables])
        expected = stride = self.stride(offset)
        for loop in reversed(self.steps):
            if index.stride_of(offset, loop.variable) != expected:
                return None
            expected *= loop.extent.hi
        inner = {loop.variable for loop in self.steps + self.unrolled}
        within, _ = index.partition(offset, lambda atom: atom.variables <= inner)
        is_dense = within.hi - within.lo + 1 == size * trips(self.steps)
        return size if stride == size or (stride > 0 and is_dense) else None

    def stride(self, offset: Node) -> int:
        """From one step to the next, within a strip."""
        return index.stride_of(offset, self.steps[-1].variable) or 0


def panel_of(nest: Nest, load: Load) -> Panel | None:
    used = frozenset().union(*(subscript.variables for subscript in nest.accesses[load]))
    loops = [loop for loop in nest.loops if loop.extent is not ONE]

    def take_innermost(belongs: Callable[[NestLoop], bool]) -> list[NestLoop]:
        taken = list(itertools.takewhile(belongs, reversed(loops)))
        del loops[len(loops) - len(taken) :]
        return taken[::-1]

    def rereads(loop: NestLoop) -> bool:
        is_plain = loop.kind is LoopKind.SERIAL and isinstance(loop.extent, Const)
        return is_plain and not loop.reduces and loop.variable not in used

    unrolled = take_innermost(lambda loop: loop.kind in WRITTEN_OUT)
    steps = take_innermost(lambda loop: loop.reduces)
    tiles = take_innermost(rereads)
    is_fixed = all(isinstance(loop.extent, Const) for loop in steps + unrolled)
    return Panel(tiles, steps, unrolled) if is_fixed and steps and trips(tiles) > 1 else None


def trips(loops: list[NestLoop]) -> int:
    return math.prod(loop.extent.hi for loop in loops)
