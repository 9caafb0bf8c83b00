"""`tune_model`: one budget, spent in slices on the workloads where it should pay most."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from metasched.errors import BoundsError, ClusterError, TuningError, TuningWarning
from metasched.model.finals import finalist_count, hold_finals
from metasched.model.model import Model, checked_model, searched_workloads
from metasched.model.progress import ModelProgress, WorkloadProgress
from metasched.model.shares import estimated_seconds
from metasched.model.slicing import search_slice, stored_best
from metasched.planning.amounts import Amount
from metasched.planning.plan import Findings, Plan, Slice, Task
from metasched.planning.standings import Known, Standing
from metasched.record import ALONE, IN_MODEL
from metasched.rules.space import seeded
from metasched.runner.spares import keeping_processes
from metasched.schedule.analysis.work import flop_count
from metasched.search.budget import Budget
from metasched.search.hardware import hardware_for
from metasched.search.progress import Progress, checked_callback
from metasched.search.slices import Slices
from metasched.storage.open import DatabaseLocation, open_database
from metasched.target.target import Target
from metasched.workload import Workload, title_of


def tune_model(
    model: Model,
    target: str | Target = "cpu",
    *,
    trials: int | None = None,
    seconds: float | None = None,
    database: DatabaseLocation = None,
    seed: int | None = None,
    cluster: object = None,
    progress: Callable[[ModelProgress], object] | None = None,
) -> ModelProgress:
    """Tune until the first budget is reached; with none, until no workload improves.

    The budgets are for the whole model. It goes on from what the database holds, through which
    its workloads also learn from each other.
    """
    model, budget = checked_model(model, "tune_model"), Budget(trials, seconds)
    show = checked_callback(progress)
    with ExitStack() as stack:
        hardware = stack.enter_context(hardware_for(target, cluster, budget.deadline))
        store = stack.enter_context(open_database(database, write=True, or_memory=True))
        has_finals = cluster is None and finalist_count(model, hardware.target) > 1
        tuner = _Tuner(model, Slices(hardware, store, seeded(seed)), budget, show, has_finals)
        with keeping_processes():
            tuner.run()
    result = tuner.progress()
    if lacking := sum(each.best is None for each in result.workloads):
        message = (
            f"{lacking} of the {len(result.workloads)} workloads of {model.name!r} are untuned"
        )
        warnings.warn(f"{message}; tune again to go on", TuningWarning, stacklevel=2)
    return result


class _Tuner:
    def __init__(
        self,
        model: Model,
        slices: Slices,
        budget: Budget,
        show: Callable[[ModelProgress], object],
        has_finals: bool,
    ) -> None:
        self._model, self._slices, self._budget, self._show = model, slices, budget, show
        self._target = slices.hardware.target
        self._workloads = list(searched_workloads(model))
        standings = [self._standing(*each) for each in searched_workloads(model).items()]
        self._plan = Plan(standings, budget.trials, budget.seconds, has_finals)
        self._trials = 0
        self._gain: float | None = None

    def run(self) -> None:
        self._show(self.progress())
        while due := self._plan.next_slice(Amount(self._trials, self._budget.elapsed)):
            findings = self._hold_finals(due) if due.task is Task.FINALS else self._search(due)
            self._plan.absorb(due, findings)
            self._trials += findings.trials
            self._show(self.progress())

    def progress(self, standings: list[Standing] | None = None, trials: int = 0) -> ModelProgress:
        """The arguments are for a slice that is under way."""
        standings = standings or self._plan.standings
        total = sum(each.seconds for each in standings)
        rows = [
            WorkloadProgress(
                workload.without_winograd, x.layers, x.seconds / total, x.trials, x.best
            )
            for workload, x in zip(self._workloads, standings, strict=True)
        ]
        rows.sort(key=lambda row: -row.share)
        elapsed = self._budget.elapsed
        return ModelProgress(rows, self._trials + trials, elapsed, self._target.key, self._gain)

    def _standing(self, workload: Workload, layers: int) -> Standing:
        estimate = estimated_seconds(workload, self._target)
        standing = Standing(layers, flop_count(workload), estimate, bool(workload.dims))
        direct = self._known(workload.without_winograd) if workload.winograd else None
        standing.start_from(self._known(workload), direct)
        return standing

    def _known(self, workload: Workload) -> Known:
        store, key = self._slices.store, self._target.key
        best = next((each.latency for each in store.ranked(workload, key, 1, ALONE)), None)
        return Known(store.trial_count(workload, key), best)

    def _search(self, due: Slice) -> Findings:
        workload, before = self._workloads[due.place], self._plan.standings[due.place]
        workload = workload.without_winograd if due.task is Task.DIRECT else workload
        trials = 0

        def report(progress: Progress) -> None:
            nonlocal trials
            trials, standings = progress.trials, list(self._plan.standings)
            best = progress.best or before.best
            standings[due.place] = replace(before, trials=before.trials + trials, best=best)
            self._show(self.progress(standings, trials))

        try:
            budget = Budget(due.trials, due.seconds)
            return search_slice(self._slices, due.task, workload, budget, report)
        except ClusterError:
            raise
        # One workload must not cost the others their tuning.
        except (TuningError, BoundsError) as error:
            message = f"{title_of(workload)} is passed over: {error}"
            warnings.warn(message, TuningWarning, stacklevel=4)
            return Findings(trials, stored_best(self._slices, workload), is_exhausted=True)

    def _hold_finals(self, due: Slice) -> Findings:
        slices, deadline = self._slices, Budget(None, due.seconds).deadline
        untuned = {workload: each.trace for workload, each in slices.untuned.items() if each}
        self._gain = hold_finals(
            self._model, self._target, slices.store, deadline, due.aim, untuned
        )
        for workload, standing in zip(self._workloads, self._plan.standings, strict=True):
            standing.best = stored_best(slices, workload, IN_MODEL)
        return Findings(0, None)
