"""Long sums in levels, so that no total takes more than a block of additions.

    blocks = pending = 0
    for outer steps:
      for chunk:                        the loop at which the steps outgrow a block, cut up
        if pending + the chunk's steps > BLOCK:
          carry the totals into the levels, and start them again
        for step in chunk:
          totals = combine(totals, term)
    totals = combine(each level that holds something, totals)

The levels work like the digits of `blocks` in base BLOCK. Level 0 holds the sum of as many blocks
as the last digit says, level 1 that of as many full levels 0 as the next digit says, and so on. A
sum that turns out to be short never touches them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from metasched.codegen.loop_nests.loops import StageLoops
from metasched.codegen.loop_nests.totals import Totals, numbering
from metasched.codegen.passes.bounds import guarded_range
from metasched.codegen.statements import (
    For,
    Memory,
    Space,
    Statement,
    Store,
    Together,
    allocate,
    block,
    branch,
    guarded,
    loop,
)
from metasched.codegen.traversal import map_children, walk
from metasched.integers import ceil_div
from metasched.ir import summation
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import fold, select
from metasched.ir.dtypes import DType
from metasched.ir.nodes import FALSE, ONE, ZERO, Call, Const, Load, Node, postorder
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.body import Body, loop_variable
from metasched.schedule.state import LoopKind

# The last level takes whatever the others cannot, which is under a block for up to 2⁵⁰ terms.
_MOST_LEVELS = 4
# NVRTC would keep a single level in registers, and a large tile's totals would then spill.
_LEAST_LEVELS = 2
# Beside the work on a larger tile, counting its steps costs nothing that could be measured.
_MOST_TOTALS_TO_COPY = 8


def in_levels(
    update: Statement,
    totals: Totals,
    steps: Sequence[NestLoop],
    stage: StageLoops,
    guards: Sequence[Node] = (),
) -> Statement:
    """Like `update`, which adds a term to each total in each iteration of the `steps` loops.

    Only the totals that pass the `guards` exist.
    """
    if not needs_levels(stage.nest.stage.body, steps):
        return update
    in_blocks = _Blocks(totals, steps, stage, guards).around(update)
    if not _worth_a_plain_copy(update, totals):
        return in_blocks
    return branch(fits_one_block(steps, update), update, in_blocks)


def needs_levels(body: Body, steps: Sequence[NestLoop]) -> bool:
    return is_long_sum(body) and _step_count(steps) > summation.BLOCK


def _worth_a_plain_copy(update: Statement, totals: Totals) -> bool:
    """For the calls in which a sum of unknown length turns out to be short."""
    scalar_loops = [each for each in totals.points if each.kind is not LoopKind.VECTOR]
    return _step_count(scalar_loops) <= _MOST_TOTALS_TO_COPY and not _runs_together(update)


def fits_one_block(steps: Sequence[NestLoop], update: Statement) -> Node:
    """False also where the number of steps is not known before `update` starts."""
    own_variables = {each.variable for each in walk(update) if isinstance(each, For)}
    if any(each.extent.variables & own_variables for each in steps):
        return FALSE
    # Each factor is cut short, so that the product cannot wrap.
    too_many = Const(summation.BLOCK + 1)
    count = ONE
    for each in steps:
        count = index.minimum(index.multiply(count, _clamped(each.extent, too_many)), too_many)
    return fold(Op.LT, (count, too_many), DType.BOOL)


def _runs_together(statement: Statement) -> bool:
    """The threads of a GPU block must then agree on its tests and on the bounds of its loops."""
    return any(isinstance(each, Together) for each in walk(statement))


def is_long_sum(body: Body) -> bool:
    """Any reducer that adds floats counts. A product's error is the same in every grouping."""
    assert body.combiner
    calls = [node for node in postorder(body.combiner.results) if isinstance(node, Call)]
    adds_floats = any(call.op in (Op.ADD, Op.SUB) and call.dtype.is_float for call in calls)
    return adds_floats and body.most_terms > summation.MOST_ROUNDINGS


def _step_count(steps: Sequence[NestLoop]) -> int:
    return math.prod(max(each.extent.hi, 0) for each in steps)


def _loop_to_cut(steps: Sequence[NestLoop]) -> int:
    """The position of the outermost step loop inside which a fixed number of steps fit a block."""
    position = len(steps) - 1
    while (
        isinstance(steps[position].extent, Const)
        and _step_count(steps[position:]) <= summation.BLOCK
    ):
        position -= 1
    return position


@dataclass(frozen=True, slots=True)
class Levels:
    """The levels of `totals`, which have carried `blocks` blocks so far.

    `held` is the one that the `level` loop is at. `at_points` repeats a statement for each total.
    """

    stage: StageLoops
    totals: Totals
    held: Totals
    level: NestLoop
    blocks: Node
    at_points: Callable[[Statement], Statement]

    def carry(self) -> Statement:
        """The totals go into a level if this block fills all the levels below it."""
        blocks = index.shift(self.blocks, 1)
        without_lower_digits = self._shifted(Op.SHL, self._shifted(Op.SHR, blocks))
        reaches_level = fold(Op.EQ, (without_lower_digits, blocks), DType.BOOL)
        keep = self.at_points(self.held.store(self.totals.values))
        return self._at_levels(branch(reaches_level, block([self._take_level(), keep])))

    def collect(self) -> Statement:
        return self._at_levels(self._take_level())

    def _take_level(self) -> Statement:
        """Add what the level holds to the totals. One that holds nothing may be unwritten."""
        from_this_level_up = self._shifted(Op.SHR, self.blocks)
        digit = index.mod(from_this_level_up, Const(summation.BLOCK))
        last_level = index.shift(self.level.extent, -1)
        is_last = fold(Op.EQ, (self.level.value, last_level), DType.BOOL)
        held = select(is_last, from_this_level_up, digit)
        # The level holds the earlier terms, so it goes first, in case their order matters.
        combined = self.held.add(self.totals.values).values
        take = self.at_points(self.totals.store(combined))
        return branch(fold(Op.NE, (held, ZERO), DType.BOOL), take)

    def _shifted(self, direction: Op, count: Node) -> Node:
        """By one digit for each level below the current one."""
        bits = index.scale(self.level.value, summation.BLOCK.bit_length() - 1)
        return fold(direction, (count, bits), DType.INT64)

    def _at_levels(self, body: Statement) -> Statement:
        return self.stage.around([self.level], (), body)


class _Blocks:
    def __init__(
        self, totals: Totals, steps: Sequence[NestLoop], stage: StageLoops, guards: Sequence[Node]
    ) -> None:
        self._totals, self._stage, self._guards = totals, stage, guards
        position = _loop_to_cut(steps)
        self._cut = steps[position]
        self._steps_per_iteration = _step_count(steps[position + 1 :])
        self._chunk_length = summation.BLOCK // self._steps_per_iteration

        # The points outside the cut loop take turns, so each of them counts its own steps.
        outside = stage.loops[: stage.loops.index(self._cut)]
        self._outer_points = [each for each in totals.points if each in outside]
        self._inner_points = [each for each in totals.points if each not in outside]
        counter_count, self._counter = numbering(self._outer_points)
        self._counters = tuple(
            Memory(name, DType.INT64, counter_count, order, Space.LOCAL)
            for order, name in enumerate(("blocks", "pending"))
        )
        self._blocks, self._pending = (Load(each, (self._counter,)) for each in self._counters)

        level = level_loop(steps, self._cut)
        held = Totals.new(totals.combiner, [level, *totals.points], Space.LOCAL)
        self._levels = Levels(stage, totals, held, level, self._blocks, self._at_inner_points)

    def around(self, update: Statement) -> Statement:
        any_blocks = index.shift(self._blocks, -1)
        collect = guarded([any_blocks], self._levels.collect())
        start = self._at_outer_points(self._set_counters(ZERO, ZERO))
        body = block([start, self._with_chunks(update), self._at_outer_points(collect)])
        return allocate(self._counters + self._levels.held.memories, body)

    def _with_chunks(self, statement: Statement) -> Statement:
        if not (isinstance(statement, For) and statement.variable is self._cut.variable):
            return map_children(statement, self._with_chunks)
        if statement.kind is LoopKind.UNROLLED:
            return self._unrolled_chunks(statement)
        return self._rolled_chunks(statement)

    def _rolled_chunks(self, whole: For) -> Statement:
        """The loop keeps its variable, which the stages computed inside it use."""
        first, stop, step = whole.begin, whole.end, whole.body
        if not _runs_together(whole):
            # Guards that stayed would bound each chunk twice, on which NVRTC may never finish.
            first, stop, step = guarded_range(whole)
        # Bounds from data may be anything, and their difference must not wrap.
        stop = _clamped(stop, Const(whole.variable.hi + 1))
        first = _clamped(first, stop)
        length = Const(self._chunk_length)
        chunk_count = index.ceildiv(index.subtract(stop, first), length)
        chunk = loop_variable(f"{whole.variable.name}_chunk", chunk_count)
        begin = index.add(first, index.multiply(chunk, length))
        end = index.minimum(index.add(begin, length), stop)
        steps = loop(whole.variable, begin, end, whole.kind, step)
        body = block([self._make_room(index.subtract(end, begin)), steps])
        return loop(chunk, ZERO, chunk_count, LoopKind.SERIAL, body)

    def _unrolled_chunks(self, whole: For) -> Statement:
        length = Const(self._chunk_length)
        starts_chunk = fold(Op.EQ, (index.mod(whole.variable, length), ZERO), DType.BOOL)
        iterations = index.minimum(index.subtract(whole.end, whole.variable), length)
        body = block([branch(starts_chunk, self._make_room(iterations)), whole.body])
        return replace(whole, body=body)

    def _make_room(self, iterations: Node) -> Statement:
        """Count the steps of so many iterations, and first end the block if they would not fit."""
        steps = index.scale(iterations, self._steps_per_iteration)
        pending = index.add(self._pending, steps)
        overflows = fold(Op.LT, (Const(summation.BLOCK), pending), DType.BOOL)
        end_block = [
            self._levels.carry(),
            self._at_inner_points(self._totals.start()),
            self._set_counters(index.shift(self._blocks, 1), steps),
        ]
        return branch(overflows, block(end_block), self._set_counters(self._blocks, pending))

    def _at_outer_points(self, body: Statement) -> Statement:
        return self._stage.around(self._outer_points, self._guards, body, self._inner_points)

    def _at_inner_points(self, body: Statement) -> Statement:
        return self._stage.around(self._inner_points, self._guards, body)

    def _set_counters(self, blocks: Node, pending: Node) -> Statement:
        return Store(self._counters, self._counter, (blocks, pending))


def block_length() -> int:
    return summation.BLOCK


def level_loop(steps: Sequence[NestLoop], named_after: NestLoop) -> NestLoop:
    blocks, count = ceil_div(_step_count(steps), summation.BLOCK), _LEAST_LEVELS
    while blocks > summation.BLOCK**count and count < _MOST_LEVELS:
        count += 1
    level = loop_variable(f"{named_after.variable.name}_level", Const(count))
    return named_after._replace(variable=level, extent=Const(count), kind=LoopKind.SERIAL)


def _clamped(value: Node, limit: Node) -> Node:
    return index.minimum(index.maximum(value, ZERO), limit)
