"""What keeps a recurrence right: its steps run in order, and no tile needs another's state.

for tiles of the axes along which no step reads:     these may be shared among threads
  carried = initial
  for steps:
    the step's other stages, which read what is carried
    for the rest of the tile:
      results = ...; carried = results
"""

from collections.abc import Sequence
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.nodes import ONE, ZERO, Const
from metasched.schedule.analysis.nest import Nest, Region, Window
from metasched.schedule.analysis.own_tile import OwnTile
from metasched.schedule.analysis.regions import needed_region
from metasched.schedule.analysis.tiles import finished_tile
from metasched.schedule.body import Body, Buffer, Role
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.state import LoopKind, Site, Split, StageState, State


class Carry(NamedTuple):
    """The carried buffers live around the loop at `site`, and hold `region` as a ring of steps."""

    site: Site
    region: Region


def step_loops(stage: StageState) -> list[int]:
    """The loops that count the steps, slowest first."""
    loops = [stage.roots[0]]
    for relation in stage.relations:
        if isinstance(relation, Split) and relation.whole in loops:
            place = loops.index(relation.whole)
            loops[place : place + 1] = relation.parts
        elif not isinstance(relation, Split) and any(part in loops for part in relation.parts):
            raise ScheduleError(f"the steps of {stage.name!r} cannot be fused")
    return loops


def step_site(stage: StageState) -> Site:
    """Where one step runs."""
    return Site(stage.id, step_loops(stage)[-1])


def carrying_site(state: State, buffers: Sequence[Buffer]) -> Site | None:
    """Where a new stage that reads these buffers must start, if any of them is carried."""
    if carried := {buffer for buffer in buffers if buffer.role is Role.CARRIED}:
        for stage in state.stages.values():
            if isinstance(form := stage.body.form, Recurrent) and carried & set(form.carried):
                return step_site(stage)
    return None


def refuse_site_after_start(stage: StageState, site: Site, consumer: Nest) -> None:
    """The initial state is read before the first step."""
    form = consumer.stage.body.form
    if isinstance(form, Recurrent) and any(x.reads & {*stage.body.outputs} for x in form.initial):
        first_step = consumer.depth_of(Site(consumer.stage.id, step_loops(consumer.stage)[0]))
        if (consumer.depth_of(site) or 0) >= (first_step or 0):
            raise ScheduleError(f"{consumer.stage.name!r} reads {stage.name!r} before its steps")


def carry_of(
    state: State, stage: StageState, form: Recurrent, nests: dict[int, Nest], own: OwnTile
) -> Carry:
    """Raises a `ScheduleError` unless each step finds the state that the one before it left."""
    nest = nests[stage.id]
    loops = _checked_step_loops(nest)
    first, last = (Site(stage.id, number) for number in (loops[0], loops[-1]))
    readers = _readers(state, stage, form, nests, last)
    if any(extent is ZERO for extent in nest.extents.values()):
        return Carry(first, tuple(Window(ZERO, ZERO) for _ in nest.region))
    depth = nest.depth_of(last) or 0
    if readers:
        needed = needed_region(form.carried, tuple(readers), depth, False)
        confined = {x for x in range(len(needed)) if own.axis_read(form.carried, x, readers) == x}
        _require_own_tile(nest, finished_tile(nest, last.loop), needed, confined)
    # A reader that runs among the step's stores needs the old state beside the new.
    is_overtaken = any(
        reads_other_points(stage.body) if each is nest else len(each.outer) > depth
        for each in readers
    )
    tile = finished_tile(nest, first.loop)
    windows = [tile.get(axis, window) for axis, window in enumerate(nest.region)]
    return Carry(first, (Window(ZERO, Const(2) if is_overtaken else ONE), *windows[1:]))


def reads_last_step_only(reader: StageState, stage: StageState) -> bool:
    last = index.shift(stage.body.spatial[0].extent, -1)
    return all(x.args[0] is last for x in reader.body.loads if x.source in stage.body.outputs)


def reads_other_points(body: Body) -> bool:
    """Whether a recurrence's own formula reads the state at another point than it writes."""
    return any(x.args != body.point for x in body.loads if x.source.role is Role.CARRIED)


def _checked_step_loops(nest: Nest) -> list[int]:
    stage, loops = nest.stage, step_loops(nest.stage)
    running = [each for each in nest.loops if each.site.loop in loops]
    is_plain = all(x.kind in (LoopKind.SERIAL, LoopKind.UNROLLED) and not x.thread for x in running)
    if not is_plain or [each.site.loop for each in running] != loops:
        raise ScheduleError(f"the steps of {stage.name!r} must run one after another, in order")
    return loops


def _readers(
    state: State, stage: StageState, form: Recurrent, nests: dict[int, Nest], step: Site
) -> list[Nest]:
    ids = sorted({id for buffer in form.carried for id in state.readers.get(buffer, ())})
    for id in ids:
        if id not in nests or nests[id].depth_of(step) is None:
            raise ScheduleError(
                f"{state.stages[id].name!r} reads the state of {stage.name!r}, so it must be "
                "computed inside each step"
            )
    return [nests[id] for id in ids]


def _require_own_tile(
    nest: Nest, tile: dict[int, Window], needed: Region, confined: set[int]
) -> None:
    """Along a `confined` axis, guards keep the reads from going beyond the tile's end."""
    body = nest.stage.body
    for axis, own in tile.items():
        extent, read = body.spatial[axis].extent, needed[axis]
        is_whole = own.base is ZERO and index.subtract(own.width, extent).lo >= 0
        is_narrow = axis in confined or index.subtract(own.width, read.width).lo >= 0
        is_inside = read.base is own.base and is_narrow
        # The one point of a step's window lies below its limits, or the step does not run.
        is_cut = axis > 0 and any(limit is not extent for limit in own.limits)
        if is_cut or not (is_whole or is_inside):
            raise ScheduleError(
                f"a step of {nest.stage.name!r} may read its state along axis "
                f"{body.spatial[axis].name!r} beyond one tile, so that axis's loops must stay "
                "inside the steps"
            )
