"""What a tensorized stage computes and loads for each of its instructions."""

from metasched.cost_model.loops import Loops
from metasched.ir.algebra.simplify import substitute
from metasched.ir.nodes import Node
from metasched.schedule.analysis.tensorized import Tensorized
from metasched.schedule.analysis.work import instructions


def arithmetic_of(loops: Loops, fit: Tensorized, steps: float, iterations: float) -> float:
    """An operand is computed once for all the instructions of the unrolled code that share it."""
    operands = sum(instructions((value,)) * _copies(loops, value) for _, value in fit.operands)
    return steps * fit.instruction.cost + iterations * operands


def operand_registers(loops: Loops, fit: Tensorized) -> int:
    """The operand with the fewest vectors is held, and the others pass one at a time.

    A spelling of several machine instructions needs one more for what lies between them.
    """
    terms = max(loops.trips(loops.terms), 1)
    held = min(_copies(loops, value) for _, value in fit.operands) // terms
    return held + len(fit.operands) - 1 + (fit.instruction.cost > 1)


def _copies(loops: Loops, value: Node) -> int:
    return loops.copies(substitute(value, loops.nest.values).variables)
