"""What it takes to keep a reduction's totals in registers, and to put them away afterwards."""

import math
from functools import lru_cache
from typing import NamedTuple

from metasched.cost_model.instructions import operand_registers
from metasched.cost_model.loops import Loops
from metasched.schedule.analysis.work import cost_without_widening, instructions
from metasched.schedule.body import Body

# These describe the generated code, so they are the same on every processor.
_MERGE_INSTRUCTIONS = 3  # A total is loaded, combined and stored.
_FOLD_INSTRUCTIONS = 2  # Halving a vector takes a shuffle and a combination.
_INSTRUCTIONS_PER_LINK = 3  # About one in three of a combiner's instructions waits for another.


class Totals(NamedTuple):
    """As in `Counts`. A stage that reduces nothing has only `stores`."""

    stores: float
    chained: float = 0.0
    spills: float = 0.0
    tile_ends: float = 0.0


def totals_of(loops: Loops, steps: float, registers: int) -> Totals:
    body = loops.nest.stage.body
    if not body.combiner:
        return Totals(stores=steps * len(body.outputs))
    # The innermost unrolled loop has a total for each iteration, even if it reduces.
    apart = [loop for loop in loops.unrolled if not loop.reduces or loop is loops.unrolled[-1]]
    if loops.fit and loops.lanes_reduce:
        apart = loops.unrolled
    totals = max(loops.trips(apart), 1)
    tiles = steps / max(loops.trips(loops.tile), 1)
    needed = totals * len(body.terms) + _operand_registers(loops)
    return Totals(
        stores=tiles * totals,
        chained=steps / totals * chain_links(body),
        spills=steps * max(needed - registers, 0) / totals,
        tile_ends=tiles * totals * _tile_end(loops),
    )


def chain_links(body: Body) -> float:
    """How many instructions lie between a total and the next."""
    return 1 + combining_cost(body) // _INSTRUCTIONS_PER_LINK


def reduce_blocks(loops: Loops) -> int:
    """How many tiles, one after the other, contribute to each point."""
    return loops.trips([loop for loop in loops.outside(loops.tile) if loop.reduces])


def _operand_registers(loops: Loops) -> int:
    """A tile holds the operands of its shorter side, and takes the others one at a time."""
    if loops.fit:
        return operand_registers(loops, loops.fit)
    if not loops.rows or loops.unrolled[-1].reduces:
        return 2
    rows, vectors = loops.trips(loops.rows), loops.vectors
    keeps_rows = rows >= vectors and _slides(loops)
    held = rows + vectors if keeps_rows else min(rows, vectors) + 1
    if loops.terms and cost_without_widening(loops.nest.stage.body) > 1:
        # Between unrolled terms, LLVM moves totals into the registers of intermediate values.
        held += rows * vectors // 2
    return held


def _slides(loops: Loops) -> bool:
    """Whether a subscript is like `row + term`, so that the next term reads the same rows."""
    rows = {loop.variable for loop in loops.rows}
    terms = {loop.variable for loop in loops.terms}
    subscripts = [each for indices in loops.nest.accesses.values() for each in indices]
    return any(each.variables & rows and each.variables & terms for each in subscripts)


def _tile_end(loops: Loops) -> float:
    """For each vector of totals: merging it with earlier blocks, finishing it and folding it."""
    body, blocks = loops.nest.stage.body, reduce_blocks(loops)
    merging = _MERGE_INSTRUCTIONS if blocks > 1 else 0
    finishing = _finishing_cost(body) / max(blocks, 1)
    if not loops.lanes_reduce:
        return merging + finishing
    # Each vector is combined into the first, and only that one is halved down to a lane.
    halving = _FOLD_INSTRUCTIONS * math.log2(loops.lanes) / max(loops.vectors, 1)
    return merging + finishing + (halving + 1) * combining_cost(body)


@lru_cache(maxsize=1024)
def combining_cost(body: Body) -> float:
    assert body.combiner
    return instructions(body.combiner.results)


@lru_cache(maxsize=1024)
def _finishing_cost(body: Body) -> float:
    return instructions(body.results)
