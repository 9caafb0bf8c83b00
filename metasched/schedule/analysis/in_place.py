"""Keeping every read of an input's old contents ahead of the writes that update it in place.

Groups that read the old contents run before the group that writes. Inside that group, a read is in
time if it is of the element about to be stored, or of the tile about to be computed. If some read
is not in time, a new first stage copies the input, and all read that copy. So an update in place
makes no schedule illegal.
"""

import graphlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.schedule.analysis.nest import Nest
from metasched.schedule.analysis.regions import needed_region
from metasched.schedule.analysis.tiles import finished_tile
from metasched.schedule.body import Body, Buffer, copy_body
from metasched.schedule.forms.scan import Scan
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.state import Fuse, LoopInfo, LoopKind, Split, StageState, State

_THREADS_OF_A_COPY = 256
_ELEMENTS_OF_A_TASK = 4096

NestsOf = Callable[[int], Mapping[int, Nest]]
"""From a root stage to the nests of its group."""
_Predecessors = dict[int, set[int]]


class UpdatePlan(NamedTuple):
    """`state` has a stage more for each input that is `copied`. Its roots run in this `order`."""

    state: State
    order: list[int]
    copied: list[Buffer]


def updates_in_place(state: State) -> bool:
    return any(buffer.updates for buffer in state.writers)


def plan_updates(state: State, nests_of: NestsOf) -> UpdatePlan:
    roots = {id: state.root_of(state.stages[id]) for id in state.order}
    before: _Predecessors = {root: set() for root in roots.values()}
    for id, root in roots.items():
        before[root] |= {roots[other] for other in state.producers(state.stages[id])} - {root}
    with_copies, copies, copied = state, [], []
    for output, writer in sorted(state.writers.items(), key=lambda pair: pair[0].slot):
        if not (old := output.updates):
            continue
        root, readers = roots[writer], state.readers.get(old, frozenset())
        nests, others = nests_of(root), {roots[id] for id in readers} - {root}
        inside = [nests[id] for id in readers if roots[id] == root]
        in_time = all(_reads_in_time(reader, nests[writer], old, nests) for reader in inside)
        if in_time and root not in _earlier_than(others, before):
            before[root] |= others
        else:
            copies.append(with_copies.next_id)
            copied.append(old)
            with_copies = _reading_a_copy(with_copies, old, nests)
    order = graphlib.TopologicalSorter({root: sorted(ids) for root, ids in before.items()})
    return UpdatePlan(with_copies, [*copies, *order.static_order()], copied)


def _earlier_than(roots: set[int], before: _Predecessors) -> set[int]:
    found, pending = set[int](), list(roots)
    while pending:
        fresh = before[pending.pop()] - found
        found |= fresh
        pending += fresh
    return found


def _reads_in_time(reader: Nest, writer: Nest, old: Buffer, nests: Mapping[int, Nest]) -> bool:
    if reader is writer:
        return _reads_as_it_stores(writer.stage.body, old)
    hosts = [loop.site.stage for loop in reader.outer]
    if writer.stage.id not in hosts or writer.stage.body.form:
        return False
    depth = len(hosts) - hosts[::-1].index(writer.stage.id)
    between = [nests[id].stage for id in (*hosts[depth:], reader.stage.id)]
    # A GPU's barriers order the accesses to shared memory only.
    if _is_bound(nests) or not all(stage.on_demand for stage in between):
        return False
    return _reads_its_tile(reader, writer, old, depth)


def _reads_as_it_stores(body: Body, old: Buffer) -> bool:
    """Whether each element is read only by a store that replaces it, or that starts its total."""
    earlier = (*body.inside_reduction, *(axis.extent for axis in body.reduce))
    is_plain = not body.form or scatter_of(body)
    is_read_late = is_plain and not any(old in node.reads for node in earlier)
    # A scan takes each point's term once, just before it stores that point.
    if not (is_read_late or isinstance(body.form, Scan)):
        return False
    return all(body.is_own_point(load) for load in body.loads if load.source is old)


def _reads_its_tile(reader: Nest, writer: Nest, old: Buffer, depth: int) -> bool:
    """Whether the reader keeps to what the writer stores in that same iteration, after it."""
    try:
        tile = finished_tile(writer, reader.outer[depth - 1].site.loop)
    except ScheduleError:
        return False
    read = needed_region((old,), (reader,), depth, False)
    return all(
        (window.base, window.width) == (read[axis].base, read[axis].width)
        and all(limit is old.extents[axis] for limit in window.limits)
        for axis, window in tile.items()
    )


def _is_bound(nests: Mapping[int, Nest]) -> bool:
    return any(loop.thread for nest in nests.values() for loop in nest.loops)


def _reading_a_copy(state: State, old: Buffer, writers_group: Mapping[int, Nest]) -> State:
    id, name = state.next_id, state.unused_name(f"{old.name}_old")
    kept = old.temporary_copy(name, -id)
    copy = _run_like(writers_group, StageState.of(id, name, copy_body(old, kept)))
    readers = [state.stages[reader] for reader in state.readers[old]]
    readers = [each._replace(body=each.body.reading([old], [kept])) for each in readers]
    return state.changed(copy, *readers).placed(id, state.order[0])


def _run_like(nests: Mapping[int, Nest], copy: StageState) -> StageState:
    """With its points in one run, cut into pieces for the kind of threads that the group uses."""
    if not copy.roots:
        return copy
    if _is_bound(nests):
        piece = _THREADS_OF_A_COPY
        outer = LoopInfo("blocks", False, LoopKind.THREAD, "blockIdx.x")
        inner = LoopInfo("threads", False, LoopKind.THREAD, "threadIdx.x")
    else:
        piece, kinds = _ELEMENTS_OF_A_TASK, {x.kind for nest in nests.values() for x in nest.loops}
        kind = LoopKind.PARALLEL if LoopKind.PARALLEL in kinds else LoopKind.SERIAL
        outer, inner = LoopInfo("tasks", False, kind), LoopInfo("lanes", False, LoopKind.VECTOR)
    points = len(copy.loops)
    parts = (points + 1, points + 2)
    return copy._replace(
        loops=(*copy.loops, LoopInfo("points", False), outer, inner),
        leaves=parts,
        relations=(Fuse(points, copy.roots), Split(points, parts, (None, piece))),
    )
