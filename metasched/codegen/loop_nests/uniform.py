"""The part of a tuple's combiner that is the same all along a row, computed once for the row.

A streamed product has a running maximum at each of a row's points. All of them are equal, and so
are the exponentials that rescale the sums:

    once = the combiner's parts that use only uniform components, at the row's first point
    for row:
      totals = the rest of the combiner
"""

from collections.abc import Sequence
from dataclasses import replace

from metasched.codegen.loop_nests.loops import StageLoops
from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.statements import Memory, Space, Statement, Store, allocate, block, guarded
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import assuming, substitute, substitute_all
from metasched.ir.nodes import ONE, ZERO, Load, Node
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.analysis.uniform import uniform_parts
from metasched.schedule.state import LoopKind


class UniformRow:
    """`loops` are those that the vectorized loop was cut into, or none if they share nothing."""

    def __init__(self, stage: StageLoops, totals: Totals, blocks: Sequence[NestLoop]) -> None:
        self._stage, self._totals = stage, totals
        self.loops = _row_among(blocks, stage)
        self._parts: tuple[Node, ...] = ()
        if self.loops:
            variables = frozenset(each.variable for each in self.loops)
            self._parts = uniform_parts(stage.nest, variables)
        if not self._parts:
            self.loops = []
        self._once = tuple(
            Memory(f"once{n}", part.dtype, ONE, n, Space.TILE) for n, part in enumerate(self._parts)
        )

    def add(self, terms: Sequence[Node]) -> Statement:
        """All the row's loops, which combine the terms into the totals."""
        stage, totals, combiner = self._stage, self._totals, self._totals.combiner
        start = {each.variable: ZERO for each in self.loops}
        first = replace(
            totals.at(substitute(totals.offset, start)),
            combiner=replace(combiner, results=self._parts),
        )
        once = Store(self._once, ZERO, first.combined(terms), stage.may_overrun)

        stored = {
            x: Load(memory, (ZERO,)) for x, memory in zip(self._parts, self._once, strict=True)
        }
        rest = replace(combiner, results=tuple(assuming(combiner.results, stored)))
        update = replace(totals, combiner=rest).add(terms, may_overrun=stage.may_overrun)
        row = stage.around(self.loops, stage.spatial_guards, stage.prefetching(update))

        tails = [x for x in stage.spatial_guards if not x.variables.isdisjoint(start)]
        has_points = [index.shift(each.extent, -1) for each in self.loops]
        has_points += substitute_all(tails, start)
        return guarded(has_points, allocate(self._once, block([once, row])))


def _row_among(blocks: Sequence[NestLoop], stage: StageLoops) -> list[NestLoop]:
    """A row must take the same terms at all its points, and may lack points only at its end."""
    last = blocks[-1]
    if last.kind is not LoopKind.VECTOR or last.reduces:
        return []
    row: list[NestLoop] = []
    for each in reversed(blocks):
        if each.site != last.site:
            break
        row.insert(0, each)
    tests = [*stage.reduce_guards, *stage.in_loops(stage.nest.stage.body.conditions)]
    for each in row:
        strides = [index.stride_of(guard, each.variable) for guard in stage.spatial_guards]
        if any(stride is None or stride > 0 for stride in strides):
            return []
        if any(each.variable in test.variables for test in tests):
            return []
    return row
