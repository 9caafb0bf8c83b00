"""One stage's loops, given the region that it computes: extents, axis values and guards."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import extreme, proves_nonnegative
from metasched.ir.algebra.simplify import substitute, substitute_all
from metasched.ir.nodes import ONE, ZERO, Const, Load, Node, Var, loads_in
from metasched.lazy import cached_property
from metasched.schedule.analysis.extents import check_unrolling, derived_extents
from metasched.schedule.body import Body, loop_variable
from metasched.schedule.forms.ranking import Ranking
from metasched.schedule.state import LoopInfo, LoopKind, Site, Split, StageState


class Window(NamedTuple):
    """The indices `base + [0, width)` that lie below every limit. No loop changes `width`."""

    base: Node
    width: Node
    limits: tuple[Node, ...] = ()


Region = tuple[Window, ...]


class NestLoop(NamedTuple):
    site: Site
    variable: Var
    extent: Node
    kind: LoopKind
    reduces: bool
    thread: str | None = None

    @property
    def on_threads(self) -> bool:
        return self.thread is not None and self.thread.startswith("threadIdx")

    @property
    def on_blocks(self) -> bool:
        return self.thread is not None and self.thread.startswith("blockIdx")

    @property
    def value(self) -> Node:
        return ZERO if self.extent is ONE else self.variable


def extents_of(loops: Iterable[NestLoop]) -> dict[Var, Node]:
    return {loop.variable: loop.extent for loop in loops}


@dataclass(frozen=True, eq=False)
class Nest:
    """`outer` are the loops around the stage. Of its own `loops`, a vectorized one comes last.

    `values` gives each axis of the body in terms of loops, and `extents` covers replaced loops
    too. A point is computed where no spatial limit is negative, and a term counts where no reduce
    limit is. The guards are the limits that no proof removes; a search never asks for them.
    `split_limits` are the spatial limits that keep points inside the region.
    """

    stage: StageState
    region: Region
    outer: tuple[NestLoop, ...]
    loops: tuple[NestLoop, ...]
    extents: Mapping[int, Node]
    values: Mapping[Var, Node]
    spatial_limits: tuple[Node, ...]
    reduce_limits: tuple[Node, ...]
    split_limits: tuple[Node, ...]

    @cached_property
    def spatial_guards(self) -> tuple[Node, ...]:
        # Outputs are written even where a reduction's loop is empty, so its extent proves nothing.
        around = (*self.outer, *(loop for loop in self.loops if not loop.reduces))
        return _needed(self.spatial_limits, extents_of(around))

    @cached_property
    def reduce_guards(self) -> tuple[Node, ...]:
        return _needed(self.reduce_limits, extents_of(self.outer + self.loops))

    @cached_property
    def point(self) -> tuple[Node, ...]:
        return tuple(self.values[axis.variable] for axis in self.stage.body.spatial)

    @cached_property
    def accesses(self) -> dict[Load, tuple[Node, ...]]:
        """The indices of each of the body's loads, in terms of loops."""
        loads = self.stage.body.loads
        indices = iter(substitute_all([i for load in loads for i in load.args], self.values))
        return {load: tuple(next(indices) for _ in load.args) for load in loads}

    def depth_of(self, site: Site) -> int | None:
        """How many loops enclose the site, if it is around or in this stage."""
        return self._depths.get(site)

    @cached_property
    def _depths(self) -> dict[Site, int]:
        return {loop.site: depth for depth, loop in enumerate(self.outer + self.loops, 1)}


def whole_region(stage: StageState) -> Region:
    return _whole_region(stage.body)


@lru_cache(maxsize=1024)
def _whole_region(body: Body) -> Region:
    return tuple(Window(ZERO, axis.extent) for axis in body.spatial)


def _running_order(stage: StageState) -> list[int]:
    """Virtual threads run interleaved, so they come last but for a vectorized loop.

    Before that, a ranking goes through the terms of a row, and then through its ranks.
    """
    infos, form = stage.loops, stage.body.form
    last = {}
    if isinstance(form, Ranking):
        last = {stage.roots[-1]: 1, stage.roots[stage.body.point.index(form.rank)]: 2}
    return sorted(
        stage.leaves,
        key=lambda n: (
            infos[n].kind is LoopKind.VECTOR,
            last.get(n, 0),
            infos[n].is_virtual_thread,
        ),
    )


@lru_cache(maxsize=4096)
def build_nest(stage: StageState, region: Region, outer: tuple[NestLoop, ...]) -> Nest:
    body, order = stage.body, _running_order(stage)
    spatial_roots, reduce_roots = stage.roots[: len(region)], stage.roots[len(region) :]
    spatial = Derivation(stage, {n: w.width for n, w in zip(spatial_roots, region, strict=True)})
    split_limits = tuple(spatial.guards)
    values: dict[Var, Node] = {}
    for axis, root, window in zip(body.spatial, spatial_roots, region, strict=True):
        value = values[axis.variable] = index.add(window.base, spatial.values[root])
        if window.base is not ZERO or window.width is not axis.extent or window.limits:
            limits = (axis.extent, *window.limits)
            spatial.guards += [value, *(index.room_below(value, limit) for limit in limits)]

    lengths = [substitute(axis.extent, values) for axis in body.reduce]
    first = next((n for n, loop in enumerate(order) if stage.loops[loop].reduces), len(order))
    inside = extents_of(spatial.loops[n] for n in order[first:] if n in spatial.loops)
    longest = [_longest(stage, length, inside) for length in lengths]
    reduce = Derivation(stage, dict(zip(reduce_roots, longest, strict=True)))
    for axis, root, length, bound in zip(body.reduce, reduce_roots, lengths, longest, strict=True):
        values[axis.variable] = reduce.values[root]
        if length is not bound:
            reduce.guards.append(index.room_below(reduce.values[root], length))

    derived = spatial.loops | reduce.loops
    loops = tuple(derived[number] for number in order)
    check_unrolling(stage, [x.extent for x in outer + loops if x.kind is LoopKind.UNROLLED])
    return Nest(
        stage,
        region,
        outer,
        loops,
        spatial.extents | reduce.extents,
        values,
        tuple(spatial.guards),
        tuple(reduce.guards),
        split_limits,
    )


def _longest(stage: StageState, length: Node, inside: dict[Var, Node]) -> Node:
    if any(not load.variables.isdisjoint(inside) for load in loads_in((length,))):
        raise ScheduleError(
            f"stage {stage.name!r} reads its reduction's length from data, so the loops that "
            "choose the length must stay outside the reduction's, and cannot be vectorized"
        )
    longest = extreme(length, inside, upper=True)
    if longest is not length and longest.lo >= 1 << 31:
        raise ScheduleError(f"the length of the reduction in {stage.name!r} would have no bound")
    return longest


def _needed(guards: Iterable[Node], extents: dict[Var, Node]) -> tuple[Node, ...]:
    kept = list(dict.fromkeys(guard for guard in guards if guard.lo < 0))
    for guard in kept[::-1]:
        others = [index.nonnegative(other) for other in kept if other is not guard]
        # With fixed extents and no other facts, a proof seldom knows more than the cached range.
        fixed = all(isinstance(extents.get(variable), Const) for variable in guard.variables)
        if (others or not fixed) and proves_nonnegative(guard, extents, others):
            kept.remove(guard)
    return tuple(kept)


class Derivation:
    """What the stage's splits and fusions make of some of its root loops."""

    def __init__(self, stage: StageState, root_extents: dict[int, Node]) -> None:
        self.extents = extents = derived_extents(stage, root_extents)
        self.guards: list[Node] = []
        self.loops = {
            n: _nest_loop(stage.id, n, stage.loops[n], extents[n])
            for n in stage.leaves
            if n in extents
        }
        self.values = values = {number: loop.value for number, loop in self.loops.items()}
        for relation in reversed(stage.relations):
            if relation.whole not in extents:
                continue
            whole, sizes = relation.whole, tuple([extents[part] for part in relation.parts])
            if isinstance(relation, Split):
                indices = tuple([values[part] for part in relation.parts])
                values[whole], guards = _joined(indices, sizes, extents[whole])
                self.guards += guards
            else:
                values.update(zip(relation.parts, unravel_index(values[whole], sizes), strict=True))


@lru_cache(maxsize=4096)
def _nest_loop(stage: int, number: int, info: LoopInfo, extent: Node) -> NestLoop:
    variable = loop_variable(f"l{stage}_{number}", extent)
    return NestLoop(Site(stage, number), variable, extent, info.kind, info.reduces, info.thread)


@lru_cache(maxsize=4096)
def _joined(
    indices: tuple[Node, ...], sizes: tuple[Node, ...], extent: Node
) -> tuple[Node, tuple[Node, ...]]:
    """Each split needs its own guard: one on the root would let an index through twice."""
    value = ravel_index(indices, sizes)
    return value, () if index.product(sizes) is extent else (index.room_below(value, extent),)


def ravel_index(indices: Sequence[Node], sizes: Sequence[Node]) -> Node:
    """The row-major number of a point, as NumPy's `ravel_multi_index` gives it."""
    value: Node = ZERO
    for position, size in zip(indices, sizes, strict=True):
        value = index.add(index.multiply(value, size), position)
    return value


def unravel_index(value: Node, sizes: Sequence[Node]) -> list[Node]:
    """The inverse of `ravel_index`."""
    indices = []
    for size in reversed(sizes[1:]):
        indices.append(index.mod(value, size))
        value = index.floordiv(value, size)
    return [ZERO if sizes[0] is ONE else value, *reversed(indices)]
