"""A scatter's statements. `schedule/analysis/scatters.py` shows their order.

What an index takes from data is read once, into a *place*. Its test and the update both use that,
so neither another thread's write nor another rounding can lead an update out of its window.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from metasched.codegen.loop_nests.levels import fits_one_block, needs_levels
from metasched.codegen.loop_nests.loops import StageLoops, outside_of
from metasched.codegen.loop_nests.scatter_levels import Census, RowCounts
from metasched.codegen.loop_nests.totals import Totals, numbering
from metasched.codegen.statements import (
    NOTHING,
    Memory,
    Space,
    Statement,
    Store,
    allocate,
    block,
    branch,
    guarded,
)
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, conjuncts, fold, substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import FALSE, TRUE, ZERO, Load, Node, Var
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import Nest, NestLoop, ravel_index
from metasched.schedule.analysis.scatters import ScatterLoops, indices_of, lanes_may_collide
from metasched.schedule.forms.scatter import scatter_of, starts_in_place
from metasched.schedule.state import LoopKind

Update = Callable[[Totals, Sequence[Node]], Statement]
"""From the totals at one point, and the terms that go there."""
_Point = Mapping[Var, Node]
"""A value for each scattered axis."""
_Test = tuple[int, Node]
"""How many of the updating loops enclose a test, and its condition."""


def taking_turns(nest: Nest, roles: ScatterLoops) -> Nest:
    """With serial loops in place of those whose iterations could meet at a total, or at a count."""
    is_counted = needs_levels(nest.stage.body, [each for each in nest.loops if each.reduces])
    choosing = {variable for each in indices_of(nest) for variable in each.variables}
    loops = list(nest.loops)
    for position, each in enumerate(loops[roles.outside :], roles.outside):
        is_vector = each.kind is LoopKind.VECTOR
        has_rows = is_vector and (each.reduces or each.variable in choosing)
        has_threads = each.kind is LoopKind.PARALLEL and each.site not in roles.solved
        if (is_vector and lanes_may_collide(nest)) or (is_counted and (has_rows or has_threads)):
            loops[position] = each._replace(kind=LoopKind.SERIAL)
    return replace(nest, loops=tuple(loops))


class ScatterStatements:
    """`roles` are of the nest as it was before its vectorized loop was cut up.

    An `update` stands in for the plain one, and its sums have no levels.
    """

    def __init__(
        self,
        stage: StageLoops,
        roles: ScatterLoops,
        lower_attached: Callable[[int], Statement] | None,
        update: Update | None = None,
    ) -> None:
        self._stage, self._lower_attached, self._update = stage, lower_attached, update
        self._body = body = stage.nest.stage.body
        form = scatter_of(body)
        assert form and body.combiner
        self._form, self._combiner, self._windows = form, body.combiner, roles.windows
        self._outside, self._inner = stage.loops[: roles.outside], stage.loops[roles.outside :]
        self._points = [each for each in self._inner if not each.reduces]
        self._updating = [each for each in self._inner if each.site not in roles.solved]
        self._solved = [each for each in self._inner if each.site in roles.solved]
        self._own_point = {axis: stage.nest.values[axis] for axis in form.axes}
        self._indices = stage.in_loops(form.indices)

        # A condition on indices alone bounds the loops like a guard.
        parts = [part for each in stage.in_loops(body.conditions) for part in conjuncts(each)]
        limits = [None if part.reads else index.constraint_of(part) for part in parts]
        self._conditions = [part for part, x in zip(parts, limits, strict=True) if x is None]
        self._point_guards = outside_of(stage.spatial_guards, self._solved)
        self._guards = [*self._point_guards, *stage.reduce_guards]
        self._guards += [limit for limit in limits if limit is not None]

        self._memories = stage.outputs
        if not body.stores_totals:
            size, _ = self._numbering(self._own_point, self._updating)
            totals = self._combiner.left
            self._memories = tuple(
                Memory(v.name, v.dtype, size, v.order, Space.LOCAL) for v in totals
            )

    def statement(self) -> Statement:
        stage, body, guards = self._stage, self._body, self._stage.spatial_guards
        totals = self._totals_at(self._own_point)
        first = stage.in_loops(self._form.initial) or self._combiner.identity
        start = stage.around(self._points, guards, totals.store(first))
        in_place = starts_in_place(body)
        tile = block([NOTHING if in_place else start, self.updates(in_place=in_place)])
        if not body.stores_totals:
            known = dict(zip(self._combiner.left, totals.values, strict=True))
            results = stage.store(substitute_all(stage.in_loops(body.results), known))
            finish = stage.around(self._points, guards, results)
            tile = allocate(totals.memories, block([tile, finish]))
        return stage.around(self._outside, guards, tile, self._inner, self._lower_attached)

    def _totals_at(self, point: _Point) -> Totals:
        """The axes that are not scattered have the values of their loops."""
        if self._body.stores_totals:
            values = {**self._stage.nest.values, **point}
            offset = self._stage.offset_of(tuple(values[x.variable] for x in self._body.spatial))
        else:
            _, offset = self._numbering(point, self._updating)
        return Totals(self._combiner, self._points, self._memories, offset)

    def _numbering(self, point: _Point, loops: Sequence[NestLoop]) -> tuple[Node, Node]:
        """Like `numbering`, over the windows and the spatial ones among these loops."""
        spatial = [each for each in loops if not each.reduces]
        sides = [(each.value, each.extent) for each in spatial]
        # The loops outside the solved ones stay outside.
        cut = sum(self._is_outside_solved(each) for each in spatial)
        sides[cut:cut] = [
            (index.subtract(point[a], x.base), x.width) for a, x in self._windows.items()
        ]
        sizes = [size for _, size in sides]
        count = index.product(index.maximum(size, ZERO) for size in sizes)
        return count, ravel_index([position for position, _ in sides], sizes)

    def _is_outside_solved(self, each: NestLoop) -> bool:
        return bool(self._solved) and self._inner.index(each) < self._inner.index(self._solved[-1])

    def updates(self, *, in_place: bool = False) -> Statement:
        """Of one iteration of the loops outside."""
        steps = [each for each in self._updating if each.reduces]
        plain = self._updating_loops(len(self._updating), lambda point: NOTHING)
        if self._update or not needs_levels(self._body, steps):
            return plain
        depth = max(self._depth_of(self._indices), self._updating.index(steps[-1]) + 1)
        is_short, counted = fits_one_block(steps, plain), self._counted_updates(depth)
        outer = self._updating[:depth]
        census = Census(outer, self._numbering(self._own_point, outer)[0])
        if not in_place or census.pays is FALSE:
            return branch(is_short, plain, counted)
        tally = self._updating_loops(
            depth, lambda point: census.add(self._numbering(point, outer)[1]), only_rows=True
        )
        return census.choose(is_short, tally, plain, counted)

    def _counted_updates(self, depth: int) -> Statement:
        """A row is the totals of the loops from `depth` on."""
        stage = self._stage
        outer, row = self._updating[:depth], self._updating[depth:]
        row_count, own_row = self._numbering(self._own_point, outer)
        counts = RowCounts(stage, outer, row, row_count, self._point_guards)

        def count(point: _Point) -> Statement:
            return counts.count(self._numbering(point, outer)[1], self._totals_at(point))

        rows = [each for each in self._points if each not in row]
        start = stage.around(rows, stage.spatial_guards, counts.start_row(own_row), row)
        one_by_one = [each._replace(kind=LoopKind.SERIAL) for each in rows]
        collect = counts.collect_row(own_row, self._totals_at(self._own_point))
        collect = counts.if_any_slot(stage.around(one_by_one, stage.spatial_guards, collect, row))
        updates = self._updating_loops(depth, count)
        return allocate(counts.memories, block([counts.start(), start, updates, collect]))

    def _updating_loops(
        self, row_depth: int, after_row: Callable[[_Point], Statement], *, only_rows: bool = False
    ) -> Statement:
        """A statement may follow the loops from `row_depth` on, none of which an index uses.

        With `only_rows`, it takes their place.
        """
        stage, loops = self._stage, self._updating
        parts = [index.partition(each, lambda atom: atom.reads) for each in self._indices]
        depth = self._depth_of([from_data for from_data, _ in parts])
        size, lane = numbering([each for each in loops[:depth] if each.kind is LoopKind.VECTOR])
        # Further in, a loop may be empty or a test may fail, and then no check has seen the index.
        is_unchecked = depth < len(loops) or stage.may_overrun
        point, reads = {}, []
        for number, (axis, (from_data, rest)) in enumerate(
            zip(self._form.axes, parts, strict=True)
        ):
            if from_data.reads:
                place = Memory(f"place{number}", DType.INT64, size, number, Space.TILE)
                reads.append(Store((place,), lane, (from_data,), is_unchecked))
                from_data = Load(place, (lane,))
            point[axis] = index.add(from_data, rest)

        tests = self._tests()
        before = [test for test in tests if test[0] <= depth]
        after = [test for test in tests if test[0] > depth]
        for axis, as_read in zip(self._form.axes, self._indices, strict=True):
            after.append((self._depth_of([as_read]), self._in_window(axis, point[axis], as_read)))

        terms = stage.in_loops(self._body.terms)
        update = (self._update or self._plain_update)(self._totals_at(point), terms)
        body = NOTHING if only_rows else self._inside(row_depth, len(loops), after, update)
        body = self._inside(depth, row_depth, after, block([body, after_row(point)]))
        body = self._under([test for test in after if test[0] <= depth], body)
        places = [place for each in reads for place in each.memories]
        body = self._inside(0, depth, before, allocate(places, block([*reads, body])))
        body = self._under([test for test in before if test[0] == 0], body)
        return guarded(outside_of(self._guards, loops), body)

    def _plain_update(self, totals: Totals, terms: Sequence[Node]) -> Statement:
        stage = self._stage
        ahead = outside_of(stage.reads_ahead(stage.nest), self._solved)
        return replace(totals.add(terms, may_overrun=stage.may_overrun), prefetched=tuple(ahead))

    def _tests(self) -> list[_Test]:
        """Each condition stands in the outermost loop that it can, but after those before it."""
        tests, depth = [], 0
        for condition in self._conditions:
            depth = max(depth, self._depth_of([condition]))
            tests.append((depth, condition))
        return tests

    def _depth_of(self, roots: Sequence[Node]) -> int:
        """How many of the updating loops must enclose them. Stages computed there come first."""
        variables = {variable for root in roots for variable in root.variables}
        needed = [
            depth
            for depth, each in enumerate(self._updating, 1)
            if each.variable in variables or self._stage.is_host(each)
        ]
        return max(needed, default=0)

    def _inside(self, start: int, stop: int, tests: Sequence[_Test], body: Statement) -> Statement:
        """`body` in these of the updating loops, with the tests that stand in them."""
        loops = self._updating
        for depth in range(stop, start, -1):
            body = self._under([test for test in tests if test[0] == depth], body)
            own, inner = [loops[depth - 1]], loops[depth:]
            body = self._stage.around(own, self._guards, body, inner, self._lower_attached)
        return body

    def _under(self, tests: Sequence[_Test], body: Statement) -> Statement:
        for _, condition in reversed(tests):
            body = branch(condition, body)
        return body

    def _in_window(self, axis: Var, value: Node, as_read: Node) -> Node:
        """`as_read` is the same index before it went into a place, which forgets its range."""
        base, width, limits = self._windows[axis]
        extent = next(each.extent for each in self._body.spatial if each.variable is axis)
        first, stop = index.maximum(base, ZERO), index.add(base, width)
        for limit in (extent, *limits):
            stop = index.minimum(stop, limit)
        if as_read.lo >= first.hi and as_read.hi < stop.lo:
            return TRUE
        # Unsigned, an index below the window is far beyond it.
        ends = value, index.maximum(stop, first)
        distances = [cast(index.subtract(each, first), DType.UINT64) for each in ends]
        return fold(Op.LT, distances, DType.BOOL)
