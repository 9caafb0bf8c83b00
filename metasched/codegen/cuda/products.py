"""One step of a warp's tile of instructions.

for turns:    matrices = ldmatrix(a row of shared memory)       for each load that allows it
for elements: fragment = the operand, from those and from other loads
for tile:     mma(totals, the first operand's fragment, the second's)
"""

from collections.abc import Sequence

from metasched.codegen.cuda import ptx
from metasched.codegen.loop_nests.loops import StageLoops
from metasched.codegen.loop_nests.totals import Totals, numbering
from metasched.codegen.memories import Memories
from metasched.codegen.statements import (
    Invoke,
    Memory,
    Space,
    Statement,
    Store,
    allocate,
    block,
    loop,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Load, replace_nodes
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.gpu.fragments import Fragment, Matrices, WarpTile
from metasched.schedule.state import LoopKind

_WORD_BYTES = 4


def warp_step(tile: WarpTile, stage: StageLoops, totals: Totals, memories: Memories) -> Statement:
    """It is safe at any point of the loops around it, and every thread of a warp must run it."""
    loops, instruction = tile.product.loops, tile.product.instruction
    fills = [_Fill(each, stage, memories) for each in tile.fragments]
    first_total = _at_start(totals.values[0], loops.half, loops.neighbour)
    places = (first_total, *(each.first_element for each in fills))
    multiply = _over(tile.loops, Invoke(ptx.multiply_matrices(instruction), places))
    registers = [memory for each in fills for memory in each.registers]
    return allocate(registers, block([*(step for each in fills for step in each.steps), multiply]))


def _at_start(element: Load, *loops: NestLoop) -> Load:
    offset = substitute(element.args[0], {loop.variable: ZERO for loop in loops})
    return Load(element.source, (offset,))


class _Fill:
    """The `steps` that put an operand's fragments into `registers`."""

    def __init__(self, fragment: Fragment, stage: StageLoops, memories: Memories) -> None:
        self.registers: list[Memory] = []
        self.steps: list[Statement] = []
        self._size, self._slot = numbering(fragment.loops)
        fetched = {
            load: self._fetch(load, matrices, memories.home(load.source)[0])
            for load, matrices in fragment.fetched.items()
        }
        (value,) = stage.flat(replace_nodes([fragment.value], fetched))
        if fragment.value not in fetched:
            kept = self._new_element("fragment", value.dtype)
            store = Store((kept.source,), self._slot, (value,), stage.may_overrun)
            self.steps.append(_over(fragment.loops, store))
            value = kept
        assert isinstance(value, Load)
        self.first_element = _at_start(value, fragment.loops[-1])

    def _fetch(self, load: Load, matrices: Matrices, source: Memory) -> Load:
        element = self._new_element(source.name, load.dtype)
        each_turn = matrices.at_once * _WORD_BYTES // load.dtype.itemsize
        first = Load(element.source, (index.scale(matrices.turns.value, each_turn),))
        helper = ptx.load_matrices(matrices.at_once, transposed=matrices.transposed)
        fetch = Invoke(helper, (first, Load(source, (matrices.offset,))))
        self.steps.append(_over([matrices.turns], fetch))
        return element

    def _new_element(self, name: str, dtype: DType) -> Load:
        self.registers.append(Memory(name, dtype, self._size, len(self.registers), Space.TILE))
        return Load(self.registers[-1], (self._slot,))


def _over(loops: Sequence[NestLoop], body: Statement) -> Statement:
    for each in reversed(loops):
        body = loop(each.variable, ZERO, each.extent, LoopKind.UNROLLED, body)
    return body
