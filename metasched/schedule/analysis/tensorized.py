"""How an instruction does the work of a stage's innermost loops.

Those loops are the instruction's axes, in order. Each lane of one of its vectors stands for a point
of them, so an operand is a part of the stage's term, evaluated at the points of its lanes.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.instructions.instruction import Instruction
from metasched.instructions.matching import matches
from metasched.instructions.meaning import Meaning, Vector
from metasched.instructions.tensor_cores import WarpInstruction
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import conjuncts, fold, substitute
from metasched.ir.nodes import ZERO, Const, Node, Var
from metasched.ir.operations import Op
from metasched.ir.printing import format_node
from metasched.schedule.analysis.nest import Nest, NestLoop
from metasched.schedule.body import Body, loop_variable
from metasched.schedule.state import LoopKind


class Lanes(NamedTuple):
    """One of the instruction's vectors. `places` has each loop's value at the `lane`.

    A loop may be shorter than its axis. The lanes past its end break its entry in `limits`.
    """

    vector: Vector
    lane: Var
    places: Mapping[Var, Node]
    limits: Mapping[Var, Node]


class Tensorized(NamedTuple):
    """Each operand comes with its expression, in terms of the body's axes.

    `skips` are the constraints among the body's conditions that the instruction's loops change.
    """

    instruction: Instruction
    loops: tuple[NestLoop, ...]
    total: Lanes
    operands: tuple[tuple[Lanes, Node], ...]
    skips: tuple[Node, ...]


def summed_term(body: Body) -> Node | None:
    """The term, if the body is a plain sum."""
    combiner = body.combiner
    if combiner is None or body.form or body.is_ordered:
        return None
    if len(body.terms) != 1 or combiner.identity[0].value != 0:
        return None
    (result,), operands = combiner.results, combiner.left + combiner.right
    sums = [fold(Op.ADD, order, result.dtype) for order in (operands, operands[::-1])]
    return body.terms[0] if result in sums else None


@lru_cache(maxsize=4096)
def tensorized(nest: Nest) -> Tensorized | None:
    """Raises a `ScheduleError` if the stage's instruction does not fit."""
    if (instruction := nest.stage.instruction) is None or isinstance(instruction, WarpInstruction):
        return None
    meaning = instruction.meaning
    loops = _own_loops(nest, instruction)
    lacked = [
        frozenset(loop.variable for axis, loop in enumerate(loops) if axis not in vector.axes)
        for vector in meaning.operands
    ]
    expressions = matching_operands(nest, instruction, lacked)
    variables = frozenset(loop.variable for loop in loops)
    conditions = [substitute(each, nest.values) for each in nest.stage.body.conditions]
    changing = [x for each in conditions for x in conjuncts(each) if x.variables & variables]
    skips = [x for each in changing if (x := index.constraint_of(each)) is not None]
    everywhere = [loop for n, loop in enumerate(loops) if _all_have(meaning, n) and loop.reduces]
    if (
        len(skips) < len(changing)
        or not all(_cuts_off_an_end(x, variables) for x in nest.spatial_guards)
        or not all(_ends_the_sum(x, variables, everywhere) for x in (*nest.reduce_guards, *skips))
    ):
        raise ScheduleError(
            f"{instruction.name} can leave out only the last iterations of its loops, "
            f"and stage {nest.stage.name!r} skips others"
        )
    operands = [_lanes(meaning, vector, loops) for vector in meaning.operands]
    paired = tuple(zip(operands, expressions, strict=True))
    total = _lanes(meaning, meaning.total, loops)
    return Tensorized(instruction, loops, total, paired, tuple(skips))


def _own_loops(nest: Nest, instruction: Instruction) -> tuple[NestLoop, ...]:
    meaning, stage = instruction.meaning, nest.stage
    loops = nest.loops[-len(meaning.extents) :]
    if any(loop.kind is not LoopKind.TENSORIZED for loop in loops):
        raise ScheduleError(f"the loops of {instruction.name} must stay innermost")
    # Lanes may share a sum, as those of a vectorized loop do.
    may_reduce = len(meaning.spatial) == 1
    for axis, (loop, extent) in enumerate(zip(loops, meaning.extents, strict=True)):
        name = stage.loops[loop.site.loop].name
        if loop.reduces != (axis in meaning.reduce) and not (loop.reduces and may_reduce):
            kind = "reduction's" if axis in meaning.reduce else "spatial"
            raise ScheduleError(f"{instruction.name} needs a {kind} loop in the place of {name!r}")
        if not isinstance(loop.extent, Const) or not 0 < loop.extent.value <= extent:
            raise ScheduleError(
                f"loop {name!r} has {format_node(loop.extent)} iterations, and {instruction.name} "
                f"takes 1 to {extent}; split it by [None, {extent}]"
            )
    return loops


def matching_operands(
    nest: Nest, instruction: Instruction, lacked: Sequence[frozenset[Var]]
) -> tuple[Node, ...]:
    """Of the ways in which the term matches, the first where no operand uses a loop it lacks."""
    meaning, term = instruction.meaning, summed_term(nest.stage.body)
    found = matches(instruction, term) if term else ()
    if not found:
        types = ", ".join(f"{each.name}: {_values_of(each)}" for each in meaning.operands)
        raise ScheduleError(
            f"stage {nest.stage.name!r} is no {meaning.total.dtype} sum of terms like "
            f"{format_node(meaning.term)}, with {types}"
        )

    def is_repeated(loops: frozenset[Var], expression: Node) -> bool:
        return loops.isdisjoint(substitute(expression, nest.values).variables)

    for expressions in found:
        if all(map(is_repeated, lacked, expressions)):
            return expressions
    raise ScheduleError(f"an operand changes along a loop on which {instruction.name} repeats it")


def _values_of(vector: Vector) -> str:
    low, high = vector.value_range
    return f"{vector.dtype}" if (low, high) == vector.dtype.limits else f"from {low} to {high}"


def _all_have(meaning: Meaning, axis: int) -> bool:
    return all(axis in vector.axes for vector in meaning.operands)


def _cuts_off_an_end(constraint: Node, variables: frozenset[Var]) -> bool:
    """If so, some point of the loops meets the constraint exactly when their first one does."""
    if variables.isdisjoint(constraint.variables):
        return True
    strides = [index.stride_of(constraint, variable) for variable in variables]
    return not index.wraps(constraint) and all(x is not None and x <= 0 for x in strides)


def _ends_the_sum(constraint: Node, variables: frozenset[Var], shared: list[NestLoop]) -> bool:
    """A term is left out by making all its operands zero, so each must have the loops."""
    used = constraint.variables & variables
    return used <= {loop.variable for loop in shared} and _cuts_off_an_end(constraint, variables)


def _lanes(meaning: Meaning, vector: Vector, loops: tuple[NestLoop, ...]) -> Lanes:
    lane = loop_variable(f"{loops[0].variable.name}_{vector.name}", Const(vector.lanes))
    positions = [vector.position(axis, lane) for axis in range(len(loops))]
    pairs = list(zip(loops, positions, strict=True))
    places = {loop.variable: ZERO if loop.extent.hi == 1 else at for loop, at in pairs}
    limits = {loop.variable: index.room_below(at, loop.extent) for loop, at in pairs}
    return Lanes(vector, lane, places, {own: x for own, x in limits.items() if x.lo < 0})
