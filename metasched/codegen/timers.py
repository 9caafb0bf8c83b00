"""Clock readings around each root stage, in the copy of a kernel that a profile runs."""

from metasched.codegen.statements import NOTHING, Statement, Timestamp, block

BOUNDS_CHECKS = -1
"""It stands in for a stage's id, since the checks belong to no stage."""


def timer_slots(stage: int) -> tuple[int, int]:
    """Where the stage's start and its end are noted."""
    start = 2 * (stage - BOUNDS_CHECKS)
    return start, start + 1


def with_timer(statement: Statement, stage: int) -> Statement:
    if statement is NOTHING:
        return statement
    start, end = timer_slots(stage)
    return block([Timestamp(start), statement, Timestamp(end)])
