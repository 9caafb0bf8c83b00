"""From a group's nest summary to the statements of one GPU thread."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from metasched.codegen.cuda.fetching import DoubleBuffer, Pipeline, fetching_ahead
from metasched.codegen.cuda.recurrences import ThreadRecurrence
from metasched.codegen.cuda.reductions import ThreadReduction
from metasched.codegen.cuda.scans import ThreadScan
from metasched.codegen.cuda.threads import thread_numbers
from metasched.codegen.loop_nests.loops import StageLoops, outside_of
from metasched.codegen.loop_nests.ranking.stage import lower_ranking
from metasched.codegen.loop_nests.scatters import ScatterStatements
from metasched.codegen.memories import Memories
from metasched.codegen.passes.bounds import passing_range
from metasched.codegen.statements import (
    NOTHING,
    Barrier,
    For,
    If,
    Memory,
    Space,
    Statement,
    Store,
    block,
    branch,
    guarded,
    together,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import all_of, select
from metasched.ir.nodes import ONE, ZERO, Const, Load, Node, loads_in
from metasched.schedule.analysis.nest import Nest, NestLoop, ravel_index
from metasched.schedule.analysis.scatters import scatter_loops
from metasched.schedule.analysis.summary import Group
from metasched.schedule.forms.ranking import Method, Ranking
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.forms.scan import Scan
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.gpu.launch import Launch
from metasched.schedule.gpu.scans import with_few_carries
from metasched.schedule.gpu.teams import Teams, axis_of
from metasched.schedule.state import LoopKind

_LONGEST_VECTOR = 16


def lower_kernel(group: Group, launch: Launch, memories: Memories) -> Statement:
    """Bound loops are still loops, and only what is fetched ahead has its barriers."""
    unconditional = _unconditional_stages(group)

    def lower(id: int) -> Statement:
        if group.storage[id].rotation:  # Its site's loop fetches it ahead.
            return NOTHING
        statement = ThreadLoops(group, id, launch, memories).statement(lower)
        return together(statement) if id in unconditional else statement

    return lower(group.root)


def _unconditional_stages(group: Group) -> set[int]:
    """Those that a thread computes for the whole block, even if it has no points of its own."""
    found: set[int] = set()
    for id, nest in group.nests.items():  # Stages on demand come consumers first.
        hosts = {each.site.stage for each in nest.outer}
        readers = [group.nests[other].stage.body.reads for other in found - hosts]
        feeds = any(buffer in reads for buffer in nest.stage.body.outputs for reads in readers)
        if nest.stage.is_cooperative or (nest.stage.on_demand and feeds):
            found.add(id)
    return found


class ThreadLoops(StageLoops):
    """`takes_part` are the guards that leave each point and term to exactly one thread."""

    def __init__(self, group: Group, id: int, launch: Launch, memories: Memories) -> None:
        nest = with_few_carries(group, group.nests[id])
        super().__init__(group, replace(nest, loops=tuple(map(in_a_thread, nest.loops))), memories)
        self._launch = launch
        threads = [each for each in nest.outer + nest.loops if each.on_threads]
        self._thread_variables = {each.variable for each in threads}
        # A test that all of a block's threads answer alike may bound a loop that holds barriers.
        self.skip_idle_tiles([*threads, *(x for x in self.loops if x.kind is LoopKind.UNROLLED)])
        self.takes_part = [] if id in launch.private else _participation(nest, launch)

    def statement(self, lower_attached: Callable[[int], Statement]) -> Statement:
        if isinstance(form := self.nest.stage.body.form, Scan):
            teams = Teams.of(self.nest, self._launch.block)
            statement = ThreadScan(self, form, lower_attached, self.takes_part, teams).statement()
            return guarded(outside_of(self.spatial_guards, self.loops), statement)
        if isinstance(form := self.nest.stage.body.form, Ranking):
            # The other methods need more memory than a thread has.
            form = replace(form, method=Method.INSERTION)
            return lower_ranking(self, form, 0, lower_attached, self.takes_part)
        if scatter_of(self.nest.stage.body):
            return self._scatter()
        if isinstance(form := self.nest.stage.body.form, Recurrent):
            parts = self._memories, lower_attached, self._group, self.takes_part
            statement = ThreadRecurrence(self, form, *parts).statement()
            return guarded(outside_of(self.spatial_guards, self.loops), statement)
        if combiner := self.nest.stage.body.combiner:
            teams = Teams.of(self.nest, self._launch.block)
            reduction = ThreadReduction(self, combiner, lower_attached, self._group, self._memories)
            statement = reduction.in_threads(self.takes_part, teams, self._reads_whole_tiles())
            return guarded(outside_of(self.spatial_guards, self.loops), statement)
        return self._points(self.store(self._results()), lower_attached)

    def _scatter(self) -> Statement:
        """One thread runs all of it, while the others that will read it wait."""
        statement = ScatterStatements(self, scatter_loops(self.nest), None).statement()
        statement = guarded(
            [*self.takes_part, *outside_of(self.spatial_guards, self.loops)], statement
        )
        is_shared = self.nest.stage.is_cooperative
        return block([Barrier(), statement, Barrier()]) if is_shared else statement

    def _results(self) -> list[Node]:
        """A shared tile is filled up with zeros, so that its readers need no guards."""
        results = self.in_loops(self.nest.stage.body.results)
        if not self.nest.stage.is_cooperative:
            return results
        inside = all_of(map(index.nonnegative, self._domain_guards()))
        return [select(inside, result, Const(0, result.dtype)) for result in results]

    def _domain_guards(self) -> list[Node]:
        return [guard for guard in self.spatial_guards if guard not in self.nest.split_limits]

    def _points(
        self, store: Statement, lower_attached: Callable[[int], Statement] | None
    ) -> Statement:
        guards = self.spatial_guards
        if self.nest.stage.is_cooperative:
            guards = [limit for limit in self.nest.split_limits if limit.lo < 0]
        inner = self.around(self.loops, guards, guarded(self.takes_part, store), (), lower_attached)
        return guarded(outside_of(guards, self.loops), inner)

    def _reads_whole_tiles(self) -> bool:
        """Whether the terms can be computed at every point of the loops, beyond the guards too."""
        body, group = self.nest.stage.body, self._group
        tiles = {
            buffer: nest.region
            for nest in group.nests.values()
            if nest.stage.is_cooperative and nest.stage.body.combiner is None
            for buffer in nest.stage.body.outputs
        }
        for load in loads_in((*body.terms, *body.conditions)):
            if load.source not in tiles:
                return False
            for subscript, window in zip(self.nest.accesses[load], tiles[load.source], strict=True):
                place = index.subtract(subscript, window.base)
                if place.lo < 0 or place.hi >= window.width.lo:
                    return False
        return not body.is_ragged

    def _loop(self, each: NestLoop, body: Statement, *, has_attached: bool) -> Statement:
        attached = self._group.before.get(each.site, ()) if has_attached else ()
        ahead = [
            ThreadLoops(self._group, id, self._launch, self._memories)
            for id in attached
            if self._group.storage[id].rotation
        ]
        if not ahead:
            return super()._loop(each, body, has_attached=has_attached)
        buffers = [x._double_buffer() for x in ahead if not x.nest.stage.is_pipelined]
        pipelines = [x._pipeline() for x in ahead if x.nest.stage.is_pipelined]
        return fetching_ahead(self._steps_of_block(each, body), buffers, pipelines)

    def _steps_of_block(self, each: NestLoop, body: Statement) -> For:
        """The loop, less the steps that a mask on indices rules out for all threads."""
        steps, kept = For(each.variable, ZERO, each.extent, each.kind, body), []
        while each.kind is LoopKind.SERIAL and isinstance(body, If) and body.otherwise is NOTHING:
            test, body = body.condition, body.then
            is_alike = not test.reads and self._thread_variables.isdisjoint(test.variables)
            if is_alike and (bounds := passing_range(steps, test)):
                steps = replace(steps, begin=bounds[0], end=bounds[1])
            else:
                kept.append(test)
        for test in reversed(kept):
            body = branch(test, body)
        return replace(steps, body=body)

    def _pipeline(self) -> Pipeline:
        return Pipeline(self.nest.stage.copies, self._points(self.store(self._results()), None))

    def _double_buffer(self) -> DoubleBuffer:
        own = [each for each in self.loops if each.kind is not LoopKind.THREAD]
        sizes, (output,) = [each.extent for each in own], self.outputs
        size = index.product(index.maximum(size, ZERO) for size in sizes)
        registers = Memory(output.name, output.dtype, size, output.order, Space.TILE)
        slot = ravel_index([each.value for each in own], sizes)
        fetch = Store((registers,), slot, tuple(self._results()))
        commit = self.store([Load(registers, (slot,))])
        return DoubleBuffer(registers, self._points(fetch, None), self._points(commit, None))


def in_a_thread(each: NestLoop) -> NestLoop:
    """A short vector is unrolled, and the emitter then joins neighbouring accesses."""
    short = isinstance(each.extent, Const) and each.extent.hi <= _LONGEST_VECTOR
    if (each.kind is LoopKind.VECTOR and short) or each.kind is LoopKind.TENSORIZED:
        return each._replace(kind=LoopKind.UNROLLED)
    plain = each.kind in (LoopKind.VECTOR, LoopKind.PARALLEL)
    return each._replace(kind=LoopKind.SERIAL) if plain else each


def _participation(nest: Nest, launch: Launch) -> list[Node]:
    loops = nest.loops if nest.stage.is_cooperative else nest.outer + nest.loops
    # An empty reduction still needs a thread to store its identity.
    extents = {axis_of(x): index.maximum(x.extent, ONE) for x in loops if x.on_threads}
    numbers = enumerate(thread_numbers(launch.block))
    constraints = [index.room_below(number, extents.get(axis, ONE)) for axis, number in numbers]
    return [constraint for constraint in constraints if constraint.lo < 0]
