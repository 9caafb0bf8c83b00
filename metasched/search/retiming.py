"""Checking and timing a workload's stored winners again, as after an upgrade of the compiler."""

import math
from contextlib import closing
from typing import NamedTuple

from metasched.errors import TuningError
from metasched.record import ALONE, IN_MODEL, Conditions, Record
from metasched.search.budget import Budget
from metasched.search.search import Search
from metasched.search.slices import Slices
from metasched.workload import Workload, resized


class Retimed(NamedTuple):
    """The best record at one size, before the round and after it. None means that all failed."""

    before: Record
    after: Record | None


def retime(slices: Slices, workload: Workload) -> list[Retimed]:
    """One round for each size that has a winner, the typical one first. Raises `TuningError`."""
    store, key = slices.store, slices.hardware.target.key
    (winners,) = store.winners([workload], key, in_model=False)
    leaders: dict[Conditions, Record] = {}
    for record in (*winners.best, *winners.elsewhere):
        if record.target_key == key:
            # A workload may have been timed only inside a model.
            leaders.setdefault(record.conditions._replace(in_model=False), record)
    return [_hold_round(slices, workload, *each) for each in leaders.items()]


def _hold_round(
    slices: Slices, workload: Workload, conditions: Conditions, before: Record
) -> Retimed:
    store, (target, make_runner) = slices.store, slices.hardware
    space = slices.space_of(resized(workload, before.dims) if conditions.dims else workload)
    # A model's winner cannot be timed as it was, but its answer can be checked.
    guests = store.ranked(workload, target.key, 1, IN_MODEL) if conditions == ALONE else []
    with closing(make_runner(space.workload, target, seed=slices.rng.getrandbits(32))) as runner:
        runner.wait_ready(math.inf)
        search = Search(space, runner, store, Budget(0, None), slices.rng, conditions)
        if not search.retime([each.trace for each in guests]):
            raise TuningError(f"the schedules of {workload.name!r} could not be timed")
    after = store.ranked(workload, target.key, 1, conditions)
    return Retimed(before, next((x for x in after if x.conditions == conditions), None))
