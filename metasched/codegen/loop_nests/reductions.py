"""Where a reduction keeps its totals, and where it starts and finishes them.

for outside:                    spatial loops around the first reduction loop
  partial = identity            only if there are `blocks`
  for blocks:                   loops that totals cannot stay in registers across
    totals = identity
    for run:                    reduction loops, and unrolled or vector spatial ones
      totals = combine(totals, term)
    partial = combine(partial, totals)
  output = results(partial)

Where either kind of total would take too many terms of a long sum, `levels` adds them in blocks.
"""

from collections.abc import Callable, Sequence

from metasched.codegen.loop_nests.instructions import InstructionStep
from metasched.codegen.loop_nests.levels import in_levels
from metasched.codegen.loop_nests.loops import StageLoops, outside_of
from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.loop_nests.uniform import UniformRow
from metasched.codegen.statements import Space, Statement, allocate, block, branch, guarded, loop
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import conjuncts, select, substitute, substitute_all
from metasched.ir.nodes import ONE, ZERO, Const, Node
from metasched.ir.tensor import Combiner
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.body import loop_variable
from metasched.schedule.state import LoopKind

_MOST_REGISTER_VALUES = 256


class Reduction:
    """With a `step`, an instruction adds the terms of the innermost loop's lanes."""

    def __init__(
        self,
        stage: StageLoops,
        combiner: Combiner,
        lower_attached: Callable[[int], Statement],
        step: InstructionStep | None = None,
    ) -> None:
        self._stage, self._combiner, self._lower_attached = stage, combiner, lower_attached
        self._body, self._step = stage.nest.stage.body, step
        loops = stage.loops
        first, start = _reduction_starts(loops)
        if step:  # An instruction's totals are always in registers.
            start = min(start, len(loops) - 1)
        self._outside, self._blocks, self._run = loops[:first], loops[first:start], loops[start:]
        self._conditions = stage.in_loops(self._body.conditions)
        # A condition on indices alone bounds the loops like a guard, which halves a triangular sum.
        parts = [part for condition in self._conditions for part in conjuncts(condition)]
        constraints = [
            s for part in parts if not part.reads and (s := index.constraint_of(part)) is not None
        ]
        lanes = [each for each in loops if each.kind is LoopKind.VECTOR]
        self._reduce_guards = stage.reduce_guards + outside_of(constraints, lanes)
        self._guards = stage.spatial_guards + self._reduce_guards

    def statement(self) -> Statement:
        stage, inner = self._stage, self._blocks + self._run
        body = self._through_memory() if self._blocks else self._in_registers(self._finish)
        return stage.around(self._outside, stage.spatial_guards, body, inner, self._lower_attached)

    def _finish(self, totals: Sequence[Node]) -> Statement:
        results = self._stage.in_loops(self._body.results)
        known = dict(zip(self._combiner.left, totals, strict=True))
        return self._stage.store(substitute_all(results, known))

    def _through_memory(self) -> Statement:
        stage = self._stage
        points = [each for each in self._blocks + self._run if not each.reduces]
        if self._body.stores_totals:
            partial = Totals(self._combiner, points, stage.outputs, stage.offset)
        else:
            partial = Totals.new(self._combiner, points, Space.LOCAL)

        def add(terms: Sequence[Node]) -> Statement:
            return partial.add(terms, may_overrun=stage.may_overrun)

        outer, inner = self._blocks, self._run
        if self._run:
            update = self._in_registers(add)
        elif (row := UniformRow(stage, partial, self._blocks)).loops:
            outer, inner = self._blocks[: -len(row.loops)], row.loops
            update = self._conditional(row.add)
        else:
            update = self._update(add)
        update = stage.around(outer, self._guards, update, inner, self._lower_attached)
        steps = [each for each in self._blocks if each.reduces]
        update = in_levels(update, partial, steps, stage, stage.spatial_guards)
        update = guarded(outside_of(self._reduce_guards, self._blocks + self._run), update)
        start = stage.around(points, stage.spatial_guards, partial.start())
        if self._body.stores_totals:
            return block([start, update])
        finish = stage.around(points, stage.spatial_guards, self._finish(partial.values))
        return allocate(partial.memories, block([start, update, finish]))

    def _in_registers(self, deliver: Callable[[Sequence[Node]], Statement]) -> Statement:
        stage, run = self._stage, self._run
        points = [each for each in run if not each.reduces]
        # The strip's unrolled loop and its lanes each keep totals of their own.
        shared = run[-2:] if run and run[-1].reduces and run[-1].kind is LoopKind.VECTOR else []
        shared = [each for each in shared if each.reduces and each.kind is not LoopKind.SERIAL]
        lanes = [each for each in run if each.kind is LoopKind.VECTOR]
        idle_matter = outside_of(self._reduce_guards, lanes) != self._reduce_guards
        space = Space.LANES if idle_matter else Space.TILE
        totals = Totals.new(self._combiner, points + shared, space)
        steps, registers = [each for each in run if each not in totals.points], totals.memories
        if self._step:
            steps, registers = steps + self._step.terms, registers + self._step.registers
            update = self._if_met(self._uniform_parts(), self._step.statement(stage, totals))
            update = stage.around(run[:-1], self._guards, update, run[-1:], self._lower_attached)
        else:
            update = self._update(lambda terms: totals.add(terms, may_overrun=stage.may_overrun))
            update = stage.around(run, self._guards, update, (), self._lower_attached)
        update = in_levels(update, totals, steps, stage)
        if not self._blocks:
            update = guarded(outside_of(self._reduce_guards, run), update)
        first = totals.at(substitute(totals.offset, {each.variable: ZERO for each in shared}))
        results = block([*self._fold(first, shared), deliver(first.values)])
        start = stage.around(totals.points, (), totals.start())
        finish = stage.around(points, stage.spatial_guards, results)
        return allocate(registers, block([start, update, finish]))

    def _fold(self, first: Totals, shared: list[NestLoop]) -> list[Statement]:
        """Combine the vectors pairwise, then the halves of the last, until one lane is left."""
        if not shared:
            return []
        lanes, vectors = shared[-1].extent.hi, index.product(e.extent for e in shared[:-1]).hi
        pairs = []
        while vectors > 1:
            half = vectors // 2
            vectors -= half
            pairs += [(n * lanes, (n + vectors) * lanes, lanes) for n in range(half)]
        pairs += [(0, lanes >> n, lanes >> n) for n in range(1, lanes.bit_length())]
        steps = []
        for left, right, width in pairs:
            lane = loop_variable("lane", Const(width))
            at = index.add(first.offset, lane) if width > 1 else first.offset
            step = first.at(index.shift(at, left)).add(first.at(index.shift(at, right)).values)
            steps.append(
                loop(lane, ZERO, Const(width), LoopKind.VECTOR, step) if width > 1 else step
            )
        return steps

    def _update(self, add: Callable[[Sequence[Node]], Statement]) -> Statement:
        return self._conditional(lambda terms: self._stage.prefetching(add(terms)))

    def _conditional(self, add: Callable[[Sequence[Node]], Statement]) -> Statement:
        """A condition that differs between lanes gives them the identity; others skip the term."""
        terms = self._stage.in_loops(self._body.terms)
        lanes = [each for each in self._stage.loops if each.kind is LoopKind.VECTOR]
        uniform = outside_of(self._conditions, lanes)
        leading = next(
            (n for n, c in enumerate(self._conditions) if c not in uniform), len(uniform)
        )
        for condition in reversed(self._conditions[leading:]):
            pairs = zip(terms, self._combiner.identity, strict=True)
            terms = [select(condition, term, identity) for term, identity in pairs]
        return self._if_met(self._conditions[:leading], add(terms))

    def _uniform_parts(self) -> list[Node]:
        """Of the conditions. An instruction's operands are zero where the other parts fail."""
        parts = [part for condition in self._conditions for part in conjuncts(condition)]
        return outside_of(parts, self._run[-1:])

    def _if_met(self, conditions: Sequence[Node], statement: Statement) -> Statement:
        for condition in reversed(conditions):
            for part in reversed(conjuncts(condition)):
                if index.constraint_of(part) not in self._reduce_guards:
                    statement = branch(part, statement)
        return statement


def _adds_terms(each: NestLoop) -> bool:
    return each.reduces and each.extent is not ONE


def _reduction_starts(loops: Sequence[NestLoop]) -> tuple[int, int]:
    """The positions at which the blocks and the run begin."""
    first = next((n for n, each in enumerate(loops) if _adds_terms(each)), None)
    if first is None:
        end = len(loops) - sum(each.kind is LoopKind.VECTOR for each in loops)
        return end, end
    start, values = len(loops), 1
    for position in reversed(range(first, len(loops))):
        each = loops[position]
        if _adds_terms(each):
            start = position
        elif each.kind is LoopKind.UNROLLED or each.extent is ONE:
            values *= max(each.extent.hi, 1)
            if values > _MOST_REGISTER_VALUES:
                break
        elif each.kind is not LoopKind.VECTOR:
            break
    return first, start
