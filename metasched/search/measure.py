"""`measure`: a schedule that was written by hand is checked, timed and stored like a trial."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

from metasched.backends.space import design_space
from metasched.errors import ArgumentError
from metasched.record import Conditions, Record
from metasched.rules.space import seeded
from metasched.runner.data import example_arrays
from metasched.schedule.schedule import Schedule, Trace
from metasched.search.budget import Budget
from metasched.search.candidate import as_candidate
from metasched.search.hardware import hardware_for
from metasched.search.search import Search
from metasched.storage.open import DatabaseLocation, open_database
from metasched.target.target import Target


def measure(
    schedule: Schedule | Trace,
    target: str | Target = "cpu",
    *,
    database: DatabaseLocation = None,
    seed: int | None = None,
    inputs: Sequence[Any] | None = None,
    cluster: object = None,
) -> Record:
    """Check and time one schedule as `tune` does a candidate, and store its record.

    It is then timed in turns with the stored best, so that `compile` finds whichever is faster. If
    it crashes, hangs or is wrong, the record has an `error` in place of a latency. The other
    arguments are those of `tune`.
    """
    if not isinstance(schedule, Schedule | Trace):
        raise ArgumentError(f"measure takes a Schedule or a Trace, not {type(schedule).__name__}")
    trace = schedule if isinstance(schedule, Trace) else schedule.trace
    workload = trace.workload
    with ExitStack() as stack:
        target, make_runner = stack.enter_context(hardware_for(target, cluster, math.inf))
        space, rng = design_space(workload, target), seeded(seed)
        candidate = as_candidate(space.replay(trace), target)
        runner = make_runner(workload, target, inputs=inputs, seed=rng.getrandbits(32))
        stack.enter_context(closing(runner))
        store = stack.enter_context(open_database(database, write=True, or_memory=True))
        _, dims = example_arrays(workload, inputs)
        budget, conditions = Budget(trials=1, seconds=None), Conditions.at(workload, dims)
        return Search(space, runner, store, budget, rng, conditions).measure(candidate)
