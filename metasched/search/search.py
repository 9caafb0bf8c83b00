"""One search: propose, measure, store and learn, until the budget ends; then re-time the best."""

import math
import random
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from metasched.database.protocol import StoredTarget
from metasched.errors import TuningWarning
from metasched.record import ALONE, Conditions, FailureKind, Record
from metasched.rules.space import DesignSpace
from metasched.runner.checker import ordered_reducer
from metasched.runner.protocol import Runner
from metasched.schedule.analysis.work import flop_count
from metasched.schedule.schedule import Trace
from metasched.search.budget import Budget
from metasched.search.candidate import Candidate, as_candidate
from metasched.search.evolution import Evolution
from metasched.search.experience import Experience, Measured, credible
from metasched.search.priors import teams_prior
from metasched.search.progress import Progress
from metasched.search.rounds import dated_after, finalists_among, gain_over, with_ties_settled
from metasched.search.untuned import descent
from metasched.storage.open import Database
from metasched.workload import original_of

_BATCH = 6
_DERIVED_FOR_EACH = 8
_MOST_DERIVED_FOR_EACH = 40
_LEAST_DERIVED_FOR_EACH = 2
# Of the time between a cluster's records. More would leave its nodes idle.
_THINKING_SHARE = 0.4
_MOST_SEEDS = 5
_MOST_TRACED_BACK = 16
_DESCENT_SHARE = 0.25
_FINALISTS = 5
_ROUND_SECONDS = 0.15


class Search:
    """`records` are this search's trials. `best` is the least latency, stored ones included.

    `conditions` are those under which the runner measures. The space may be of a `resized`
    workload, whose records go to the original.

    `untuned` is the space's untuned choice, which a caller may know from an earlier search. `gain`
    is the last round's winner's speed over that one's.
    """

    def __init__(
        self,
        space: DesignSpace,
        runner: Runner,
        store: Database,
        budget: Budget,
        rng: random.Random,
        conditions: Conditions = ALONE,
        untuned: Candidate | None = None,
    ) -> None:
        self.untuned = untuned
        self.gain: float | None = None
        self.records: list[Record] = []
        self.best: float | None = None
        self.had_reference = False
        self.evolution = Evolution(space, rng, teams_prior(store, space.target))
        self._space, self._runner, self._store, self._budget = space, runner, store, budget
        self._workload, self._conditions = original_of(space.workload), conditions
        # A stored latency may be false, so only this one sets the runner's limits.
        self._fastest: Record | None = None
        self._untuned_latency: float | None = None
        self._untuned_has_failed = False
        self._expected: dict[Trace, Candidate] = {}
        self.is_exhausted = False
        self._flops = flop_count(space.workload, conditions.named_dims(self._workload))
        self._failures = 0
        self._starts_from_rivals = False
        self._seconds_to_derive = 0.0

    def run(self, report: Callable[[Progress], object]) -> None:
        if may_measure := self._budget.trials_left > 0:
            self._begin()
        report(self._progress())
        if self._may_go_on():
            self._look_ahead()
            self.had_reference = self._runner.wait_ready(self._budget.deadline)
        else:
            self.had_reference = True
        while self._may_go_on() and self._expected and self._take_record():
            report(self._progress())
            self._look_ahead()
        if may_measure:
            self._settle_the_best()

    def measure(self, candidate: Candidate) -> Record:
        """One trial, even if it has been tried, and a round against the stored best."""
        trace = candidate.trace
        self._expected[trace] = candidate
        self._runner.expect({trace: candidate.features.estimate})
        self._runner.wait_ready(self._budget.deadline)
        self._take_record()
        retimed = self._settle_the_best() if self._fastest else []
        return [record for record in self.records + retimed if record.trace == trace][-1]

    def retime(self, guests: Sequence[Trace]) -> list[Record]:
        """Only rounds: of the stored leaders, the `guests`, and the untuned choice of today."""
        if not self._conditions.dims:  # Elsewhere a schedule must suit the main one's packing.
            chosen, _ = descent(self._space, self.evolution.prior, self._budget.deadline)
            self.untuned = as_candidate(chosen, self._space.target)
        return self._settle_the_best(guests)

    def _progress(self) -> Progress:
        elapsed, key = self._budget.elapsed, self._space.target.key
        return Progress(len(self.records), self._failures, self.best, elapsed, self._flops, key)

    def _begin(self) -> None:
        """Stored records teach and breed. `compile`'s choice and inherited ones come first."""
        space, evolution = self._space, self.evolution
        deadline = time.monotonic() + self._budget.seconds_left / 5
        self._store.add_target(space.target.key, StoredTarget(space.target.full_description))
        experience = Experience(self._store, space.target, deadline, space.replay)
        for candidate, latency in (own := self._recall(experience)):
            evolution.observe(candidate, latency)
            self.best = self.best or latency
        inherited = experience.best_inherited(self._workload, self._conditions)
        # Schedules that were written by hand say nothing of what the rules can do.
        searched = any(evolution.is_derived(each, deadline) for each, _ in own[:_MOST_TRACED_BACK])
        with suppress(TimeoutError):
            if not self.untuned and self._may_go_on():
                chosen, rivals = descent(space, evolution.prior, self._budget.deadline)
                self.untuned = as_candidate(chosen, space.target)
                evolution.populate(rivals)
                self._starts_from_rivals = not own and len(rivals) > _BATCH
        # Its own records will hide those that it inherits, and the search may end after any trial.
        for candidate in evolution.ranked(filter(None, [*inherited, self.untuned])):
            if self._room > 0:
                self._expect(evolution.take([candidate]))
        for candidate, latency in reversed(own):
            self._note_if_untuned(candidate, latency)
        seeds = []
        for measured, decisions in experience.of_others(self._workload):
            evolution.model.borrow([(each.features, taken) for each, taken in measured if taken])
            seeds += decisions
        if not searched:
            elsewhere = experience.best_elsewhere(self._workload, self._conditions)
            self._expect(evolution.take(elsewhere[: self._room]))
            self._expect(
                evolution.take(evolution.adopt(seeds, deadline)[: min(_MOST_SEEDS, self._room)])
            )

    def _note_if_untuned(self, candidate: Candidate, latency: float | None) -> None:
        if self.untuned and candidate.fingerprint == self.untuned.fingerprint:
            self._untuned_latency, self._untuned_has_failed = latency, latency is None

    def _recall(self, experience: Experience) -> list[Measured]:
        """A latency that is too good to be true teaches nothing. If it leads, it is timed again."""
        stored = experience.of(self._workload, conditions=self._conditions)
        if self._conditions.dims:  # There is no estimate to judge by at these dims.
            return stored
        confirmed: set[Trace] = set()
        if stored and not credible(stored[:1]):
            # The estimate may be what is wrong, above all for a schedule that was written by hand.
            confirmed = {record.trace for record in self._settle_the_best() if record.latency}
            stored = experience.of(self._workload, conditions=self._conditions)
        leader = [each for each in stored[:1] if each[0].trace in confirmed]
        return leader + credible(stored[len(leader) :])

    @property
    def _room(self) -> int:
        return int(min(self._budget.trials_left - len(self._expected), 1 << 20))

    @property
    def _closing_seconds(self) -> float:
        """What the final round and the kernel's build will take."""
        if self._budget.seconds is None or not self.best or not self.records:
            return 0
        # On a cluster, most finalists were built on other nodes than the one that compares them.
        builds = 2 + min(self._runner.width, _FINALISTS)
        runs = 2 * _FINALISTS * self.best + 3 * (self._untuned_latency or 0)
        checks = builds * self._runner.trial_seconds + runs
        return min(checks + self._round_seconds, self._budget.seconds / 4)

    @property
    def _round_seconds(self) -> float:
        wanted = max(self._budget.elapsed / 40, 12 * _FINALISTS * (self.best or 0))
        return max(_ROUND_SECONDS, min(wanted, self._budget.elapsed / 10))

    def _may_go_on(self) -> bool:
        return self._budget.trials_left > 0 and self._budget.seconds_left > self._closing_seconds

    def _look_ahead(self) -> None:
        """The next batch is proposed while the last of this one are being built."""
        wanted = self._runner.lookahead
        while len(self._expected) < wanted and self._room > 0 and self._may_go_on():
            if self.is_exhausted and self._expected:
                return
            batch = max(_BATCH, wanted if self._runner.width == 1 else wanted // 4)
            with self._runner.thinking():
                proposed = self._propose(min(batch, self._room))
            self.is_exhausted = not proposed
            if self.is_exhausted:
                return
            self._expect(proposed)

    def _propose(self, count: int) -> list[Candidate]:
        budget, evolution = self._budget, self.evolution
        deadline = time.monotonic() + (budget.seconds_left - self._closing_seconds) / 2
        if budget.share_left < _DESCENT_SHARE and (near := evolution.descend(count, deadline)):
            return near
        if self._starts_from_rivals:  # They are derived already, and the builders are waiting.
            self._starts_from_rivals = False
            return evolution.propose(count, 0, deadline)
        # The dearer a trial is, the more thought it deserves.
        effort = min(max(_DERIVED_FOR_EACH, (self.best or 0) * 2000), _MOST_DERIVED_FOR_EACH)
        if self._runner.width > 1 and self._runner.trial_seconds and self._seconds_to_derive:
            spare = _THINKING_SHARE * self._runner.trial_seconds / self._runner.width
            effort = max(min(effort, spare / self._seconds_to_derive), _LEAST_DERIVED_FOR_EACH)
        started, proposed = (
            time.thread_time(),
            evolution.propose(count, int(count * effort), deadline),
        )
        self._seconds_to_derive = (time.thread_time() - started) / (count * effort)
        return proposed

    def _expect(self, candidates: list[Candidate]) -> None:
        tried = self._store.tried(
            [self._stored(x.trace) for x in candidates], self._space.target.key, self._conditions
        )
        new = {
            x.trace: x for x in candidates if not (x.trace in tried or x.trace in self._expected)
        }
        self.evolution.pass_over(x for x in candidates if x.trace not in new)
        self._runner.expect({trace: each.features.estimate for trace, each in new.items()})
        self._expected |= new

    def _take_record(self) -> bool:
        record = self._runner.next_record(self._measured_best, self._budget.deadline)
        if record is None:
            return False
        record = self._with_conditions(record)
        self._store.add(record)
        self.records.append(record)
        self._failures += record.error is not None
        candidate = self._expected.pop(record.trace)
        self.evolution.observe(candidate, record.latency)
        self._note_if_untuned(candidate, record.latency)
        if record.latency is not None:
            self.best = min(self.best or math.inf, record.latency)
            if record.latency < (self._measured_best or math.inf):
                self._fastest = record
        self._budget.spend(self.best)
        _report_compiler_bug(record)
        return True

    @property
    def _measured_best(self) -> float | None:
        return self._fastest.latency if self._fastest else None

    def _with_conditions(self, record: Record) -> Record:
        dims = self._conditions.named_dims(self._workload)
        return replace(record, trace=self._stored(record.trace), dims=dims)

    def _stored(self, trace: Trace) -> Trace:
        return Trace(self._workload, trace.steps)

    def _settle_the_best(self, guests: Sequence[Trace] = ()) -> list[Record]:
        """Hold rounds, usually one, until the best was timed in them. Gives their records."""
        met: list[Record] = []
        timed: list[Record] = []
        while self._budget.seconds_left > 0:
            ranked = self._leaders()
            # Guests alone make a first round: a workload may have been timed only in a model.
            is_due = ranked[0] not in met if ranked else bool(guests and not met)
            if not is_due:
                break
            retimed = self._hold_round(ranked, () if met else guests)
            if not retimed:
                break
            met += [*ranked[:1], *retimed]
            timed += retimed
        return timed

    def _leaders(self) -> list[Record]:
        workload, key = self._workload, self._space.target.key
        ranked = self._store.ranked(workload, key, _FINALISTS, self._conditions)
        return [record for record in ranked if record.conditions == self._conditions]

    def _hold_round(self, ranked: list[Record], guests: Sequence[Trace]) -> list[Record]:
        untuned = None
        if self.untuned and not self._untuned_has_failed:
            untuned = self._stored(self.untuned.trace)
        finalists = finalists_among(ranked, self._fastest, untuned)[:_FINALISTS]
        finalists += [trace for trace in guests if trace not in finalists]
        stored = [record.latency or 0 for record in ranked]  # They may all be false.
        estimate = self.untuned.features.estimate if self.untuned else 0
        expected = self._measured_best or max([*stored, estimate])
        # The runner ends a run that takes far longer than expected, as the untuned choice's may.
        expected = max(expected, (self._untuned_latency or 0) / _FINALISTS)
        retimed = self._runner.retime(
            finalists, expected, self._round_seconds, self._budget.deadline
        )
        retimed = dated_after(ranked, map(self._with_conditions, retimed))
        retimed = with_ties_settled(retimed, untuned)
        self.gain = gain_over(untuned, retimed) or self.gain
        self._store.add_round(retimed)
        for record in retimed:
            _report_compiler_bug(record)
        return retimed


def _report_compiler_bug(record: Record) -> None:
    if not record.error or record.error.kind is not FailureKind.WRONG:
        return
    # A reducer that depends on the order is the user's fault, of which `tune` has warned.
    if not ordered_reducer(record.trace.workload):
        warnings.warn(
            f"a candidate gave a wrong answer and was discarded: {record.error.reason}. This is a "
            f"bug in metasched; please report it with the workload and this trace:\n{record.trace}",
            TuningWarning,
            stacklevel=2,
        )
