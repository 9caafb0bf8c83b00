"""`tune`: from a workload to a checked, fast kernel whose schedule is stored."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from metasched.backends.space import design_space
from metasched.backends.table import backend_for
from metasched.errors import TuningError, TuningWarning
from metasched.figures import counted, preformatted, speed
from metasched.record import Conditions, Record
from metasched.rules.rule import Rule
from metasched.rules.space import DesignSpace, seeded
from metasched.runner.checker import warn_of_ordered_reducer
from metasched.runner.data import example_arrays
from metasched.runtime.kernel import Kernel
from metasched.schedule.analysis.work import flop_count
from metasched.search.budget import Budget
from metasched.search.compile import MOST_TRACES_TRIED, first_buildable
from metasched.search.hardware import hardware_for
from metasched.search.inherited import ranked_or_inherited
from metasched.search.progress import Progress, checked_callback
from metasched.search.search import Search
from metasched.search.untuned import untuned_schedule
from metasched.storage.open import DatabaseLocation, open_database
from metasched.target.target import Target
from metasched.workload import Workload


@dataclass(frozen=True, slots=True)
class TuneResult:
    """`best` is the kernel's record, or None if nothing was measured. `records` are this call's.

    `rejections` counts, by cause, the candidates in which a rule met a refusal.
    """

    kernel: Kernel
    best: Record | None
    records: list[Record] = field(repr=False)
    seconds: float
    rejections: Mapping[str, int] = field(repr=False)

    def _repr_html_(self) -> str:
        workload = self.kernel.workload
        latency, dims = (self.best.latency, self.best.dims) if self.best else (None, None)
        best = speed(latency, flop_count(workload, dims))
        effort = f"{counted(len(self.records), 'trial')} in {self.seconds:.1f} s"
        return preformatted(f"{workload.name}: best {best} after {effort}", self.kernel.schedule)


def tune(
    workload: Workload,
    target: str | Target = "cpu",
    *,
    trials: int | None = None,
    seconds: float | None = None,
    database: DatabaseLocation = None,
    seed: int | None = None,
    inputs: Sequence[Any] | None = None,
    rules: Iterable[Rule] | None = None,
    cluster: object = None,
    progress: Callable[[Progress], object] | None = None,
) -> TuneResult:
    """Search until the first budget is reached; with none, until the search stops improving.

    `trials` counts this call's new candidates, failures included, and `seconds` the whole call.
    It goes on from what the database holds, and stores each record at once, so that an
    interruption loses nothing. `inputs` are example arrays, in place of drawn ones. With a
    `cluster`, a Dask scheduler's address or a client, its nodes measure.
    """
    budget = Budget(trials, seconds)
    show = checked_callback(progress)
    with ExitStack() as stack:
        target, make_runner = stack.enter_context(hardware_for(target, cluster, budget.deadline))
        space, rng = design_space(workload, target, rules), seeded(seed)
        warn_of_ordered_reducer(workload, stacklevel=2)
        # The runner computes the reference while the database opens.
        runner = make_runner(workload, target, inputs=inputs, seed=rng.getrandbits(32))
        stack.enter_context(closing(runner))
        store = stack.enter_context(open_database(database, write=True, or_memory=True))
        _, dims = example_arrays(workload, inputs)
        conditions = Conditions.at(workload, dims)
        search = Search(space, runner, store, budget, rng, conditions)
        search.run(show)
        ranked = ranked_or_inherited(
            store, workload, space.target.key, MOST_TRACES_TRIED, conditions
        )
    best, kernel = _outcome(space, search, ranked, budget.seconds_left < runner.trial_seconds)
    return TuneResult(kernel, best, search.records, budget.elapsed, search.evolution.rejections)


def _outcome(
    space: DesignSpace, search: Search, ranked: list[Record], is_late: bool
) -> tuple[Record | None, Kernel]:
    """Where no time is left to compile, the kernel's first use does it."""
    workload, target = space.workload, space.target
    kernel_class = backend_for(target).kernel_class()
    proven = ranked and any(record.trace == ranked[0].trace for record in search.records)
    if proven and is_late:
        return ranked[0], kernel_class(workload, target, ranked[0].trace.replay, tuned=True)
    if found := first_buildable(ranked, target):
        return found
    if search.records:
        raise TuningError(_why_nothing_worked(workload, search.records))
    message = f"no trial of {workload.name!r} finished within the budget, so the kernel is untuned"
    if not search.had_reference:
        message += "; the time went into computing the reference outputs"
    warnings.warn(message, TuningWarning, stacklevel=3)
    return None, kernel_class(workload, target, partial(untuned_schedule, space), tuned=False)


def _why_nothing_worked(workload: Workload, records: list[Record]) -> str:
    failures = [record.error for record in records if record.error]
    examples = {failure.kind: failure.reason for failure in reversed(failures)}
    counts = Counter(failure.kind for failure in failures).most_common()
    causes = "".join(f"\n  {count} {kind}, the first: {examples[kind]}" for kind, count in counts)
    return f"none of {len(records)} candidates for {workload.name!r} worked. By cause:{causes}"
