"""`tune_model`: one budget, spent in slices on the workloads where it should pay most."""

import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import filterfalse

from metasched.errors import BoundsError, ClusterError, TuningError, TuningWarning
from metasched.model.finals import finalist_count, finals_seconds, hold_finals, wanted_seconds
from metasched.model.model import Model, checked_model, searched_workloads
from metasched.model.progress import ModelProgress, WorkloadProgress
from metasched.model.shares import Standing, estimated_seconds, most_promising
from metasched.record import ALONE, IN_MODEL, Conditions
from metasched.rules.space import seeded
from metasched.runner.spares import keeping_processes
from metasched.schedule.analysis.work import flop_count
from metasched.search.budget import Budget
from metasched.search.experience import is_credible
from metasched.search.hardware import hardware_for
from metasched.search.inherited import ranked_or_inherited, with_ancestor
from metasched.search.progress import Progress, checked_callback
from metasched.search.slices import LEAST_SECONDS, Slices, searches_within, share_of_other_sizes
from metasched.storage.open import DatabaseLocation, open_database
from metasched.target.target import Target
from metasched.workload import Workload, title_of

_SLICE_SECONDS = 12.0
_SHORTEST_SLICE_SECONDS = 2.0
_SLICE_TRIALS = 32
_FIRST_ROUND_SHARE = 0.5
_NEGLIGIBLE_SHARE = 0.002
_TRIALS_IF_NEGLIGIBLE = 6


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
        kept_back = finals_seconds(model, seconds) if has_finals and seconds else 0
        spared = share_of_other_sizes(budget, model.workloads)
        first_part = (spared and budget.part(1 - spared)) or Budget(trials, seconds)
        first_part.deadline = min(first_part.deadline, budget.deadline) - kept_back
        slices = Slices(hardware, store, seeded(seed))
        tuner, gain = _Tuner(model, slices, budget, show), None
        with keeping_processes():
            tuner.run(first_part)
        if has_finals and tuner.progress().trials and (kept_back or not seconds):
            left = first_part.seconds_left + kept_back
            most = 2 * wanted_seconds(model, budget.elapsed + kept_back)
            untuned = {x: each.trace for x, each in slices.untuned.items() if each}
            deadline = first_part.deadline + kept_back
            gain = hold_finals(model, hardware.target, store, deadline, min(left, most), untuned)
            tuner.refresh()
        # Last, since they must read the weights as the winners of the finals pack them.
        if spared:
            with keeping_processes():
                tuner.run_at_other_sizes()
    result = replace(tuner.progress(), gain=gain)
    if lacking := sum(each.best is None for each in result.workloads):
        message = (
            f"{lacking} of the {len(result.workloads)} workloads of {model.name!r} are untuned"
        )
        warnings.warn(f"{message}; tune again to go on", TuningWarning, stacklevel=2)
    return result


def _is_unproven(standing: Standing) -> bool:
    """A false record would make its workload seem negligible, so that no slice ever came to it."""
    return not (standing.best and is_credible(standing.best, standing.estimate))


class _Tuner:
    def __init__(
        self, model: Model, slices: Slices, budget: Budget, show: Callable[[ModelProgress], object]
    ) -> None:
        self._slices, self._hardware, self._store = slices, slices.hardware, slices.store
        self._whole = self._budget = budget
        self._show, self._trials = show, 0
        self._standings = [self._standing(*each) for each in searched_workloads(model).items()]

    def run(self, budget: Budget) -> None:
        """At the typical sizes."""
        self._budget = budget
        self._show(self.progress())
        waiting = sorted(filter(_is_unproven, self._standings), key=lambda x: -x.seconds)
        while waiting and self._may_go_on():
            measured = self._measure_without_winograd(waiting[0])
            if not measured or (self._may_go_on() and self._trials_left >= len(waiting)):
                self._first_slice(waiting)
                if self._only_inherits(waiting[:1]) and self._may_go_on():
                    self._first_slice(waiting)  # A longer one, before the others use the time up.
            del waiting[0]
        while self._may_go_on():
            hopeful = [x for x in self._standings if not x.is_exhausted]
            hopeful = [x for x in hopeful if self._budget.has_limit or not self._is_done(x)]
            if not hopeful:
                return
            standing = self._only_inherits(hopeful) or most_promising(hopeful, self._standings)
            # The last slice takes what would be too little for another.
            is_last = self._budget.seconds_left < _SLICE_SECONDS + LEAST_SECONDS
            self._slice(standing, math.inf if is_last else _SLICE_SECONDS, _SLICE_TRIALS)

    def _only_inherits(self, standings: list[Standing]) -> Standing | None:
        """Its direct schedule would run in place of the untuned one, which may use Winograd."""
        key = self._hardware.target.key
        for each in sorted(standings, key=lambda x: -x.seconds):
            may_gain = each.workload.winograd and not each.is_exhausted
            if may_gain and not self._store.trial_count(each.workload, key):
                return each
        return None

    def run_at_other_sizes(self) -> None:
        """With the rest of the whole budget. The costliest workloads come first, and get most."""
        self._budget, before = self._whole, self._trials
        waiting = [x for x in self._standings if x.workload.dims and x.best]
        waiting = sorted(filterfalse(self._is_negligible, waiting), key=lambda x: -x.seconds)
        while waiting and self._may_go_on() and (rest := self._whole.part(1, self._trials)):
            share = waiting[0].seconds / sum(each.seconds for each in waiting)
            if part := rest.part(min(max(share, 1 / searches_within(rest)), 1)):
                self._other_sizes_of(waiting[0], part)
            del waiting[0]
        if self._trials == before and self._whole.has_limit:
            self.run(self._whole)

    def _other_sizes_of(self, standing: Standing, budget: Budget) -> None:
        def report(progress: Progress) -> None:
            if progress.trials:  # Each trial has one report.
                standing.trials, self._trials = standing.trials + 1, self._trials + 1
                self._show(self.progress())

        self._slices.at_other_sizes(standing.workload, IN_MODEL, budget, report)

    def refresh(self) -> None:
        for standing in self._standings:
            standing.best = self._stored_best(standing.workload, IN_MODEL)

    def progress(self) -> ModelProgress:
        total = self._total_seconds
        rows = [
            WorkloadProgress(
                x.workload.without_winograd, x.layers, x.seconds / total, x.trials, x.best
            )
            for x in sorted(self._standings, key=lambda each: -each.seconds)
        ]
        return ModelProgress(rows, self._trials, self._whole.elapsed, self._hardware.target.key)

    def _standing(self, workload: Workload, layers: int) -> Standing:
        target = self._hardware.target
        trials = sum(self._store.trial_count(each, target.key) for each in with_ancestor(workload))
        best = self._stored_best(workload)
        estimate = estimated_seconds(workload, target)
        return Standing(workload, layers, flop_count(workload), estimate, trials, best)

    def _stored_best(self, workload: Workload, conditions: Conditions = ALONE) -> float | None:
        ranked = ranked_or_inherited(
            self._store, workload, self._hardware.target.key, 1, conditions
        )
        return ranked[0].latency if ranked else None

    @property
    def _total_seconds(self) -> float:
        return sum(each.seconds for each in self._standings)

    def _is_negligible(self, standing: Standing) -> bool:
        return standing.seconds / self._total_seconds < _NEGLIGIBLE_SHARE

    def _is_done(self, standing: Standing) -> bool:
        return standing.is_settled or self._is_negligible(standing)

    @property
    def _trials_left(self) -> float:
        return math.inf if self._budget.trials is None else self._budget.trials - self._trials

    def _may_go_on(self) -> bool:
        least = LEAST_SECONDS / 2 if self._trials else 0
        return self._trials_left > 0 and self._budget.seconds_left > least

    def _measure_without_winograd(self, standing: Standing) -> bool:
        """One trial, if need be, so that `ms.compile` finds the model's own workload tuned."""
        plain = standing.workload.without_winograd
        if plain is standing.workload or self._stored_best(plain):
            return False
        direct = replace(standing, workload=plain)
        self._slice(direct, 2 * _SLICE_SECONDS, 1, most_trials=1)
        standing.trials, standing.best = direct.trials, direct.best
        return direct.best is not None

    def _first_slice(self, waiting: list[Standing]) -> None:
        """Every workload gets one, the costliest first and the longest."""
        weights = [math.sqrt(each.seconds) for each in waiting]
        part = _FIRST_ROUND_SHARE * weights[0] / sum(weights)
        left = self._budget.seconds_left
        seconds = min(max(part * left, LEAST_SECONDS), 2 * _SLICE_SECONDS)
        # The cheaper workloads must not be left without their turn.
        spare = left - LEAST_SECONDS * (len(waiting) - 1)
        seconds = min(seconds, max(spare, left / len(waiting), _SHORTEST_SLICE_SECONDS))
        trials = min(max(part * self._trials_left, 1), _SLICE_TRIALS)
        most_trials = _TRIALS_IF_NEGLIGIBLE if self._is_negligible(waiting[0]) else math.inf
        self._slice(waiting[0], seconds, trials, most_trials)

    def _slice(
        self, standing: Standing, seconds: float, trials: float, most_trials: float = math.inf
    ) -> None:
        """It is measured in `seconds` if the model's budget is, and otherwise in `trials`."""
        whole, before, stored = self._budget, standing.best, standing.trials
        is_timed = whole.seconds is not None
        trials = trials if whole.trials is not None or not is_timed else math.inf
        trials = min(trials, most_trials, self._trials_left)
        # A workload whose reference or first trial is slow would otherwise never get a record.
        patience = 1 + standing.fruitless_slices**2
        seconds = max(min(seconds * patience, whole.seconds_left), 1e-3)
        budget = Budget(None if trials == math.inf else int(trials), seconds if is_timed else None)
        earlier = self._trials

        def report(progress: Progress) -> None:
            standing.trials, standing.best = stored + progress.trials, progress.best or before
            self._trials = earlier + progress.trials
            self._show(self.progress())

        try:
            search = self._slices.search(self._slices.space_of(standing.workload), budget, report)
        except ClusterError:
            raise
        # One workload must not cost the others their tuning.
        except (TuningError, BoundsError) as error:
            standing.is_exhausted = True
            message = f"{title_of(standing.workload)} is passed over: {error}"
            return warnings.warn(message, TuningWarning, stacklevel=4)
        standing.best = self._stored_best(standing.workload)
        standing.fruitless_slices += not search.records
        standing.is_exhausted = search.is_exhausted or bool(search.records and not standing.best)
        first = before or next((each.latency for each in search.records if each.latency), None)
        standing.gain = max(1 - standing.best / first, 0) if first and standing.best else None
        self._show(self.progress())
