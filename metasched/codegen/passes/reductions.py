"""Where a reduction keeps its totals, and where it starts and finishes them.

for outside:                    spatial loops around the first reduction loop
  partial = identity            only if there are `blocks`
  for blocks:                   loops that totals cannot stay in registers across
    totals = identity
    for run:                    reduction loops, and unrolled or vector spatial ones
      totals = combine(totals, term)
    partial = combine(partial, totals)
  output = results(partial)
"""

from collections.abc import Callable, Sequence

from metasched.codegen.passes.loops import StageLoops, outside_of
from metasched.codegen.statements import (
    Memory,
    Space,
    Statement,
    Store,
    allocate,
    block,
    branch,
    guarded,
    loop,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import conjuncts, select, substitute, substitute_all
from metasched.ir.nodes import ONE, ZERO, Const, Load, Node
from metasched.ir.tensor import Combiner
from metasched.schedule.analysis.nest import NestLoop, join_digits
from metasched.schedule.body import loop_variable
from metasched.schedule.state import LoopKind

_MOST_REGISTER_VALUES = 256


class Reduction:
    def __init__(
        self, stage: StageLoops, combiner: Combiner, lower_guest: Callable[[int], Statement]
    ) -> None:
        self._stage, self._combiner, self._lower_guest = stage, combiner, lower_guest
        self._body = stage.nest.stage.body
        loops = stage.loops
        first, start = _reduction_starts(loops)
        self._outside, self._blocks, self._run = loops[:first], loops[first:start], loops[start:]
        self._conditions = stage.in_loops(self._body.conditions)
        # A condition on indices alone bounds the loops like a guard, which halves a triangular sum.
        parts = [part for condition in self._conditions for part in conjuncts(condition)]
        slacks = [s for part in parts if not part.reads and (s := index.slack_of(part)) is not None]
        lanes = [each for each in loops if each.kind is LoopKind.VECTOR]
        self._reduce_guards = stage.reduce_guards + outside_of(slacks, lanes)
        self._guards = stage.spatial_guards + self._reduce_guards

    def statement(self) -> Statement:
        stage, inner = self._stage, self._blocks + self._run
        body = self._through_memory() if self._blocks else self._in_registers(self._finish)
        return stage.around(self._outside, stage.spatial_guards, body, inner, self._lower_guest)

    def _finish(self, totals: Sequence[Node]) -> Statement:
        results = self._stage.in_loops(self._body.results)
        known = dict(zip(self._combiner.left, totals, strict=True))
        return self._stage.store(substitute_all(results, known))

    def _combine(self, left: Sequence[Node], right: Sequence[Node]) -> tuple[Node, ...]:
        variables = self._combiner.left + self._combiner.right
        values = dict(zip(variables, (*left, *right), strict=True))
        return tuple(substitute_all(self._combiner.results, values))

    def _totals(self, loops: Sequence[NestLoop], space: Space) -> tuple[tuple[Memory, ...], Node]:
        """One total for each point of the loops, and the offset of the current one."""
        sizes = [each.extent for each in loops]
        size = index.product(index.maximum(size, ZERO) for size in sizes)
        memories = tuple(Memory(v.name, v.dtype, size, v.order, space) for v in self._combiner.left)
        return memories, join_digits([each.value for each in loops], sizes)

    def _through_memory(self) -> Statement:
        stage = self._stage
        points = [each for each in self._blocks + self._run if not each.reduces]
        partial, offset = stage.outputs, stage.offset
        if not self._body.stores_totals:
            partial, offset = self._totals(points, Space.LOCAL)
        held = [Load(memory, (offset,)) for memory in partial]

        def add(terms: Sequence[Node]) -> Statement:
            return Store(partial, offset, self._combine(held, terms), stage.wary)

        start = Store(partial, offset, self._combiner.identity)
        inner = self._in_registers(add) if self._run else self._update(add)
        inner = stage.around(self._blocks, self._guards, inner, self._run, self._lower_guest)
        inner = guarded(outside_of(self._reduce_guards, self._blocks + self._run), inner)
        steps = [stage.around(points, stage.spatial_guards, start), inner]
        if self._body.stores_totals:
            return block(steps)
        finish = stage.around(points, stage.spatial_guards, self._finish(held))
        return allocate(partial, block([*steps, finish]))

    def _in_registers(self, deliver: Callable[[Sequence[Node]], Statement]) -> Statement:
        stage, run = self._stage, self._run
        points = [each for each in run if not each.reduces]
        # The strip's unrolled loop and its lanes each keep totals of their own.
        shared = run[-2:] if run and run[-1].reduces and run[-1].kind is LoopKind.VECTOR else []
        shared = [each for each in shared if each.kind is not LoopKind.SERIAL]
        lanes = [each for each in run if each.kind is LoopKind.VECTOR]
        idle_matter = outside_of(self._reduce_guards, lanes) != self._reduce_guards
        totals, offset = self._totals(points + shared, Space.LANES if idle_matter else Space.TILE)
        held = [Load(memory, (offset,)) for memory in totals]
        update = self._update(
            lambda terms: Store(totals, offset, self._combine(held, terms), stage.wary)
        )
        update = stage.around(run, self._guards, update, (), self._lower_guest)
        if not self._blocks:
            update = guarded(outside_of(self._reduce_guards, run), update)
        first = substitute(offset, {each.variable: ZERO for each in shared})
        results = block(
            [*self._fold(totals, first, shared), deliver([Load(m, (first,)) for m in totals])]
        )
        start = stage.around(points + shared, (), Store(totals, offset, self._combiner.identity))
        finish = stage.around(points, stage.spatial_guards, results)
        return allocate(totals, block([start, update, finish]))

    def _fold(
        self, totals: tuple[Memory, ...], first: Node, shared: list[NestLoop]
    ) -> list[Statement]:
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
            at = index.add(first, lane) if width > 1 else first
            sides = [[Load(m, (index.shift(at, side),)) for m in totals] for side in (left, right)]
            step = Store(totals, index.shift(at, left), self._combine(*sides))
            steps.append(
                loop(lane, ZERO, Const(width), LoopKind.VECTOR, step) if width > 1 else step
            )
        return steps

    def _update(self, add: Callable[[Sequence[Node]], Statement]) -> Statement:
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
        statement = self._stage.prefetching(add(terms))
        for condition in reversed(self._conditions[:leading]):
            for part in reversed(conjuncts(condition)):
                if index.slack_of(part) not in self._reduce_guards:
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
