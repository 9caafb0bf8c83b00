"""A stage whose innermost loops a GPU's warp runs as one instruction.

    for term in tensorized(16):
      for row in bound(8, threadIdx.y):
        for column in bound(4, threadIdx.x):
          for half in tensorized(2):                  the totals' rows are 8 * half + row
            for neighbour in tensorized(2):           and their columns 2 * column + neighbour

So the loops say which thread has which total, and all other analyses take them as they are. Only
the operands are read by other threads than the loops suggest.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.instructions.tensor_cores import WarpInstruction
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import conjuncts, substitute, substitute_all
from metasched.ir.nodes import ZERO, Node, Var
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.analysis.tensorized import matching_operands
from metasched.schedule.state import LoopKind


class WarpLoops(NamedTuple):
    term: NestLoop
    row: NestLoop
    column: NestLoop
    half: NestLoop
    neighbour: NestLoop

    @property
    def across(self) -> tuple[frozenset[Var], frozenset[Var]]:
        """For each of the two operands, the loops along which it is repeated."""
        pairs = (self.column, self.neighbour), (self.row, self.half)
        first, second = (frozenset(loop.variable for loop in pair) for pair in pairs)
        return first, second


class WarpProduct(NamedTuple):
    """The `operands` are in terms of the body's axes.

    A term counts if it passes all `tests`, each of which may rely on those before it.
    """

    nest: Nest
    instruction: WarpInstruction
    loops: WarpLoops
    operands: tuple[Node, ...]
    tests: tuple[Node, ...]

    def bounds_of(self, operand: Node, repeats: frozenset[Var]) -> list[Node] | None:
        """The tests under which it may be read, once for all iterations of the `repeats`.

        None if it cannot be read once for them all.
        """
        nest, body = self.nest, self.nest.stage.body
        if any(not repeats.isdisjoint(each.variables) for each in self.tests):
            return None
        used = operand.variables.union(*(each.variables for each in body.conditions))
        constraints = []
        for axis in (each for each in body.spatial if each.variable in used):
            value = nest.values[axis.variable]
            if not repeats.isdisjoint(value.variables) and not _only_rises(value, repeats):
                return None
            first = substitute(value, dict.fromkeys(repeats, ZERO))
            constraints += [first, index.room_below(first, axis.extent)]
        return [index.nonnegative(each) for each in constraints if each.lo < 0]


def _only_rises(value: Node, loops: Iterable[Var]) -> bool:
    strides = [index.stride_of(value, variable) for variable in loops]
    return value.lo >= 0 and all(each is not None and each >= 0 for each in strides)


@lru_cache(maxsize=4096)
def warp_product(nest: Nest) -> WarpProduct | None:
    """Raises a `ScheduleError` if the stage's instruction does not fit."""
    stage, instruction = nest.stage, nest.stage.instruction
    if not isinstance(instruction, WarpInstruction):
        return None
    if stage.follows or stage.body.is_ragged:
        raise ScheduleError(
            f"{instruction.name} takes no stage that follows another, or whose sums differ in "
            "length"
        )
    loops = _own_loops(nest, instruction)
    operands = matching_operands(nest, instruction, loops.across)
    conditions = substitute_all(stage.body.conditions, nest.values)
    tests = [*map(index.nonnegative, nest.reduce_guards)]
    tests += [part for condition in conditions for part in conjuncts(condition)]
    product = WarpProduct(nest, instruction, loops, operands, tuple(dict.fromkeys(tests)))
    if None in map(product.bounds_of, operands, loops.across):
        raise ScheduleError(
            f"{instruction.name} can only leave out a term for all of its totals, and stage "
            f"{stage.name!r} skips others"
        )
    return product


def _own_loops(nest: Nest, instruction: WarpInstruction) -> WarpLoops:
    loops = WarpLoops(*nest.loops[-len(WarpLoops._fields) :])
    marks = [each.thread or each.kind for each in loops]
    own = LoopKind.TENSORIZED
    is_in_order = loops.term.reduces and loops.half.site.loop < loops.neighbour.site.loop
    if marks != [own, "threadIdx.y", "threadIdx.x", own, own] or not is_in_order:
        raise ScheduleError(f"the loops of {instruction.name} must stay innermost, and in order")
    return loops
