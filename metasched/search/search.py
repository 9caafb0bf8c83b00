"""One search: propose, measure, store and learn, until the budget ends; then re-time the best."""

import math
import random
import time
import warnings
from collections.abc import Callable
from contextlib import suppress

from metasched.database.open import Database
from metasched.errors import ScheduleError, TuningWarning
from metasched.rules.space import DesignSpace
from metasched.runner.protocol import Runner
from metasched.schedule.record import FailureKind, Record
from metasched.schedule.trace import Trace
from metasched.search.budget import Budget
from metasched.search.candidate import Candidate, as_candidate
from metasched.search.evolution import Evolution
from metasched.search.untuned import untuned_schedule

_BATCH = 8
_DERIVED_PER_BATCH = 48
_FINALISTS = 5
_FINALISTS_MARGIN = 1.25
_ROUND_SECONDS = 0.3
_MOST_REPLAYED = 256
# Importing XGBoost takes most of a second, which a short search is better off spending on trials.
_SECONDS_WORTH_A_MODEL = 4


class Search:
    """`records` are this search's trials. `best` is the least latency, stored ones included."""

    def __init__(
        self,
        space: DesignSpace,
        runner: Runner,
        store: Database,
        budget: Budget,
        rng: random.Random,
    ) -> None:
        self.records: list[Record] = []
        self.best: float | None = None
        self.had_reference = False
        self.evolution = Evolution(space, rng)
        self._space, self._runner, self._store, self._budget = space, runner, store, budget
        self._tried: set[object] = set()
        self._measuring_seconds = 0.0

    def run(self, report: Callable[[], None]) -> None:
        self._resume()
        report()
        batch = []
        with suppress(TimeoutError):
            if not self._tried and self._may_go_on():
                first = untuned_schedule(self._space, self._budget.deadline)
                batch.append(as_candidate(first, self._space.target))
        self._runner.expect([each.trace for each in batch])
        self.had_reference = not self._may_go_on() or self._runner.wait_ready(self._budget.deadline)
        while self._may_go_on() and (batch := batch or self._propose()):
            candidate = batch.pop(0)
            if not self.evolution.has_measured(candidate):
                if not self._try(candidate):
                    break
                report()
        self._final_round()

    def _resume(self) -> None:
        """Every stored trial counts as tried. The fastest and the latest also teach and breed."""
        workload, target = self._space.workload, self._space.target
        stored = self._store.records(workload, target.key)
        leaders = self._store.ranked(workload, target.key, _MOST_REPLAYED // 4)
        self._tried = {_actions(record.trace) for record in stored}
        deadline = time.monotonic() + self._budget.seconds_left / 5
        leading = {record.trace for record in leaders}
        others = [record for record in reversed(stored) if record.trace not in leading]
        for record in (leaders + others)[:_MOST_REPLAYED]:
            with suppress(ScheduleError):  # `compile` warns of these, if they matter.
                self.evolution.observe(as_candidate(record.trace.replay(), target), record.latency)
                self.best = self.best or record.latency
            if time.monotonic() > deadline:
                break

    @property
    def seconds_per_trial(self) -> float:
        return self._measuring_seconds / max(len(self.records), 1)

    @property
    def _closing_seconds(self) -> float:
        """What the final round and the kernel's build will take."""
        if self._budget.seconds is None or not self.best or not self.records:
            return 0
        return min(
            (_FINALISTS + 1) * self.seconds_per_trial + self._round_seconds,
            self._budget.seconds / 4,
        )

    @property
    def _round_seconds(self) -> float:
        return max(
            _ROUND_SECONDS, min(8 * _FINALISTS * (self.best or 0), self._budget.elapsed / 10)
        )

    def _may_go_on(self) -> bool:
        return self._budget.trials_left > 0 and self._budget.seconds_left > self._closing_seconds

    def _propose(self) -> list[Candidate]:
        budget, model = self._budget, self.evolution.model
        if model.is_trained or budget.seconds_left > _SECONDS_WORTH_A_MODEL:
            model.train()
        count = int(min(_BATCH, budget.trials_left))
        while self._may_go_on():
            deadline = time.monotonic() + (budget.seconds_left - self._closing_seconds) / 2
            proposed = self.evolution.propose(count, _DERIVED_PER_BATCH, deadline)
            repeated = [each for each in proposed if _actions(each.trace) in self._tried]
            for candidate in repeated:
                self.evolution.observe(candidate, None)
            if len(repeated) < len(proposed) or not proposed:
                self._runner.expect([each.trace for each in proposed if each not in repeated])
                return proposed
        return []

    def _try(self, candidate: Candidate) -> bool:
        started = time.monotonic()
        expected, deadline = candidate.features.estimate, self._budget.deadline
        record = self._runner.measure(candidate.trace, expected, self.best, deadline)
        if record is None:
            return False
        self._measuring_seconds += time.monotonic() - started
        self._store.add(record)
        self.records.append(record)
        self.evolution.observe(candidate, record.latency)
        if record.latency is not None:
            self.best = min(self.best or math.inf, record.latency)
        self._budget.spend(self.best)
        _report_compiler_bug(record)
        return True

    def _final_round(self) -> None:
        if self.best is None or not self.records or self._budget.seconds_left <= 0:
            return
        ranked = self._store.ranked(self._space.workload, self._space.target.key, _FINALISTS)
        close = [r.trace for r in ranked[1:] if (r.latency or 0) <= _FINALISTS_MARGIN * self.best]
        finalists = [record.trace for record in ranked[:1]] + close
        retimed = self._runner.retime(
            finalists, self.best, self._round_seconds, self._budget.deadline
        )
        self._store.add_round(retimed)
        for record in retimed:
            _report_compiler_bug(record)


def _actions(trace: Trace) -> object:
    return tuple(step for step in trace.steps if not step.primitive.startswith("sample_"))


def _report_compiler_bug(record: Record) -> None:
    if record.error and record.error.kind is FailureKind.WRONG:
        warnings.warn(
            f"a candidate gave a wrong answer and was discarded: {record.error.reason}. This is a "
            f"bug in metasched; please report it with the workload and this trace:\n{record.trace}",
            TuningWarning,
            stacklevel=2,
        )
