"""Checking the state that a primitive made, at a cost that follows the change."""

from metasched.schedule.analysis.extents import check_unrolling
from metasched.schedule.analysis.summary import MAX_NESTING, group_of, loop_extents, root_order
from metasched.schedule.body import Role
from metasched.schedule.state import LoopKind, StageState, State


def check_change(old: State, new: State) -> None:
    """Raise a `ScheduleError` unless `new` keeps the meaning, given that `old` does."""
    touched: set[int] = set()
    for stage in new.changed_since(old):
        touched.update((stage.id, *new.producers(stage)))
        if (before := old.stages.get(stage.id)) and before.site:
            touched.add(before.site.stage)
    for root in sorted({new.root_of(new.stages[id]) for id in touched if id in new.stages}):
        group_of(new, root)
    if new.followers:
        root_order(new)


def check_loops(state: State, stage: StageState) -> None:
    """The same, where only one stage's loops have changed."""
    group_of(state, state.root_of(stage))


def check_unrolled(state: State, stage: StageState) -> None:
    """The same, where one of them has been unrolled."""
    if stage.site or not needs_no_check(state, stage):
        return check_loops(state, stage)
    extents = loop_extents(state, stage)
    unrolled = [n for n in stage.leaves if stage.loops[n].kind is LoopKind.UNROLLED]
    check_unrolling(stage, [extents[number] for number in unrolled])


def needs_no_check(state: State, stage: StageState) -> bool:
    """Whether every way to split, fuse and order the stage's loops is legal."""
    if stage.id in state.attached or stage.body.is_ragged or stage.slides or stage.instruction:
        return False
    if stage.body.form:
        return False
    if stage.site is None:
        return True
    depth = sum(len(state.stages[site.stage].leaves) for site in state.sites_around(stage))
    # The regions of producers that are computed nearby follow from this stage's loops.
    fed_nearby = any(state.stages[id].site for id in state.producers(stage))
    # So does the part of a recurrence's state that a step reads.
    fed_nearby |= any(buffer.role is Role.CARRIED for buffer in stage.body.reads)
    return not fed_nearby and depth + len(stage.leaves) <= MAX_NESTING
