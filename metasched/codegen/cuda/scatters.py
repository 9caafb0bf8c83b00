"""A scatter as kernels of its own, since only the end of a kernel makes all blocks wait.

    totals = initial                  a thread for each point; not needed in place
    totals[indices] += term           in the stage's own loops
    outputs = results(totals)         only if the outputs cannot hold the totals

With shared atomics, a block adds its terms to a tile of its own, and then that tile to the totals.
Atomics without a reducer find each element's last update, and a further kernel stores just those.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from metasched.codegen.cuda.stages import in_a_thread
from metasched.codegen.cuda.threads import thread_rank
from metasched.codegen.loop_nests.loops import StageLoops
from metasched.codegen.loop_nests.scatters import ScatterStatements, Update
from metasched.codegen.loop_nests.totals import Totals
from metasched.codegen.memories import Memories
from metasched.codegen.statements import (
    NOTHING,
    Barrier,
    Memory,
    Space,
    Statement,
    Store,
    block,
    branch,
    guarded,
    loop,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, fold, substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Load, Node
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import ravel_index, unravel_index
from metasched.schedule.analysis.scatters import scatter_loops
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import loop_variable
from metasched.schedule.forms.scatter import scatter_of, starts_in_place
from metasched.schedule.gpu.launch import Launch
from metasched.schedule.gpu.scatters import (
    atomic_operations,
    loops_around_tile,
    shared_tile,
    tile_types,
)
from metasched.schedule.state import LoopKind


class ScatterKernels(NamedTuple):
    """`start` and `finish` are plain loops over independent points. `updates` are a thread's."""

    start: Statement
    updates: list[Statement]
    finish: Statement
    scratch: tuple[Memory, ...]


def lower_scatter(group: Group, launch: Launch, memories: Memories) -> ScatterKernels:
    return _Lowering(group, launch, memories).kernels()


class _Lowering:
    def __init__(self, group: Group, launch: Launch, memories: Memories) -> None:
        self._group, self._launch, self._memories = group, launch, memories
        self._nest = nest = group.nests[group.root]
        self._body = body = nest.stage.body
        form = scatter_of(body)
        assert form and body.combiner
        self._form, self._combiner = form, body.combiner
        homes = list(map(memories.home, body.outputs))
        self._outputs, self._storage = tuple(memory for memory, _ in homes), homes[0][1]
        self._totals = self._outputs
        if not body.stores_totals:
            self._totals = _memories([x.dtype for x in body.terms], self._storage, Space.LOCAL)

    def kernels(self) -> ScatterKernels:
        body, combiner = self._body, self._combiner
        totals = Totals(combiner, (), self._totals, self._storage.offset(body.point))
        first = tuple(self._memories.flattened(self._form.initial)) or combiner.identity
        start = NOTHING if starts_in_place(body) else self._at_points(totals.store(first))
        finish: Statement = NOTHING
        scratch: tuple[Memory, ...] = ()
        if not body.stores_totals:
            known = dict(zip(combiner.left, totals.values, strict=True))
            results = substitute_all(self._memories.flattened(body.results), known)
            finish = self._at_points(Store(self._outputs, totals.offset, tuple(results)))
            scratch = self._totals
        if not self._form.atomic:
            return ScatterKernels(start, [self._updates(None)], finish, scratch)
        if not self._form.replaces:
            return ScatterKernels(start, [self._updates(self._atomically)], finish, scratch)
        winners = Memory("winners", DType.INT64, self._storage.size, 0, Space.LOCAL)
        updates = list(map(self._updates, self._last_wins(winners)))
        return ScatterKernels(start, updates, finish, (*scratch, winners))

    def _at_points(self, statement: Statement) -> Statement:
        for axis in reversed(self._body.spatial):
            statement = loop(axis.variable, ZERO, axis.extent, LoopKind.SERIAL, statement)
        return statement

    def _atomically(self, totals: Totals, terms: Sequence[Node]) -> Statement:
        parts = zip(totals.memories, terms, atomic_operations(self._combiner) or (), strict=True)
        may_overrun = self._body.is_ragged
        return block(
            Store((memory,), totals.offset, (cast(term, memory.dtype),), may_overrun, atomic=op)
            for memory, term, op in parts
        )

    def _last_wins(self, winners: Memory) -> list[Update]:
        """Only the winners that an update names are touched, so a large target costs nothing."""
        axes = self._body.reduce
        values = [self._nest.values[axis.variable] for axis in axes]
        number = ravel_index(values, [axis.extent for axis in axes])

        def clear(totals: Totals, terms: Sequence[Node]) -> Statement:
            return Store((winners,), totals.offset, (ZERO,), atomic=Op.MIN)

        def compete(totals: Totals, terms: Sequence[Node]) -> Statement:
            return Store((winners,), totals.offset, (number,), atomic=Op.MAX)

        def store(totals: Totals, terms: Sequence[Node]) -> Statement:
            has_won = fold(Op.EQ, (Load(winners, (totals.offset,)), number), DType.BOOL)
            return branch(has_won, totals.store(terms))

        return [clear, compete, store]

    def _updates(self, update: Update | None) -> Statement:
        """Bound loops go outermost, so that what a thread keeps has no room for the others'."""
        nest, roles, tile = self._nest, scatter_loops(self._nest), shared_tile(self._nest)
        cut = len(loops_around_tile(nest)) if tile else 0
        bound = [each for each in nest.loops[cut:] if each.kind is LoopKind.THREAD]
        own = [each for each in nest.loops[cut:] if each not in bound]
        inner = sum(each in own for each in nest.loops[roles.outside :])
        loops = tuple(map(in_a_thread, (*nest.loops[:cut], *bound, *own)))
        roles = roles._replace(outside=len(loops) - inner)

        on_totals = nest.stage._replace(body=replace(self._body, results=self._combiner.left))
        stage = StageLoops(self._group, replace(nest, stage=on_totals, loops=loops), self._memories)
        stage.outputs = _memories(tile_types(nest), tile, Space.SHARED) if tile else self._totals
        stage.offset_of = (tile or self._storage).offset
        body = ScatterStatements(stage, roles, None, update).updates()
        loops, guards = tuple(stage.loops), stage.spatial_guards
        body = stage.around(loops[cut : roles.outside], guards, body, loops[roles.outside :])
        if tile and body is not NOTHING:
            body = self._through_tile(tile, stage.outputs, body)
        return stage.around(loops[:cut], guards, body, loops[cut:])

    def _through_tile(
        self, tile: Storage, memories: tuple[Memory, ...], updates: Statement
    ) -> Statement:
        """A thread starts and hands on the same elements, so the next tile needs no barrier."""
        threads = self._launch.threads
        steps = index.ceildiv(tile.size, Const(threads))
        step = loop_variable("step", steps)
        element = index.add(index.scale(step, threads), thread_rank(self._launch.block))

        def at_elements(statement: Statement) -> Statement:
            inside = guarded([index.room_below(element, tile.size)], statement)
            return loop(step, ZERO, steps, LoopKind.SERIAL, inside)

        pairs = zip(self._combiner.identity, memories, strict=True)
        start = Store(memories, element, tuple(cast(x, memory.dtype) for x, memory in pairs))
        positions = unravel_index(element, tile.shape) if tile.shape else []
        point = tuple(map(index.add, (window.base for window in tile.region), positions))
        offset, handing_on = self._storage.offset(point), []
        operations = atomic_operations(self._combiner) or ()
        for own, memory, first, op in zip(
            memories, self._totals, start.values, operations, strict=True
        ):
            value = Load(own, (element,))
            # This also skips what lies beyond the target, since no update went there.
            was_updated = fold(Op.NE, (value, first), DType.BOOL)
            update = Store((memory,), offset, (cast(value, memory.dtype),), atomic=op)
            handing_on.append(branch(was_updated, update))
        finish = at_elements(block(handing_on))
        return block([at_elements(start), Barrier(), updates, Barrier(), finish])


def _memories(dtypes: Sequence[DType], storage: Storage, space: Space) -> tuple[Memory, ...]:
    return tuple(Memory(f"totals{n}", x, storage.size, n, space) for n, x in enumerate(dtypes))
