"""What a rule asks before it moves a stage that reads an input which is updated in place."""

from metasched.errors import ScheduleError
from metasched.schedule.analysis.summary import update_plan
from metasched.schedule.state import StageState, State


def reads_updated_input(stage: StageState) -> bool:
    return any(buffer.updated_slot is not None for buffer in stage.body.reads)


def needs_a_copy(before: State, after: State) -> bool:
    """Whether the change makes a read come too late, so that the whole input must be copied."""
    try:
        return not set(update_plan(after).copied) <= set(update_plan(before).copied)
    except ScheduleError:  # The primitive will refuse it, and say why.
        return False
