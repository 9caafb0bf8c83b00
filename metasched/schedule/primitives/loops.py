"""Primitives that change one stage's loops."""

import math

from metasched.errors import ScheduleError, unknown_choice
from metasched.ir.nodes import MAX_EXTENT
from metasched.schedule.analysis.summary import MAX_NESTING
from metasched.schedule.forms.scatter import has_independent_updates, scatter_of
from metasched.schedule.primitives import ordering
from metasched.schedule.state import Fuse, LoopInfo, LoopKind, Site, Split, StageState, State

THREAD_AXES = tuple(
    f"{level}.{axis}" for level in ("blockIdx", "threadIdx", "vthread") for axis in "xyz"
)


def split(state: State, stage: StageState, loop: int, factors: tuple[int | None, ...]) -> State:
    if not factors or factors.count(None) > 1 or any(f is not None and f < 1 for f in factors):
        raise ScheduleError(f"factors must be positive, with at most one None, not {list(factors)}")
    if math.prod(factor or 1 for factor in factors) > MAX_EXTENT:
        raise ScheduleError(f"the product of the factors may be at most {MAX_EXTENT}")
    if len(stage.leaves) + len(factors) - 1 > MAX_NESTING:
        raise ScheduleError(f"loops may nest at most {MAX_NESTING} deep")
    info = _unmarked(stage, loop)
    parts = tuple(range(len(stage.loops), len(stage.loops) + len(factors)))
    infos = [LoopInfo(f"{info.name}_{n}", info.reduces) for n in range(len(factors))]
    return _replaced(state, stage, (loop,), infos, Split(loop, parts, factors))


def fuse(state: State, stage: StageState, loops: tuple[int, ...]) -> State:
    first = stage.leaves.index(loops[0])
    if stage.leaves[first : first + len(loops)] != loops:
        raise ScheduleError("the loops must be neighbours, outermost first; reorder them")
    infos = [_unmarked(stage, loop) for loop in loops]
    if len({info.reduces for info in infos}) > 1:
        raise ScheduleError("a spatial loop cannot be fused with a reduction's")
    for inner in _attached_at(state, stage, loops[:-1]):
        raise ScheduleError(f"stage {inner.name!r} is computed between the loops")
    name = "_".join(info.name for info in infos)[:80] + "_fused"
    fused = LoopInfo(name, infos[0].reduces)
    return _replaced(state, stage, loops, [fused], Fuse(len(stage.loops), loops))


def reorder(state: State, stage: StageState, loops: tuple[int, ...]) -> State:
    if len(set(loops)) < len(loops):
        raise ScheduleError("a loop is listed twice")
    wanted = iter(loops)
    leaves = tuple(next(wanted) if loop in loops else loop for loop in stage.leaves)
    ordering.check_reorder(stage, leaves)
    return state.with_loops_of(stage._replace(leaves=leaves))


def mark(
    state: State, stage: StageState, loop: int, kind: LoopKind, thread: str | None = None
) -> State:
    info = stage.loops[loop]
    if kind is LoopKind.THREAD and thread not in THREAD_AXES:
        raise ScheduleError(unknown_choice("thread axis", str(thread), THREAD_AXES))
    if thread and thread.startswith("vthread"):
        kind = LoopKind.UNROLLED
    if (info.kind, info.thread) != (kind, thread):
        _unmarked(stage, loop)
    others = [stage.loops[other] for other in stage.leaves if other != loop]
    if kind is LoopKind.PARALLEL and info.reduces:
        raise ScheduleError("threads would race on the reduction's total; rfactor the loop first")
    if kind is LoopKind.VECTOR and any(other.kind is kind for other in others):
        raise ScheduleError("the stage has a vectorized loop already; fuse the two first")
    is_shared_out = kind is LoopKind.THREAD and info.reduces
    if is_shared_out and scatter_of(stage.body) and not has_independent_updates(stage.body):
        raise ScheduleError("two updates may race on one element; use atomic, or rfactor the loop")
    if thread and thread.startswith("blockIdx") and info.reduces and not scatter_of(stage.body):
        raise ScheduleError("blocks would race on the reduction's total; rfactor the loop first")
    if thread and any(other.thread == thread for other in others):
        raise ScheduleError(f"another loop of the stage is bound to {thread}")
    ordering.check_mark(stage, loop, kind, thread)
    loops = (*stage.loops[:loop], info._replace(kind=kind, thread=thread), *stage.loops[loop + 1 :])
    return state.with_loops_of(stage._replace(loops=loops))


def _unmarked(stage: StageState, loop: int) -> LoopInfo:
    info = stage.loops[loop]
    if info.kind is not LoopKind.SERIAL:
        raise ScheduleError(f"loop {info.name!r} is {info.kind} already")
    return info


def _attached_at(state: State, stage: StageState, loops: tuple[int, ...]) -> list[StageState]:
    attached = [state.stages[id] for id in state.attached.get(stage.id, ())]
    return [inner for inner in attached if inner.site and inner.site.loop in loops]


def _replaced(
    state: State, stage: StageState, old: tuple[int, ...], new: list[LoopInfo], how: Split | Fuse
) -> State:
    """Stages that were computed inside the old loops move to the innermost new one."""
    first = stage.leaves.index(old[0])
    numbers = range(len(stage.loops), len(stage.loops) + len(new))
    changed = stage._replace(
        loops=(*stage.loops, *new),
        leaves=(*stage.leaves[:first], *numbers, *stage.leaves[first + len(old) :]),
        relations=(*stage.relations, how),
    )
    if stage.id not in state.attached:
        return state.with_loops_of(changed)
    site = Site(stage.id, numbers[-1])
    return state.changed(changed, *(g._replace(site=site) for g in _attached_at(state, stage, old)))
