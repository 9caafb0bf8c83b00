"""The loops of a tensorized stage, as one instruction.

    vector for lane: a[lane] = its part of the term, or 0 past the end of a loop
    vector for lane: b[lane] = ...
    vector for lane: totals[lane] = instruction(totals, a, b)[lane]

The operands are filled by plain vector loops, so the passes give them tails and masks like any.
"""

import itertools
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import reduce

from metasched.codegen.intrinsics import instruction_call, shuffle, vector_load
from metasched.codegen.loop_nests.loops import StageLoops, outside_of
from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.statements import Memory, Space, Statement, Store, block, guarded, loop
from metasched.instructions.meaning import Meaning, Vector
from metasched.instructions.table import stand_in
from metasched.ir.algebra.simplify import evaluate, substitute_all
from metasched.ir.nodes import ZERO, Call, Const, Load, Node, Var, replace_nodes
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import Nest
from metasched.schedule.analysis.tensorized import Lanes, Tensorized
from metasched.schedule.state import LoopKind
from metasched.target.processors import LINE_BYTES


def with_lanes_of_totals(nest: Nest, fit: Tensorized) -> Nest:
    """One vector loop takes the place of the instruction's, and sees each total's first term."""
    total, first = fit.total, fit.loops[0]
    lanes = first._replace(
        variable=total.lane, extent=Const(total.vector.lanes), kind=LoopKind.VECTOR
    )
    values = substitute_all(list(nest.values.values()), total.places)
    spatial = substitute_all(nest.spatial_guards, total.places)
    return replace(
        nest,
        loops=(*nest.loops[: -len(fit.loops)], lanes),
        values=dict(zip(nest.values, values, strict=True)),
        spatial_limits=(*spatial, *(() if first.reduces else total.limits.values())),
        reduce_limits=tuple(substitute_all(nest.reduce_guards, total.places)),
    )


class InstructionStep:
    """`nest` still has the instruction's loops.

    A target that lacks it gets another that means the same, or else its meaning in plain code.
    """

    def __init__(self, nest: Nest, fit: Tensorized, features: frozenset[str]) -> None:
        self._nest, self._fit = nest, fit
        self._spelled_as = stand_in(fit.instruction, features)
        self.terms = [each for each in fit.loops[1:] if each.reduces]
        self._loaded = [_register(x.vector, n, Space.TILE) for n, (x, _) in enumerate(fit.operands)]
        zeroed = _zeroed_operands(nest, fit)
        self._operands = [
            _register(lanes.vector, n, Space.LANES) if n in zeroed else self._loaded[n]
            for n, (lanes, _) in enumerate(fit.operands)
        ]
        self.registers = tuple(dict.fromkeys(self._loaded + self._operands))
        self._spatial_guards, self._reduce_guards = (
            [x for x in guards if not x.variables.isdisjoint(fit.total.places)]
            for guards in (nest.spatial_guards, (*nest.reduce_guards, *fit.skips))
        )

    def statement(self, stage: StageLoops, totals: Totals) -> Statement:
        fills = [self._fill(stage, number) for number in range(len(self._operands))]
        vectors = [vector_load(memory, ZERO, memory.size.hi) for memory in self._operands]
        (old,) = totals.values
        if self._spelled_as:
            new = instruction_call(self._spelled_as, old, vectors)
        else:
            new = _as_it_means(self._fit.instruction.meaning, old, vectors)
        update = replace(totals.store([new]), prefetched=self._reads_ahead(stage))
        has_terms = self._untested(stage, self._reduce_guards)
        return guarded(has_terms, block([*fills, _over(self._fit.total, update)]))

    def stage_guards(self, stage: StageLoops) -> list[Node]:
        """Where one fails, the stage has no point. Tested once, they leave its tile whole."""
        return self._untested(stage, self._spatial_guards)

    def _untested(self, stage: StageLoops, guards: Sequence[Node]) -> list[Node]:
        """The stage's other loops test whether any point is left, but only by guards they use."""
        first_point = dict.fromkeys(self._fit.total.places, ZERO)
        return outside_of(stage.flat(substitute_all(guards, first_point)), stage.loops)

    def _reads_ahead(self, stage: StageLoops) -> tuple[Node, ...]:
        """For the first point, and for each further cache line that the widest operand fills."""
        widest = max((lanes for lanes, _ in self._fit.operands), key=lambda x: x.vector.lanes)
        reads = substitute_all(stage.reads_ahead(self._nest), widest.places)
        firsts = range(0, widest.vector.lanes, LINE_BYTES // widest.vector.dtype.itemsize)
        return tuple(x for n in firsts for x in substitute_all(reads, {widest.lane: Const(n)}))

    def _fill(self, stage: StageLoops, number: int) -> Statement:
        """Lanes past the end of any loop load nothing. Only those past the sum's must be zero."""
        lanes, value = self._fit.operands[number]
        loaded, operand = self._loaded[number], self._operands[number]
        (value,) = substitute_all([value], self._nest.values)
        # Lanes that repeat a value are as safe as the first of them.
        varying = value.variables & lanes.places.keys()
        spatial = [x for x in self._spatial_guards if not x.variables.isdisjoint(varying)]
        summed = {each.variable for each in self._fit.loops if each.reduces}

        def in_lanes(guards: Sequence[Node], loops: Container[Var]) -> list[Node]:
            limits = [limit for own, limit in lanes.limits.items() if own in loops]
            placed = (*stage.flat(substitute_all(guards, lanes.places)), *limits)
            return [guard for guard in placed if lanes.lane in guard.variables]

        values = tuple(stage.flat(substitute_all([value], lanes.places)))
        store = Store((loaded,), lanes.lane, values, stage.may_overrun)
        load = _over(
            lanes, guarded(in_lanes(spatial + self._reduce_guards, varying | summed), store)
        )
        if operand is loaded:
            return load
        zeros = Store((operand,), lanes.lane, (Const(0, operand.dtype),))
        keep = Store((operand,), lanes.lane, (Load(loaded, (lanes.lane,)),))
        clear = block([zeros, guarded(in_lanes(self._reduce_guards, summed), keep)])
        return block([load, _over(lanes, clear)])


def _register(vector: Vector, order: int, space: Space) -> Memory:
    return Memory(vector.name, vector.dtype, Const(vector.lanes), order, space)


def _zeroed_operands(nest: Nest, fit: Tensorized) -> Container[int]:
    """Those that must be zero past the end of the sum. The totals of idle lanes are never used."""
    meaning, summed = fit.instruction.meaning, [each for each in fit.loops if each.reduces]
    guards = (*nest.reduce_guards, *fit.skips)
    is_short = any(x.extent.hi < n for x, n in zip(fit.loops, meaning.extents, strict=True))
    if not is_short and outside_of(guards, summed) == list(guards):
        return ()
    numbers = range(len(fit.operands))
    enough = [n for n in numbers if meaning.is_zero_with({meaning.loads[n]})]
    # A tile has fewer vectors than broadcasts, so it is cheaper to clear those.
    last_lane = fit.loops[meaning.spatial[-1]].variable
    in_loops = substitute_all([value for _, value in fit.operands], nest.values)
    return [max(enough, key=lambda n: last_lane in in_loops[n].variables)] if enough else numbers


def _over(lanes: Lanes, body: Statement) -> Statement:
    return loop(lanes.lane, ZERO, Const(lanes.vector.lanes), LoopKind.VECTOR, body)


def _as_it_means(meaning: Meaning, totals: Node, operands: Sequence[Node]) -> Node:
    """One vector of terms for each point of the sum, with the operands shuffled into place."""

    def picked(vector: Vector, operand: Node, point: Sequence[int]) -> Node:
        order = []
        for lane in range(meaning.total.lanes):
            own = [meaning.total.position(axis, Const(lane)) for axis in meaning.spatial]
            at = [*(evaluate(position, {}) for position in own), *point]
            order.append(vector.lane_at(at))
        return shuffle([operand], vector.lanes, order)

    terms = []
    for point in itertools.product(*(range(meaning.extents[axis]) for axis in meaning.reduce)):
        values = [picked(x, y, point) for x, y in zip(meaning.operands, operands, strict=True)]
        terms += replace_nodes([meaning.term], dict(zip(meaning.loads, values, strict=True)))
    return reduce(lambda total, term: Call(Op.ADD, (total, term), total.dtype), terms, totals)
