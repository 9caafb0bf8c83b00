"""Asking early for what a processor's own prefetcher brings too late, or cannot foresee."""

import math

from metasched.ir.nodes import Load, Var, loads_in
from metasched.rules.rule import TargetRule
from metasched.rules.view import choose
from metasched.schedule.analysis.panels import panel_of, trips
from metasched.schedule.analysis.parts import code_part
from metasched.schedule.analysis.summary import group_of, nest_of
from metasched.schedule.analysis.typical import typical_extents
from metasched.schedule.analysis.work import axis_sizes, buffer_bytes
from metasched.schedule.body import Body, Role
from metasched.schedule.core import state_of
from metasched.schedule.forms.scan import Scan
from metasched.schedule.handles import Stage
from metasched.schedule.primitives.caching import FURTHEST_PREFETCH
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import WRITTEN_OUT, LoopKind, StageState, State

_LOOKUP_DISTANCES = {0: 0.3, 2: 0.7, 4: 1, 12: 0.5}
_OPERAND_DISTANCES = {0: 1, 8: 0.2, 32: 0.6}
_WEIGHT_DISTANCES = {0: 0.7, 8: 0.3, 32: 1}
_SCAN_DISTANCES = {0: 0.7, 128: 0.5, 512: 1}
_NEXT_PANEL_WEIGHT = 2
_LANES = (LoopKind.VECTOR, LoopKind.TENSORIZED)


class Prefetching(TargetRule):
    """For buffers that overflow a core's cache: looked-up or scanned rows, and a tile's vectors."""

    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        state = state_of(schedule)
        own = state.stages[stage.id]
        if own.prefetches or own.body.outputs[0].constant:
            return [schedule]
        for position, buffer in enumerate(own.body.reads):
            size = buffer_bytes(buffer, schedule.workload)
            load = next(each for each in own.body.loads if each.source is buffer)
            # It is no choice, since a timing with warm caches cannot show what it gains in a model.
            if size > self.target.l1_bytes and (ahead := _next_tile(schedule, own, load)):
                schedule.prefetch(stage, position, *ahead)
                continue
            if size <= self.target.l2_bytes:
                continue
            if (axis := _lookup_axis(own.body, load)) is not None:
                distances = _LOOKUP_DISTANCES
            elif (axis := _scanned_axis(own, load)) is not None:
                distances = _SCAN_DISTANCES
            elif (axis := _streaming_axis(state, own, load)) is not None:
                distances = _WEIGHT_DISTANCES if buffer.constant else _OPERAND_DISTANCES
                if terms := self._next_panel(state, own, load):
                    distances = dict(sorted((distances | {terms: _NEXT_PANEL_WEIGHT}).items()))
            else:
                continue
            if distance := choose(schedule, f"{stage.id}.prefetch{position}", distances):
                schedule.prefetch(stage, position, axis, distance)
        return [schedule]

    def _next_panel(self, state: State, stage: StageState, load: Load) -> int | None:
        """The distance to it, for packed weights. It must fit the cache beside the present one."""
        writer = state.writers.get(load.source)
        if not load.source.constant or writer is None or state.stages[writer].layout is None:
            return None
        nest = nest_of(state, stage)
        storage = group_of(state, state.root_of(state.stages[writer])).storage[writer]
        panel = panel_of(nest, load)
        step_size = panel.step_size(storage.offset(nest.accesses[load])) if panel else None
        if panel is None or step_size is None:
            return None
        size = trips(panel.steps) * step_size * load.dtype.itemsize
        fits = size <= self.target.l2_bytes // 2 and panel.terms <= FURTHEST_PREFETCH
        return panel.terms if fits else None


def _next_tile(schedule: Schedule, stage: StageState, load: Load) -> tuple[int, int] | None:
    """The axis and the distance to the next tile's weights, if they are codes that one tile reads.

    Decoding fills the processor's window, so few of their loads would otherwise be under way.
    """
    body, state = stage.body, state_of(schedule)
    if not load.source.constant or _streaming_axis(state, stage, load) is None:
        return None
    if code_part(body, load.source) is None:
        return None
    nest, sizes = nest_of(state, stage), axis_sizes(body, schedule.workload)
    extents = typical_extents(nest, schedule.workload)
    widths = [
        math.prod(
            extents[loop.site.loop]
            for loop in nest.loops
            if loop.kind in WRITTEN_OUT and loop.variable in nest.values[axis.variable].variables
        )
        for axis in body.spatial
    ]
    for axis, width in zip(body.spatial, widths, strict=True):
        if axis.variable not in load.variables and width < sizes[axis.variable]:
            return None
    wide = [n for n, x in enumerate(body.spatial) if x.variable in load.variables and widths[n] > 1]
    return (wide[-1], widths[wide[-1]]) if wide else None


def _last_axis(body: Body, variables: frozenset[Var]) -> int | None:
    used = [n for n, axis in enumerate(body.axes) if axis.variable in variables]
    return used[-1] if used else None


def _lookup_axis(body: Body, load: Load) -> int | None:
    """The axis along which data chooses the load's rows."""
    choosing = frozenset().union(*(each.variables for each in loads_in(load.args[:-1])))
    return _last_axis(body, choosing)


def _scanned_axis(stage: StageState, load: Load) -> int | None:
    """A scan's axis, if it runs along an input's rows. Its many shuffles hold the loads back."""
    form = stage.body.form
    if not isinstance(form, Scan) or form.reverse or load.source.role is not Role.INPUT:
        return None
    is_along_rows = not stage.site and form.axis in load.args[-1].variables
    return stage.body.point.index(form.axis) if is_along_rows else None


def _streaming_axis(state: State, stage: StageState, load: Load) -> int | None:
    """The reduction's innermost axis, if a register tile reads the load in vectors across it."""
    body, infos = stage.body, [stage.loops[number] for number in stage.leaves]
    lanes = [each for each in infos if each.kind in _LANES and not each.reduces]
    writer = state.writers.get(load.source)
    is_whole = writer is None or state.stages[writer].site is None
    in_place = load.source.role is Role.INPUT or (load.source.constant and is_whole)
    if not (in_place and body.reduce and lanes):
        return None
    nest = nest_of(state, stage)
    lane = [loop for loop in nest.loops if loop.kind in _LANES and not loop.reduces][-1]
    in_vectors = any(lane.variable in each.variables for each in nest.accesses[load])
    return len(body.axes) - 1 if in_vectors and body.reduce[-1].variable in load.variables else None
