"""Where in its consumer's kernel a cross-thread reduction can go, and that kernel's threads."""

import math

from metasched.rules.gpu import teamwork
from metasched.rules.gpu.traits import has_data_reuse, points_of, vector_width
from metasched.rules.view import View
from metasched.schedule.analysis.summary import Group, group_of, nest_of
from metasched.schedule.analysis.typical import typical_extents, typical_value
from metasched.schedule.analysis.work import step_count
from metasched.schedule.core import loop_at, state_of
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.gpu.launch import launch_of
from metasched.schedule.handles import Loop, Stage
from metasched.schedule.primitives.placement import demand_sites
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import LoopKind, Site, StageState

# Results that wait in shared memory for the consumer.
_MOST_RESULTS_IN_A_BLOCK = 1024
# Each change to a kernel analyses all of its stages again.
_MOST_STAGES_IN_A_KERNEL = 12
_MOST_STEPS_IN_A_BLOCK = 1 << 17


def shared_site(view: View) -> Loop | None:
    """The deepest leading spatial loop, around all consumers, at which nothing is repeated."""
    schedule, workload = view.schedule, view.schedule.workload
    state = state_of(schedule)
    own = state.stages[view.stage.id]
    # Partial totals were factored out in order to have blocks of their own.
    partial = view.stage.id >= len(workload.definitions)
    if not state.consumers(own) or own.is_output or partial or own.leaves != own.roots:
        return None
    kernel = _kernel_of(schedule, _first_consumer(view))
    if kernel.carried:  # What reads no state is best done for all steps at once.
        return None
    members = [nest.stage for nest in kernel.nests.values()]
    if len(members) >= _MOST_STAGES_IN_A_KERNEL or any(
        each.follows or scatter_of(each.body) or has_data_reuse(each.body, workload)
        for each in members
    ):
        return None
    site, root = _deepest_site(view, own, kernel.root), members[0]
    if site is None:
        return None
    loop = loop_at(schedule, site)
    if threads_around(schedule, loop)[0] is None and not _ends_in_a_plain_loop(root):
        return None
    few = points_of(view) < view.target.gpu.multiprocessors
    confines = few and step_count(root.body, workload) > _MOST_STEPS_IN_A_BLOCK * points_of(view)
    return None if confines and not view.choose("join", {False: 1, True: 0.2}) else loop


def threads_around(schedule: Schedule, site: Loop) -> tuple[int | None, int | None]:
    """The kernel's threads along x and along y, where a loop is bound to them."""
    kernel = _kernel_of(schedule, site.stage)
    bound = {loop.thread for nest in kernel.nests.values() for loop in nest.loops}
    x, y, _ = launch_of(kernel).block
    return x if "threadIdx.x" in bound else None, y if "threadIdx.y" in bound else None


def bind(view: View, site: Loop, team: int, rows: int | None) -> tuple[Loop, int | None]:
    """Split and bind the innermost loop. Gives the reduction's site, and the rows of a block."""
    schedule, first = view.schedule, _first_consumer(view)
    loops = schedule.get_loops(site.stage)
    if site == loops[-1]:
        site, threads = view.split(site, team)
        schedule.bind(threads, "threadIdx.x")
        return site, rows
    _deal_out_innermost(view, loops[loops.index(site) + 1 :], team)
    nested = state_of(schedule).stages[first.id]
    if nested.site == site.site and nested.scope != "local" and _ends_in_a_plain_loop(nested):
        _deal_out_innermost(view, schedule.get_loops(first), team)
    info = state_of(schedule).stages[site.stage.id].loops[site.number]
    if rows is None and info.kind is LoopKind.SERIAL:
        rows = teamwork.rows_per_block(view, schedule.typical_extent(site), team)
        if rows > 1:
            site, inner = view.split(site, rows)
            schedule.bind(inner, "threadIdx.y")
    return site, rows


def _first_consumer(view: View) -> Stage:
    order = state_of(view.schedule).order
    return min(view.schedule.get_consumers(view.stage), key=lambda stage: order.index(stage.id))


def _kernel_of(schedule: Schedule, stage: Stage) -> Group:
    state = state_of(schedule)
    return group_of(state, state.root_of(state.stages[stage.id]))


def _ends_in_a_plain_loop(stage: StageState) -> bool:
    """One whose iterations can be dealt out to threads in turn."""
    is_serial = bool(stage.leaves) and stage.loops[stage.leaves[-1]].kind is LoopKind.SERIAL
    return is_serial and not (stage.body.is_ordered or stage.body.form)


def _deepest_site(view: View, own: StageState, root: int) -> Site | None:
    state, workload = state_of(view.schedule), view.schedule.workload
    host = state.stages[root]
    extents = typical_extents(nest_of(state, host), workload)
    deepest, trips = None, 1
    for site, region in demand_sites(state, own):
        if site.stage != root:
            break
        info, trips = host.loops[site.loop], trips * extents[site.loop]
        results = math.prod(typical_value(window.width, workload) for window in region)
        # A last block that is only partly filled repeats nothing.
        repeats = trips * results >= 2 * points_of(view) and info.thread != "threadIdx.y"
        if info.reduces or repeats or info.thread == "threadIdx.x":
            break
        fits = math.prod(window.width.hi for window in region) <= _MOST_RESULTS_IN_A_BLOCK
        if fits and info.kind in (LoopKind.SERIAL, LoopKind.THREAD):
            deepest = site
    return deepest


def _deal_out_innermost(view: View, loops: list[Loop], team: int) -> None:
    """Plain loops of one kind count as one."""
    schedule, stage = view.schedule, loops[-1].stage
    state = state_of(schedule)
    infos = [state.stages[stage.id].loops[loop.number] for loop in loops]
    hosts = {state.stages[id].site for id in state.attached.get(stage.id, ())}
    alike = all(x.kind is LoopKind.SERIAL and x.reduces == loops[-1].reduces for x in infos)
    free = hosts.isdisjoint(loop.site for loop in loops)
    innermost = schedule.fuse(*loops) if alike and free else loops[-1]
    ample = schedule.typical_extent(innermost) >= team * view.lanes
    consumer = View(schedule, stage, view.target)
    width = vector_width(consumer, "vector", innermost, likely=ample) if free else 1
    teamwork.deal_out(view, innermost, team, width)
