"""One stage's loops, given the region that it computes: extents, axis values and guards."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.ir import index
from metasched.ir.nodes import ONE, ZERO, Const, Load, Node, Var, loads_in
from metasched.ir.printing import format_node
from metasched.ir.proofs import extreme, proves_nonnegative
from metasched.ir.simplify import substitute, substitute_all
from metasched.schedule.body import loop_variable
from metasched.schedule.state import Fuse, LoopKind, Site, Split, StageState

MAX_UNROLLED_NODES = 1 << 16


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
        sites = [loop.site for loop in self.outer + self.loops]
        return sites.index(site) + 1 if site in sites else None


def whole_region(stage: StageState) -> Region:
    return tuple(Window(ZERO, axis.extent) for axis in stage.body.spatial)


def running_order(stage: StageState) -> list[int]:
    """Virtual threads run interleaved, so they come last but for a vectorized loop."""
    infos = stage.loops
    return sorted(
        stage.leaves, key=lambda n: (infos[n].kind is LoopKind.VECTOR, infos[n].is_virtual_thread)
    )


@lru_cache(maxsize=4096)
def build_nest(stage: StageState, region: Region, outer: tuple[NestLoop, ...]) -> Nest:
    body, order = stage.body, running_order(stage)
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
    _check_unrolling(stage, outer, loops)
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
        fixed = all(isinstance(extents.get(variable), Const) for variable in guard.variables)
        if (others or not fixed) and proves_nonnegative(guard, extents, others):
            kept.remove(guard)
    return tuple(kept)


def _check_unrolling(
    stage: StageState, outer: tuple[NestLoop, ...], loops: tuple[NestLoop, ...]
) -> None:
    copies = 1
    for loop in outer + loops:
        if loop.kind is LoopKind.UNROLLED:
            if not isinstance(loop.extent, Const):
                raise ScheduleError(
                    f"an unrolled loop of stage {stage.name!r} would have no fixed extent; "
                    "split it, and unroll the inner part"
                )
            copies *= max(loop.extent.value, 1)
    if copies > 1 and copies * stage.body.size > MAX_UNROLLED_NODES:
        raise ScheduleError(
            f"unrolling would make {copies} copies of stage {stage.name!r}, "
            f"past the limit of {MAX_UNROLLED_NODES} operations"
        )


class Derivation:
    """What the stage's splits and fusions make of some of its root loops."""

    def __init__(self, stage: StageState, root_extents: dict[int, Node]) -> None:
        self.extents = dict(root_extents)
        self.guards: list[Node] = []
        threaded = _threaded_loops(stage)
        relations = []
        for relation in stage.relations:
            if isinstance(relation, Split) and relation.whole in self.extents:
                sizes = _part_extents(relation, self.extents[relation.whole], threaded)
                self.extents.update(zip(relation.parts, sizes, strict=True))
                relations.append(relation)
            elif isinstance(relation, Fuse) and relation.parts[0] in self.extents:
                sizes = [self.extents[part] for part in relation.parts]
                if stage.loops[relation.whole].reduces:  # Two negative lengths make no points.
                    sizes = [index.maximum(size, ZERO) for size in sizes]
                self.extents[relation.whole] = index.product(sizes)
                relations.append(relation)  # type: ignore[arg-type]
        self.loops = {n: self._loop(stage, n) for n in stage.leaves if n in self.extents}
        self.values = {number: loop.value for number, loop in self.loops.items()}
        for relation in reversed(relations):
            sizes = [self.extents[part] for part in relation.parts]
            if isinstance(relation, Split):
                self._join(relation, sizes)
            else:
                digits = split_digits(self.values[relation.whole], sizes)
                self.values.update(zip(relation.parts, digits, strict=True))

    def _loop(self, stage: StageState, number: int) -> NestLoop:
        info, extent = stage.loops[number], self.extents[number]
        variable = loop_variable(f"l{stage.id}_{number}", extent)
        site = Site(stage.id, number)
        return NestLoop(site, variable, extent, info.kind, info.reduces, info.thread)

    def _join(self, split: Split, sizes: list[Node]) -> None:
        value = join_digits([self.values[part] for part in split.parts], sizes)
        self.values[split.whole] = value
        # Each split needs its own guard: one on the root would let an index through twice.
        if index.product(sizes) is not self.extents[split.whole]:
            self.guards.append(index.room_below(value, self.extents[split.whole]))


def join_digits(digits: list[Node], sizes: list[Node]) -> Node:
    value: Node = ZERO
    for digit, size in zip(digits, sizes, strict=True):
        value = index.add(index.multiply(value, size), digit)
    return value


def split_digits(value: Node, sizes: list[Node]) -> list[Node]:
    digits = []
    for size in reversed(sizes[1:]):
        digits.append(index.mod(value, size))
        value = index.floordiv(value, size)
    return [ZERO if sizes[0] is ONE else value, *reversed(digits)]


def _threaded_loops(stage: StageState) -> set[int]:
    """The loops from which one that is bound to threads derives."""
    threaded = {number for number in stage.leaves if stage.loops[number].thread}
    for relation in reversed(stage.relations) if threaded else ():
        if isinstance(relation, Fuse) and relation.whole in threaded:
            threaded.update(relation.parts)
        elif isinstance(relation, Split) and threaded.intersection(relation.parts):
            threaded.add(relation.whole)
    return threaded


def _part_extents(split: Split, extent: Node, threaded: set[int]) -> list[Node]:
    """A factor above what is left of the extent is cut to it, unless threads need it whole."""
    fixed = math.prod(factor or 1 for factor in split.factors)
    if None not in split.factors and fixed < extent.hi:
        raise ScheduleError(
            f"the factors {list(split.factors)} do not cover the extent {format_node(extent)}; "
            "let one be None"
        )
    sizes: list[Node] = []
    left = extent
    for position in reversed(range(len(split.parts))):
        factor = split.factors[position]
        if factor is None:
            outer = math.prod(factor or 1 for factor in split.factors[:position])
            size = index.ceildiv(left, Const(outer))
            left = index.ceildiv(left, size) if isinstance(size, Const) else Const(outer)
        else:
            cut = max(min(factor, left.hi), 1 if position else 0)
            size = Const(factor if split.parts[position] in threaded else cut)
            left = index.ceildiv(left, size)
        sizes.append(size)
    return sizes[::-1]
