"""The stages whose results the bounds checks need, in plain loops."""

from collections.abc import Collection

from metasched.ir.nodes import ONE
from metasched.ir.tensor import Definition, Tensor
from metasched.schedule.analysis.nest import Window, build_nest, whole_region
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group, group_of
from metasched.schedule.core import state_of
from metasched.schedule.forms.ranking import Ranking
from metasched.schedule.initial import buffers_of, initial_body
from metasched.schedule.merge_tree import merge_tree
from metasched.schedule.primitives.scanning import diagonal_of, scan
from metasched.schedule.primitives.scattering import as_scatter, scatter
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import StageState, State, initial_state
from metasched.workload import Workload

_TERMS_PER_THREAD, _MERGED_RUNS = 16, 16


def groups_behind(
    workload: Workload, read: Collection[Tensor], *, on_gpu: bool
) -> dict[int, list[Group]]:
    """What computes these tensors and their sources, under the stage whose checks come before."""
    state = _with_scans(_with_merge_trees(workload) if on_gpu else initial_state(workload))
    state, buffers = state if on_gpu else _with_scatters(state), buffers_of(workload)
    definitions = dict(enumerate(workload.definitions))
    ids = {definition: id for id, definition in definitions.items()}
    writers = dict(state.writers)
    for loop, inside in workload.steps.items():
        writers |= {buffers[x]: ids[loop] for stage in inside for x in stage.outputs}
    needed = {writers.get(buffers[tensor]) for tensor in read}
    groups: dict[int, list[Group]] = {}
    checked = 0
    for id in reversed(state.order):
        # A stage that is none of the workload's is a part of the next.
        checked = id if id in definitions else checked
        if id in needed:
            is_loop = definitions.get(id) in workload.steps
            group = _whole_steps(workload, definitions[id]) if is_loop else group_of(state, id)
            groups.setdefault(checked, []).insert(0, group)
            needed.update(writers.get(x) for n in group.nests.values() for x in n.stage.body.reads)
    return dict(reversed(groups.items()))


def _with_scans(state: State) -> State:
    """A sum over a triangle that gives indices must not cost more here than in a schedule."""
    while found := [x for x in state.stages.values() if not x.site and diagonal_of(x.body)]:
        for stage in found:
            state = scan(state, stage)
    return state


def _with_merge_trees(workload: Workload) -> State:
    """A GPU's thread can rank only a short row. Every way to rank gives the same indices."""
    schedule = Schedule(workload)
    for stage in schedule.get_stages():
        own = state_of(schedule).stages[stage.id]
        is_free = isinstance(own.body.form, Ranking) and not own.site
        if is_free and own.body.reduce[0].extent.hi > _TERMS_PER_THREAD:
            merge_tree(schedule, stage, _TERMS_PER_THREAD, _MERGED_RUNS)
    return state_of(schedule)


def _with_scatters(state: State) -> State:
    """A histogram that is written with `where=(X[k] == b)` then takes each term once."""
    for stage in list(state.stages.values()):
        if not stage.site and as_scatter(stage.body):
            state = scatter(state, stage)
    return state


def _whole_steps(workload: Workload, loop: Definition) -> Group:
    """The stages of each step compute all their points, since the checks cover them all."""
    ids = {definition: id for id, definition in enumerate(workload.definitions)}
    plain = group_of(initial_state(workload), ids[loop])
    host = plain.nests[plain.root]
    steps = host.loops[0]
    group = Group(plain.root, {plain.root: host}, carried=plain.carried)
    group.storage[plain.root] = Storage(None, host.region, None)
    group.before[steps.site] = [ids[definition] for definition in workload.steps[loop]]
    for definition in workload.steps[loop]:
        body = initial_body(workload, definition)
        stage = StageState.of(ids[definition], workload.names[definition], body)
        region = (Window(steps.value, ONE), *whole_region(stage)[1:])
        group.nests[stage.id] = build_nest(stage._replace(site=steps.site), region, (steps,))
        group.storage[stage.id] = Storage(steps.site, region, None)
    return group
