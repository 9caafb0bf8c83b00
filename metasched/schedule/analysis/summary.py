"""The nest summary: the one analysis that checks, features, printing and lowering all read."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.ir.nodes import ONE, ZERO, Node
from metasched.schedule.analysis.extents import derived_extents
from metasched.schedule.analysis.in_place import UpdatePlan, plan_updates, updates_in_place
from metasched.schedule.analysis.nest import (
    Nest,
    NestLoop,
    Region,
    Window,
    build_nest,
    whole_region,
)
from metasched.schedule.analysis.own_tile import OwnTile
from metasched.schedule.analysis.rankings import ranking_loops
from metasched.schedule.analysis.recurrences import (
    carry_of,
    reads_last_step_only,
    refuse_site_after_start,
    step_site,
)
from metasched.schedule.analysis.regions import needed_region
from metasched.schedule.analysis.scans import check_scan
from metasched.schedule.analysis.scatters import check_scatter
from metasched.schedule.analysis.sliding import sliding_axis, without_kept_points
from metasched.schedule.analysis.storage import Rotation, Storage, kept_in_threads
from metasched.schedule.analysis.tensorized import tensorized
from metasched.schedule.analysis.tiles import Tiled, finished_tile, follow, tile_region
from metasched.schedule.analysis.warp_products import warp_product
from metasched.schedule.analysis.work import PIECE_BYTES
from metasched.schedule.body import Buffer
from metasched.schedule.forms.ranking import Ranking
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.forms.scan import Scan
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.state import LoopKind, Site, StageState, State

MAX_NESTING = 128


@dataclass(eq=False)
class Group:
    """A root stage and all that is computed inside its loops.

    At a site, the `before` stages run in order, then the inner loops, then the `after` stages.
    """

    root: int
    nests: dict[int, Nest] = field(default_factory=dict)
    storage: dict[int, Storage] = field(default_factory=dict)
    before: dict[Site, list[int]] = field(default_factory=dict)
    after: dict[Site, list[int]] = field(default_factory=dict)
    carried: dict[Buffer, Storage] = field(default_factory=dict)


def summarize(state: State) -> list[Group]:
    """The groups, in the order in which they run."""
    order = root_order(state)
    if updates_in_place(state):
        state, order, _ = update_plan(state)
    return [group_of(state, root) for root in order]


def running_stages(state: State) -> list[StageState]:
    """As the groups have them, so reading a copy of each input that is overwritten too early."""
    if updates_in_place(state):
        state = update_plan(state).state
    return [state.stages[id] for id in state.order]


@lru_cache(maxsize=16)
def update_plan(state: State) -> UpdatePlan:
    return plan_updates(state, lambda root: group_of(state, root).nests)


def nest_of(state: State, stage: StageState) -> Nest:
    if stage.site is None:
        return build_nest(stage, whole_region(stage), ())
    return group_of(state, state.root_of(stage)).nests[stage.id]


def loop_extents(state: State, stage: StageState) -> Mapping[int, Node]:
    """The `extents` of the stage's nest, if possible without building it."""
    if stage.body.is_ragged or stage.follows:
        return nest_of(state, stage).extents
    region = whole_region(stage)
    if stage.site:
        consumers = [nest_of(state, state.stages[id]) for id in state.consumers(stage)]
        region = demanded_region(stage, stage.site, consumers)
    lengths = [window.width for window in region] + [axis.extent for axis in stage.body.reduce]
    return derived_extents(stage, dict(zip(stage.roots, lengths, strict=True)))


def root_order(state: State) -> list[int]:
    stages = [state.stages[id] for id in state.order]
    if not state.followers:
        return [stage.id for stage in stages if stage.site is None]
    roots = {stage.id: state.root_of(stage) for stage in stages}
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for stage in stages:
        root = roots[stage.id]
        sorter.add(root, *(roots[id] for id in state.producers(stage) if roots[id] != root))
    try:
        return list(sorter.static_order())
    except graphlib.CycleError as error:
        names = " and ".join(repr(state.stages[id].name) for id in error.args[1][1:])
        raise ScheduleError(f"the loops of {names} would each have to finish first") from None


@lru_cache(maxsize=256)
def group_of(state: State, root: int) -> Group:
    """Raises a `ScheduleError` if some stage cannot be computed where it is."""
    return _Analysis(state, root).group


def enclosing_loops(host: Nest, site: Site) -> tuple[NestLoop, ...]:
    kinds = [host.stage.loops[number].kind for number in host.stage.leaves]
    for kind in kinds[: host.stage.leaves.index(site.loop) + 1]:
        if kind in (LoopKind.VECTOR, LoopKind.TENSORIZED):
            raise ScheduleError(f"no stage can be computed at or inside a {kind} loop")
    if isinstance(form := host.stage.body.form, Ranking):
        own = ranking_loops(host, form)
        if site in (own.terms.site, own.ranks.site):
            raise ScheduleError("no stage can be computed among the terms or the ranks of a row")
    return (host.outer + host.loops)[: host.depth_of(site)]


def demanded_region(stage: StageState, site: Site, consumers: list[Nest]) -> Region:
    """What a stage would compute at a site, given all its consumers."""
    depth = 0
    for consumer in consumers:
        name, body = consumer.stage.name, consumer.stage.body
        if (found := consumer.depth_of(site)) is None:
            raise ScheduleError(f"{name!r} reads {stage.name!r} outside that loop")
        depth = found
        refuse_site_after_start(stage, site, consumer)
        passed = consumer.loops[: max(depth - len(consumer.outer), 0)]
        if any(loop.reduces for loop in passed) and any(
            not node.reads.isdisjoint(stage.body.outputs) for node in body.outside_reduction
        ):
            raise ScheduleError(f"{name!r} reads {stage.name!r} outside its reduction's loops")
    outputs, whole_block = stage.body.outputs, stage.is_cooperative
    region = needed_region(outputs, tuple(consumers), depth, whole_block, overhang=stage.slides)
    if not (form := stage.body.form):
        return region
    pairs = zip(stage.body.spatial, region, strict=True)
    return tuple(
        Window(ZERO, axis.extent) if axis.variable in form.whole_axes else window
        for axis, window in pairs
    )


class _Analysis:
    def __init__(self, state: State, root: int) -> None:
        self._state = state
        self.group = Group(root)
        self._tiled: dict[int, Tiled] = {}
        members = [root]
        for id in members:
            members += state.attached.get(id, ())
        if len(members) > 1:
            members.sort(key=state.order.index)
        self._members = {id: state.stages[id] for id in members}
        self._add(state.stages[root], whole_region(state.stages[root]), ())
        self._own_tile: OwnTile | None = None
        if isinstance(state.stages[root].body.form, Recurrent):
            self._own_tile = OwnTile(self.group.nests[root], step_site(state.stages[root]))
        for stage in self._members.values():
            if stage.site and stage.follows:
                self._add_follower(stage, stage.site)
        for stage in reversed(self._members.values()):
            if stage.site and not stage.follows:
                self._add_on_demand(stage, stage.site)
        for stage in self._members.values():
            self.group.storage[stage.id] = self._storage(stage)
            if isinstance(stage.body.form, Ranking):
                ranking_loops(self.group.nests[stage.id], stage.body.form)
            if scatter_of(stage.body):
                check_scatter(self.group.nests[stage.id], [*self.group.before, *self.group.after])
            if stage.instruction:
                tensorized(self.group.nests[stage.id])
                warp_product(self.group.nests[stage.id])
            if isinstance(form := stage.body.form, Recurrent):
                if stage.site or not self._own_tile:
                    raise ScheduleError(f"{stage.name!r} is a recurrence, and stays at the root")
                site, region = carry_of(state, stage, form, self.group.nests, self._own_tile)
                carried = Storage(site, region, stage.layout, ring=0)
                self.group.carried = dict.fromkeys(form.carried, carried)

    def _add(self, stage: StageState, region: Region, outer: tuple[NestLoop, ...]) -> None:
        if len(outer) + len(stage.leaves) > MAX_NESTING:
            raise ScheduleError(f"loops may nest at most {MAX_NESTING} deep")
        self.group.nests[stage.id] = build_nest(stage, region, outer)
        if isinstance(stage.body.form, Scan):
            check_scan(self.group.nests[stage.id])

    def _unfinished_producers(self, stage: StageState) -> list[StageState]:
        """The producers that are still being computed, tile by tile, when the stage runs."""
        inside = [self._members[id] for id in self._state.producers(stage) if id in self._members]
        return [producer for producer in inside if not producer.on_demand]

    def _add_on_demand(self, stage: StageState, site: Site) -> None:
        if early := self._unfinished_producers(stage):
            raise ScheduleError(f"{stage.name!r} would read {early[0].name!r} before it is done")
        consumers = self._state.consumers(stage)
        if not consumers:
            raise ScheduleError(f"no stage reads {stage.name!r}; reverse_compute_at may suit it")
        if outside := [id for id in consumers if id not in self.group.nests]:
            name = self._state.stages[outside[0]].name
            raise ScheduleError(f"{name!r} reads {stage.name!r} outside that loop")
        nests = self.group.nests
        readers = [nests[id] for id in consumers]
        region = demanded_region(stage, site, readers)
        outer = enclosing_loops(nests[site.stage], site)
        if self._own_tile:
            region = self._own_tile.confined(stage, region, outer, readers)
        self._add(stage, region, outer)
        if stage.slides:
            nests[stage.id] = without_kept_points(nests[stage.id], nests[site.stage])
        self.group.before.setdefault(site, []).insert(0, stage.id)

    def _add_follower(self, stage: StageState, site: Site) -> None:
        host = self.group.nests.get(site.stage)
        producers = self._unfinished_producers(stage)
        if host is None or not producers:
            name = self._members[site.stage].name
            raise ScheduleError(f"{stage.name!r} reads nothing that {name!r} computes in full")
        outer = enclosing_loops(host, site)
        tile = finished_tile(host, site.loop)
        sources = []
        for producer in producers:
            if producer.id == site.stage:
                sources.append((producer, _own_axes(producer)))
            elif (
                producer.site
                and producer.site.stage == site.stage
                and len(self.group.nests[producer.id].outer) >= len(outer)
            ):
                sources.append((producer, self._tiled[producer.id]))
            else:
                raise ScheduleError(
                    f"{stage.name!r} would read {producer.name!r} before it is done"
                )
        self._tiled[stage.id] = follow(stage, sources, tile)
        self._add(stage, tile_region(stage, self._tiled[stage.id], tile), outer)
        self.group.after.setdefault(site, []).append(stage.id)

    def _storage(self, stage: StageState) -> Storage:
        nests = self.group.nests
        if stage.on_demand:
            return self._storage_on_demand(nests[stage.id])
        consumers = self._state.consumers(stage)
        sites = [self._members[id].site for id in consumers if id in self._members]
        hosts = {site.stage for site in sites if site}
        if len(sites) < len(consumers) and self._keeps_one_step(stage):
            region = (Window(ZERO, ONE), *whole_region(stage)[1:])
            return Storage(None, region, stage.layout, stage.alignment, ring=0)
        if stage.is_output or len(sites) < len(consumers) or len(hosts) != 1:
            return Storage(None, whole_region(stage), stage.layout, stage.alignment)
        # Only followers read it, so one tile is all that has to exist at a time.
        site = min((nests[id].outer for id in consumers), key=len)[-1].site
        tiled = _own_axes(stage) if site.stage == stage.id else self._tiled[stage.id]
        tile = finished_tile(nests[site.stage], site.loop)
        return Storage(site, tile_region(stage, tiled, tile), stage.layout, stage.alignment)

    def _storage_on_demand(self, nest: Nest) -> Storage:
        stage, loop = nest.stage, nest.outer[-1]
        repeats = loop.kind is not LoopKind.THREAD and loop.extent.hi > 1
        return Storage(
            stage.site,
            nest.region,
            stage.layout,
            stage.alignment,
            Rotation(loop.variable, stage.copies) if stage.copies > 1 and repeats else None,
            sliding_axis(nest.region, loop) if stage.slides else None,
            PIECE_BYTES // stage.body.outputs[0].dtype.itemsize if stage.is_swizzled else None,
            kept_in_threads(nest, self.group.nests.values()),
        )

    def _keeps_one_step(self, stage: StageState) -> bool:
        """Whether each reader of a recurrence follows its steps, or needs only the last."""
        if stage.is_output or not isinstance(stage.body.form, Recurrent):
            return False
        nests, step = self.group.nests, step_site(stage)
        return all(
            nests[id].depth_of(step) is not None
            if id in nests
            else reads_last_step_only(self._state.stages[id], stage)
            for id in self._state.consumers(stage)
        )


def _own_axes(stage: StageState) -> Tiled:
    return {axis: axis for axis in range(len(stage.body.spatial))}
