"""A scan's loops, and the totals that they carry from each point to the next.

    for outside:                     loops around the first one along the scan
      carry = identity               one for each point of the other loops inside
      for inside:
        carry = combine(carry, term)
        output = results(carry)

A vector along the scan first scans its own lanes, in one shuffle for each doubling. It then takes
the carry in all lanes at once, so that only one combination waits for the vector before.

A long sum starts its carry again after each block of `summation.BLOCK` points, and keeps the
earlier blocks' totals in levels, as in `levels.py`. Each result then also takes their sum.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from metasched.codegen.intrinsics import shuffle, vector_load
from metasched.codegen.loop_nests.levels import is_long_sum
from metasched.codegen.loop_nests.loops import StageLoops
from metasched.codegen.loop_nests.mirroring import backwards
from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.statements import (
    NOTHING,
    For,
    If,
    Space,
    Statement,
    VectorStore,
    allocate,
    block,
    branch,
)
from metasched.codegen.traversal import map_children
from metasched.ir import summation
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import fold, select, substitute, substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ONE, ZERO, Const, Node
from metasched.ir.operations import Op
from metasched.ir.tensor import Combiner
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.analysis.scans import carrying_loops
from metasched.schedule.forms.scan import Scan
from metasched.schedule.state import WRITTEN_OUT, LoopKind

_MOST_REGISTER_VECTORS = 16
# They cover the longest axis that a tensor can have.
_MOST_LEVELS = 3
# With fewer tests for its end, a block could run on for much longer than it should.
_TESTS_PER_BLOCK = 8


class ScanLoops:
    def __init__(
        self, stage: StageLoops, form: Scan, lower_attached: Callable[[int], Statement]
    ) -> None:
        self._stage, self._form, self._lower_attached = stage, form, lower_attached
        self._body = stage.nest.stage.body
        assert self._body.combiner
        self._combiner = self._body.combiner
        loops = stage.loops
        carrying = {each.variable for each in carrying_loops(stage.nest) if each.extent is not ONE}
        self._along = [each for each in loops if each.variable in carrying]
        vectorized = [each for each in loops if each.kind is LoopKind.VECTOR]
        self._lanes = [each for each in vectorized if each in self._along]
        first = loops.index(self._along[0]) if self._along else len(loops) - len(vectorized)
        self._outside, self._inside = loops[:first], loops[first:]
        # Every lane along the scan holds a copy of the carry.
        across = [x for x in self._inside if x not in self._along and x.kind is not LoopKind.THREAD]
        self._points = across + self._lanes
        self._carry = self._new_totals("carry")
        self._levels = [self._new_totals(f"level{n}") for n in range(self._level_count())]
        self._earlier = self._new_totals("earlier") if self._levels[1:] else None

    def statement(self) -> Statement:
        stage, guards = self._stage, self._stage.spatial_guards
        step, in_step = self._step()
        loops = self._inside[: len(self._inside) - len(in_step)]
        run = stage.around(loops, guards, step, in_step, self._lower_attached)
        if self._levels:
            run = self._with_block_ends(run)
        if self._form.reverse:
            run = backwards(run, {x.variable for x in self._along if x not in self._lanes})
        kept = [self._carry, *self._levels, *filter(None, [self._earlier])]
        body = allocate(
            [x for each in kept for x in each.memories], block([self._start(kept), run])
        )
        return stage.around(self._outside, guards, body, self._inside, self._lower_attached)

    def _scanned_at_once(self) -> list[NestLoop]:
        """The innermost loops along the scan, whose points all start from the same carry."""
        return self._lanes

    def _start(self, kept: Sequence[Totals]) -> Statement:
        return self._stage.around(self._points, (), block(each.start() for each in kept))

    def _step(self) -> tuple[Statement, list[NestLoop]]:
        """What moves the carry on, and the innermost loops, which that statement holds itself."""
        if self._lanes:
            return self._vector_step(), self._lanes
        add = self._stage.prefetching(self._carry.add(self._terms()))
        return block([add, self._finish(self._carry)]), []

    def _new_totals(self, role: str) -> Totals:
        scalar_loops = [each for each in self._points if each.kind is not LoopKind.VECTOR]
        vectors = _point_count(scalar_loops)
        written_out = all(x.kind in WRITTEN_OUT or x.extent is ONE for x in scalar_loops)
        space = Space.TILE if written_out and vectors <= _MOST_REGISTER_VECTORS else Space.LOCAL
        return _named(Totals.new(self._combiner, self._points, space), role)

    def _terms(self) -> list[Node]:
        terms = self._stage.in_loops(self._body.terms)
        for condition in reversed(self._stage.in_loops(self._body.conditions)):
            pairs = zip(terms, self._combiner.identity, strict=True)
            terms = [select(condition, term, identity) for term, identity in pairs]
        return terms

    def _finish(self, in_block: Totals) -> Statement:
        totals: tuple[Node, ...] = in_block.values
        if self._levels:
            totals = (self._earlier or self._levels[0]).combined(totals)
        known = dict(zip(self._combiner.left, totals, strict=True))
        return self._stage.store(substitute_all(self._stage.in_loops(self._body.results), known))

    def _vector_step(self) -> Statement:
        stage, guards, lanes = self._stage, self._stage.spatial_guards, self._lanes
        width = lanes[0].extent.hi
        # Lanes past the end keep the identity, since the carry takes what the last lane holds.
        own = _named(Totals.new(self._combiner, lanes, Space.LANES), "lanes")
        vectors = [vector_load(memory, ZERO, width) for memory in own.memories]
        last = [
            shuffle([x], width, [0 if self._form.reverse else width - 1] * width) for x in vectors
        ]
        passed_on = _named(Totals.new(self._combiner, lanes, Space.TILE), "last")
        steps = [
            stage.around(lanes, (), own.start()),
            stage.around(lanes, guards, stage.prefetching(own.store(self._terms()))),
            *(VectorStore(own.memories, ZERO, x, width) for x in self._doublings(vectors, width)),
            VectorStore(passed_on.memories, ZERO, tuple(last), width),
            stage.around(lanes, (), own.store(self._carry.combined(own.values))),
            stage.around(lanes, (), self._carry.add(passed_on.values)),
            stage.around(lanes, guards, self._finish(own)),
        ]
        return allocate(own.memories + passed_on.memories, block(steps))

    def _doublings(self, vectors: Sequence[Node], width: int) -> Iterator[tuple[Node, ...]]:
        """Sklansky's scan: the second half of each group takes the last total of the first half.

        The first half takes the identity, if that is sure to change nothing. Else it is put back.
        """
        combiner, mirror = self._combiner, width - 1 if self._form.reverse else 0
        places, is_exact = [lane ^ mirror for lane in range(width)], _identity_is_exact(combiner)
        for half in (1 << n for n in range(width.bit_length() - 1)):
            sources = [
                ((place & ~half) | (half - 1)) ^ mirror if place & half else width + lane
                for lane, place in enumerate(places)
            ]
            fillers = combiner.identity if is_exact else vectors
            earlier = [shuffle(pair, width, sources) for pair in zip(vectors, fillers, strict=True)]
            sides = dict(zip(combiner.left + combiner.right, (*earlier, *vectors), strict=True))
            results = substitute_all(combiner.results, sides)
            if not is_exact:
                kept = [lane + width * bool(place & half) for lane, place in enumerate(places)]
                results = [shuffle(x, width, kept) for x in zip(vectors, results, strict=True)]
            yield tuple(results)

    def _level_count(self) -> int:
        """Level `n` takes a total after each `BLOCK ** (n + 1)` points, and the last never ends."""
        if self._along == self._scanned_at_once() or not is_long_sum(self._body):
            return 0
        length = self._body.spatial[self._body.point.index(self._form.axis)].extent.hi
        return sum(length > summation.BLOCK ** (n + 1) for n in range(_MOST_LEVELS))

    def _with_block_ends(self, run: Statement) -> Statement:
        """The test stands in the outermost loop whose iterations each cover only a few points."""
        inner = list(self._scanned_at_once())
        outer = [each for each in self._along if each not in inner]
        while (
            outer[1:] and _point_count([outer[-1], *inner]) <= summation.BLOCK // _TESTS_PER_BLOCK
        ):
            inner.insert(0, outer.pop())
        tested, span = outer[-1], _point_count(inner)
        (place,) = self._stage.in_loops([self._form.axis])
        place = substitute(place, {each.variable: ZERO for each in inner})
        within = self._stage.loops[self._stage.loops.index(tested) + 1 :]
        end_block = self._end_block([x for x in self._points if x in within], place, span, 0)

        def visit(statement: Statement) -> Statement:
            if isinstance(statement, For) and statement.variable is tested.variable:
                return replace(statement, body=_after_guards(end_block, statement.body))
            return map_children(statement, visit)

        return visit(run)

    def _end_block(self, points: list[NestLoop], place: Node, span: int, level: int) -> Statement:
        """Iterations start at most `span` apart, so one of them passes the test in each block."""
        lower, upper = [self._carry, *self._levels][level : level + 2]
        steps = [self._stage.around(points, (), block([upper.add(lower.values), lower.start()]))]
        if self._levels[level + 1 :]:
            steps.append(self._end_block(points, place, span, level + 1))
        if level == 0 and self._earlier:
            *rest, top = self._levels
            summed = [
                self._earlier.store(top.values),
                *(self._earlier.add(x.values) for x in rest[::-1]),
            ]
            steps.append(self._stage.around(points, (), block(summed)))
        into_block = index.mod(place, Const(summation.BLOCK ** (level + 1)))
        return branch(fold(Op.LT, (into_block, Const(span)), DType.BOOL), block(steps))


def _identity_is_exact(combiner: Combiner) -> bool:
    """In a longer formula of floats, it may round, or make NaN of its 0 and an infinity."""
    parts = zip(combiner.results, combiner.left, combiner.right, strict=True)
    return all(not x.dtype.is_float or set(x.args) == {left, right} for x, left, right in parts)


def _point_count(loops: Sequence[NestLoop]) -> int:
    return math.prod(each.extent.hi for each in loops)


def _named(totals: Totals, role: str) -> Totals:
    memories = tuple(replace(each, name=f"{role}_{each.name}") for each in totals.memories)
    return replace(totals, memories=memories)


def _after_guards(first: Statement, body: Statement) -> Statement:
    """Guards stay outermost in their loop, where they become its bounds."""
    if isinstance(body, If) and body.otherwise is NOTHING:
        return replace(body, then=_after_guards(first, body.then))
    return block([first, body])
