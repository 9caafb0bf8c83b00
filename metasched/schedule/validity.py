"""Checking the state that a primitive made, at a cost that follows the change."""

from metasched.schedule.state import StageState, State
from metasched.schedule.summary import group_of, root_order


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


def needs_no_check(state: State, stage: StageState) -> bool:
    """Whether every way to split, fuse and order the stage's loops is legal."""
    return not (stage.site or stage.id in state.guests or stage.body.is_ragged)
