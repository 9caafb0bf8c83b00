"""`tune`: from a workload to a checked, fast kernel whose schedule is stored."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from metasched.backends.space import design_space
from metasched.backends.table import backend_for
from metasched.errors import TuningError, TuningWarning
from metasched.figures import counted, gained, preformatted, speed
from metasched.planning.amounts import share_of_other_sizes
from metasched.record import ALONE, Conditions, Record
from metasched.rules.rule import Rule
from metasched.rules.space import DesignSpace, seeded
from metasched.runner.checker import warn_of_ordered_reducer
from metasched.runner.data import example_arrays
from metasched.runner.spares import keeping_processes
from metasched.runtime.kernel import Kernel
from metasched.schedule.analysis.work import flop_count
from metasched.search.budget import Budget
from metasched.search.chosen import chosen_variants
from metasched.search.hardware import hardware_for
from metasched.search.progress import Progress, checked_callback
from metasched.search.search import Search
from metasched.search.slices import Slices
from metasched.search.stored import Stored, look_up_under
from metasched.search.untuned import untuned_schedule
from metasched.storage.open import DatabaseLocation, open_database
from metasched.target.target import Target
from metasched.workload import Workload


@dataclass(frozen=True, slots=True)
class TuneResult:
    """`best` is the kernel's record, or None if nothing was measured. `records` are this call's.

    `rejections` counts, by cause, the candidates in which a rule met a refusal. `gain` is how many
    times as fast as the untuned choice the best was in the final round, or None without one.
    """

    kernel: Kernel
    best: Record | None
    records: list[Record] = field(repr=False)
    seconds: float
    rejections: Mapping[str, int] = field(repr=False)
    gain: float | None = None

    def _repr_html_(self) -> str:
        workload = self.kernel.workload
        latency, dims = (self.best.latency, self.best.dims) if self.best else (None, None)
        best = speed(latency, flop_count(workload, dims))
        effort = f"{counted(len(self.records), 'trial')} in {self.seconds:.1f} s"
        heading = f"{workload.name}: best {best} after {effort}{gained(self.gain)}"
        return preformatted(heading, self.kernel.schedule)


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

    A workload with dims spends a part of an ample budget on its schedules for other sizes.
    """
    budget = Budget(trials, seconds)
    show = checked_callback(progress)
    with ExitStack() as stack:
        hardware = stack.enter_context(hardware_for(target, cluster, budget.deadline))
        target, make_runner = hardware
        space, rng = design_space(workload, target, rules), seeded(seed)
        warn_of_ordered_reducer(workload, stacklevel=2)
        spared = share_of_other_sizes(budget.amount, 1) if workload.dims and inputs is None else 0
        if spared:
            stack.enter_context(keeping_processes())
        # The runner computes the reference while the database opens.
        runner = make_runner(workload, target, inputs=inputs, seed=rng.getrandbits(32))
        with closing(runner):
            store = stack.enter_context(open_database(database, write=True, or_memory=True))
            _, dims = example_arrays(workload, inputs)
            conditions = Conditions.at(workload, dims)
            first_part = (spared and budget.part(1 - spared)) or budget
            search = Search(space, runner, store, first_part, rng, conditions)
            search.run(tally := _Tally(show, budget))
        records, gain = search.records, search.gain
        if spared:
            slices = Slices(hardware, store, rng, space.rules, {workload: search.untuned})
            records, gain = _go_on(slices, search, space, budget, tally)
        stored = look_up_under(store, workload, target.key, conditions)
    is_late = budget.seconds_left < runner.trial_seconds
    best, kernel = _outcome(space, search, stored, is_late)
    return TuneResult(kernel, best, records, budget.elapsed, search.evolution.rejections, gain)


class _Tally:
    """Joins the reports of several searches. `best` stays that of the main sizes."""

    def __init__(self, show: Callable[[Progress], object], budget: Budget) -> None:
        self._show, self._budget = show, budget
        self._trials = self._failures = 0
        self._last: Progress | None = None

    def __call__(self, progress: Progress, *, is_main: bool = True) -> None:
        last = self._last or progress
        if not progress.trials:
            self._trials, self._failures = last.trials, last.failures
        self._last = replace(
            progress if is_main else last,
            trials=self._trials + progress.trials,
            failures=self._failures + progress.failures,
            elapsed=self._budget.elapsed,
        )
        self._show(self._last)


def _go_on(
    slices: Slices, first: Search, space: DesignSpace, budget: Budget, tally: _Tally
) -> tuple[list[Record], float | None]:
    """The other sizes get the rest of the budget. Without any, the main ones keep it.

    Gives all records, and the gain at the main sizes.
    """
    records, others = first.records, list[Record]()
    if rest := budget.part(1, len(records)):
        others = slices.at_other_sizes(space.workload, ALONE, rest, partial(tally, is_main=False))
    may_gain = budget.has_limit and not (others or first.is_exhausted)
    if may_gain and (rest := budget.part(1, len(records))):
        second = slices.search(space, rest, tally)
        return records + second.records, second.gain or first.gain
    return records + others, first.gain


def _outcome(
    space: DesignSpace, search: Search, stored: Stored, is_late: bool
) -> tuple[Record | None, Kernel]:
    """Where no time is left to compile, the kernel's first use does it."""
    workload, target, ranked = space.workload, space.target, stored.ranked
    kernel_class = backend_for(target).kernel_class()
    proven = ranked and any(record.trace == ranked[0].trace for record in search.records)
    # Choosing the schedules for other sizes takes longer than a trial.
    if proven and (is_late or workload.dims):
        choose = partial(chosen_variants, workload, target, stored.measured)
        return ranked[0], kernel_class(workload, target, choose, tuned=True)
    if found := stored.first_buildable(target):
        return found
    if search.records:
        raise TuningError(_why_nothing_worked(workload, search.records))
    message = f"no trial of {workload.name!r} finished within the budget, so the kernel is untuned"
    if not search.had_reference:
        message += "; the time went into computing the reference outputs"
    warnings.warn(message, TuningWarning, stacklevel=3)
    choose_untuned = partial(untuned_schedule, space, search.evolution.prior)
    return None, kernel_class(workload, target, choose_untuned, tuned=False)


def _why_nothing_worked(workload: Workload, records: list[Record]) -> str:
    failures = [record.error for record in records if record.error]
    examples = {failure.kind: failure.reason for failure in reversed(failures)}
    counts = Counter(failure.kind for failure in failures).most_common()
    causes = "".join(f"\n  {count} {kind}, the first: {examples[kind]}" for kind, count in counts)
    return f"none of {len(records)} candidates for {workload.name!r} worked. By cause:{causes}"
