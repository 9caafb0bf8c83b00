"""A stage's loops as statements, with their guards and the stages computed inside them.

Each guard stands at the innermost loop that it uses. At each outer one stands the weaker test of
whether any inner iteration passes, from which a later pass takes that loop's bounds.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from metasched.codegen.loop_nests.prefetching import shared_among_tiles
from metasched.codegen.loop_nests.strips import OverhangingNest
from metasched.codegen.memories import Memories
from metasched.codegen.statements import (
    Memory,
    Space,
    Statement,
    Store,
    allocate,
    block,
    guarded,
    loop,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import extreme
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import ONE, ZERO, Node, postorder
from metasched.schedule.analysis.demand import total_constraints
from metasched.schedule.analysis.masks import constraints_of
from metasched.schedule.analysis.nest import Nest, NestLoop, extents_of
from metasched.schedule.analysis.panels import panel_of
from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import Role
from metasched.schedule.state import LoopKind, Site

_WITHIN_TILES = (LoopKind.UNROLLED, LoopKind.VECTOR)


class StageLoops:
    """The parts from which one stage's statements are put together."""

    def __init__(self, group: Group, nest: Nest, memories: Memories) -> None:
        self._group, self._memories, self.nest = group, memories, nest
        self.loops = [each._replace(extent=self.flat([each.extent])[0]) for each in nest.loops]
        self.spatial_guards = self.flat(nest.spatial_guards)
        self.reduce_guards = self.flat(nest.reduce_guards)
        self._use_guards: dict[NestLoop, list[Node]] = {}
        homes = [memories.home(buffer) for buffer in nest.stage.body.outputs]
        self.outputs = tuple(memory for memory, _ in homes)
        self.offset_of = homes[0][1].offset
        self._plain = nest.plain if isinstance(nest, OverhangingNest) else nest
        (self.offset,) = self._in_strips([self.offset_of(self._plain.point)])
        self.may_overrun = _lengths_may_differ(nest)

    def skip_idle_work(self, used: Sequence[Node]) -> None:
        """Guard the loops by the reduction's conditions, and by the constraints on `used` points.

        Neither test need be exact, since the conditions stay and an unused point may be computed.
        """
        body = self.nest.stage.body
        required = [constraint for each in body.conditions for constraint in constraints_of(each)]
        lanes = [each for each in self.loops if each.kind is LoopKind.VECTOR]
        self.reduce_guards += _tests(self.in_loops(required), lanes)
        # Totals that the results discard are skipped by whole tiles. A window must not miss a step.
        unbroken = [x for x in self.loops if x.kind in _WITHIN_TILES or self._has_window(x.site)]
        self.reduce_guards += _tests(self.in_loops(total_constraints(body)), unbroken)
        unused = self.in_loops(used)
        for depth in reversed(range(len(self.loops))):
            each = self.loops[depth]
            if self.is_host(each):
                break  # The stages that are computed here have their own uses.
            # A test inside a reduction's tile would cost more than it saves.
            if each.kind is LoopKind.SERIAL or (each.kind is LoopKind.UNROLLED and not body.reduce):
                own = [constraint for constraint in unused if each.variable in constraint.variables]
                self._use_guards[each] = _tests(own, self.loops[depth + 1 :])

    def skip_idle_tiles(self, tile: Sequence[NestLoop]) -> None:
        """Guard a reduction by tests that are the same in all iterations of the `tile`'s loops."""
        body = self.nest.stage.body
        required = [constraint for each in body.conditions for constraint in constraints_of(each)]
        self.reduce_guards += _tests(self.in_loops(required), tile)
        unbroken = [*tile, *(x for x in self.loops if self._has_window(x.site))]
        self.reduce_guards += _tests(self.in_loops(total_constraints(body)), unbroken)

    def is_host(self, each: NestLoop) -> bool:
        """Whether other stages are computed at this loop."""
        return each.site in self._group.before or each.site in self._group.after

    def _has_window(self, site: Site) -> bool:
        return any(self._group.nests[id].stage.slides for id in self._group.before.get(site, ()))

    def flat(self, roots: Sequence[Node]) -> list[Node]:
        return self._memories.flattened(roots)

    def in_loops(self, roots: Sequence[Node]) -> list[Node]:
        """Parts of the body, in terms of loops and memories."""
        return self._in_strips(self.flat(substitute_all(roots, self._plain.values)))

    def _in_strips(self, roots: list[Node]) -> list[Node]:
        nest = self.nest
        return substitute_all(roots, nest.cut) if isinstance(nest, OverhangingNest) else roots

    def offset_at(self, point: Sequence[Node]) -> Node:
        """Of any point, in the outputs."""
        return self._memories.home(self.nest.stage.body.outputs[0])[1].offset(tuple(point))

    def store(self, results: Sequence[Node]) -> Statement:
        return Store(self.outputs, self.offset, tuple(results))

    def prefetching(self, statement: Statement) -> Statement:
        """The store of one point or term, which then also asks for what later ones will read."""
        assert isinstance(statement, Store)
        return replace(statement, prefetched=tuple(self.reads_ahead(self.nest)))

    def reads_ahead(self, nest: Nest) -> list[Node]:
        """What the stage's prefetches ask for, in terms of that nest's loops."""
        stage, values = nest.stage, nest.values
        # A read at a total, as by the index of an `argmax`, has no address until the end.
        totals = stage.body.combiner.left if stage.body.combiner else ()
        foreseen = [load for load in stage.body.loads if load.variables.isdisjoint(totals)]
        ahead: list[Node] = []
        for buffer, axis, distance, sources in stage.prefetches:
            if axis in values:
                later = {**values, axis: index.shift(values[axis], distance)}
                for load in sources or [x for x in foreseen if x.source is buffer]:
                    (read,) = self.flat(substitute_all([load], later))
                    panel = None if sources else panel_of(nest, load)
                    if panel and panel.terms == distance:
                        ahead += shared_among_tiles(read, panel)
                    else:
                        ahead.append(read)
        return ahead

    def around(
        self,
        loops: Sequence[NestLoop],
        guards: Sequence[Node],
        body: Statement,
        inner: Sequence[NestLoop] = (),
        lower_attached: Callable[[int], Statement] | None = None,
    ) -> Statement:
        """`body` inside `loops`. It holds the `inner` loops itself."""
        inside = list(inner)
        for each in reversed(loops):
            if lower_attached:
                body = self._with_attached(each.site, body, lower_attached)
            if each.extent is not ONE:
                own = [guard for guard in guards if each.variable in guard.variables]
                relaxed = [extreme(guard, extents_of(inside), upper=True) for guard in own]
                relaxed += self._use_guards.get(each, ())
                body = guarded(list(dict.fromkeys(relaxed)), body)
                body = self._loop(each, body, has_attached=lower_attached is not None)
                if lower_attached:
                    rings = memories_at(self._group, each.site, self._memories, sliding=True)
                    body = allocate(rings, body)
            inside.insert(0, each)
        return body

    def _loop(self, each: NestLoop, body: Statement, *, has_attached: bool) -> Statement:
        return loop(each.variable, ZERO, each.extent, each.kind, body)

    def _with_attached(
        self, site: Site, body: Statement, lower_attached: Callable[[int], Statement]
    ) -> Statement:
        group = self._group
        before, after = group.before.get(site, ()), group.after.get(site, ())
        if not before and not after:
            return body
        parts = [*map(lower_attached, before), body, *map(lower_attached, after)]
        return allocate(memories_at(group, site, self._memories), block(parts))


def _tests(constraints: Sequence[Node], loops: Sequence[NestLoop]) -> list[Node]:
    """Whether any iteration of the loops meets each constraint, unless that is certain."""
    widest = [extreme(constraint, extents_of(loops), upper=True) for constraint in constraints]
    return [each for each in widest if each.lo < 0 and not index.wraps(each)]


def memories_at(
    group: Group, site: Site | None, memories: Memories, *, sliding: bool = False
) -> list[Memory]:
    """Those that last for one iteration of the site's loop, or if `sliding` for all of them."""
    stages = [group.nests[id].stage for id, home in group.storage.items() if home.site == site]
    stages = [stage for stage in stages if stage.slides == sliding]
    homes = [memories.home(buffer)[0] for stage in stages for buffer in stage.body.outputs]
    return [memory for memory in homes if memory.space is Space.LOCAL]


def outside_of(guards: Sequence[Node], loops: Sequence[NestLoop]) -> list[Node]:
    """The guards that use none of the loops."""
    variables = {each.variable for each in loops}
    return [guard for guard in guards if variables.isdisjoint(guard.variables)]


def _lengths_may_differ(nest: Nest) -> bool:
    """Whether rounding could make a reduction longer than the bounds checks found it."""
    lengths = [axis.extent for axis in nest.stage.body.reduce]
    computed = any(b.role is not Role.INPUT for n in lengths for b in n.reads)
    return computed or any(node.dtype.is_float for node in postorder(lengths))
