"""Primitives that move a stage into another's loops."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from metasched.errors import ScheduleError
from metasched.schedule.analysis.nest import Region
from metasched.schedule.analysis.summary import demanded_region, enclosing_loops, nest_of
from metasched.schedule.analysis.validity import check_change
from metasched.schedule.state import Site, StageState, State


def compute_at(state: State, stage: StageState, site: Site | None) -> State:
    moved = stage._replace(site=site, follows=False, slides=False)
    consumers = [state.stages[id] for id in state.consumers(stage)]
    if site is None or not stage.is_output or not consumers:
        return state.changed(moved)
    # What consumers need may overlap between threads or leave gaps, so they get a private copy.
    outputs, id = stage.body.outputs, state.next_id
    private = tuple(b.temporary_copy(f"{b.name}_private", -id) for b in outputs)
    writer = StageState.of(id, state.unused_name(f"{stage.name}_output"), stage.body)
    moved = moved._replace(body=replace(stage.body, outputs=private))
    readers = [each._replace(body=each.body.reading(outputs, private)) for each in consumers]
    return state.changed(moved, writer, *readers).placed(id, stage.id)


def reverse_compute_at(state: State, stage: StageState, site: Site) -> State:
    return state.changed(stage._replace(site=site, follows=True, slides=False))


def slide(state: State, stage: StageState) -> State:
    if not stage.on_demand:
        raise ScheduleError("it must first be placed at a loop, with compute_at")
    return state.changed(stage._replace(slides=True))


def demand_sites(state: State, stage: StageState) -> Iterator[tuple[Site, Region]]:
    """The loops around all consumers, outermost first, and what the stage would compute at each."""
    consumers = [nest_of(state, state.stages[id]) for id in state.consumers(stage)]
    for loop in consumers[0].outer + consumers[0].loops if consumers else ():
        with suppress(ScheduleError):
            enclosing_loops(nest_of(state, state.stages[loop.site.stage]), loop.site)
            yield loop.site, demanded_region(stage, loop.site, consumers)


def legal_sites(state: State, stage: StageState, *, reverse: bool) -> list[Site]:
    """Where `compute_at`, or its reverse, would be accepted."""
    if reverse:
        nests = [nest_of(state, state.stages[id]) for id in state.producers(stage)]
        sites = {loop.site: None for nest in nests for loop in nest.outer + nest.loops}
    else:
        sites = {site: None for site, _ in demand_sites(state, stage)}
    legal = []
    for site in sites:
        with suppress(ScheduleError):
            check_change(state, (reverse_compute_at if reverse else compute_at)(state, stage, site))
            legal.append(site)
    return legal
