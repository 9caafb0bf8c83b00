"""Measuring varied schedules of one workload.

Random draws alone are mostly slow, and one search's trials are all alike. A model must rank both
kinds, so this takes the untuned choice and its neighbours, draws, and mutants of the fastest. In
the end all are timed again in turns, so that the machine's drift meets them alike.
"""

import math
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import closing, suppress
from random import Random
from typing import Any, NamedTuple

import metasched as ms
from metasched.backends.table import backend_for
from metasched.record import Record
from metasched.rules.space import DesignSpace
from metasched.runner.protocol import Runner
from metasched.runtime.memory import bytes_of
from metasched.schedule.traces.choices import Key
from metasched.search.candidate import Candidate, as_candidate, without_collection
from metasched.search.mutators import mutate, neighbours, without_dependents
from metasched.search.untuned import untuned_schedule
from metasched.workload import typical_dims

_NEIGHBOURS, _DRAWS, _MUTANTS = 14, 12, 8
_GENERATIONS = 2
_PARENTS = 3
_TRIES_FOR_EACH = 4
# No search would try a schedule whose estimate is this many times the untuned one's.
_HOPELESS = 5
_MOST_SECONDS = 15
_LEAST_ROUND_SECONDS = 0.5
_RUNS_IN_A_ROUND = 8
_SLOWEST_IN_A_ROUND = 3
# Each schedule of a round has its own scratch and its own packed weights.
_MOST_ROUND_BYTES = 1 << 30


class Timings(NamedTuple):
    """The first trial is the untuned choice's."""

    trials: list[Record]
    round: list[Record]


def measured_schedules(space: DesignSpace, rng: Random) -> Timings:
    workload, target = space.workload, space.target
    runner = backend_for(target).runner(workload, target, seed=rng.getrandbits(32))
    with closing(runner):
        return _Sampler(space, runner, rng).run()


class _Sampler:
    def __init__(self, space: DesignSpace, runner: Runner, rng: Random) -> None:
        self._space, self._runner, self._rng = space, runner, rng
        self._deadline = time.monotonic() + _MOST_SECONDS
        self._untuned = as_candidate(untuned_schedule(space), space.target)
        self._seen: set[Hashable] = set()
        self._waiting: dict[ms.Trace, Candidate] = {}
        self._timed: dict[Candidate, float] = {}
        self._records: list[Record] = []

    def run(self) -> Timings:
        self._expect(self._untuned)
        self._add(1, dict, None)
        if steps := list(neighbours(self._untuned.choices)):
            self._add(_NEIGHBOURS, lambda: self._one_of(steps), None)
        self._add(_DRAWS, dict, self._rng)
        self._measure()
        for _ in range(_GENERATIONS if self._timed else 0):
            self._add(_MUTANTS, self._mutant, None)
            self._measure()
        return Timings(self._records, self._round() if self._timed else [])

    def _round(self) -> list[Record]:
        workload, best = self._space.workload, min(self._timed.values())
        close = {x.trace: t for x, t in self._timed.items() if t < _SLOWEST_IN_A_ROUND * best}
        if (
            len(close) * bytes_of(workload, workload.inputs, typical_dims(workload))
            > _MOST_ROUND_BYTES
        ):
            return []
        seconds = max(_RUNS_IN_A_ROUND * sum(close.values()), _LEAST_ROUND_SECONDS)
        return self._runner.retime(list(close), best, seconds, math.inf)

    def _one_of(self, steps: list[dict[Key, Any]]) -> dict[Key, Any]:
        """Half leave the later decisions to the rules, as the untuned choice's own steps do."""
        step, choices = self._rng.choice(steps), self._untuned.choices
        changed = next(key for key in step if step[key] != choices[key].value)
        return without_dependents(step, changed) if self._rng.random() < 0.5 else step

    def _mutant(self) -> dict[Key, Any]:
        fastest = sorted(self._timed, key=self._timed.__getitem__)[:_PARENTS]
        return mutate(self._rng.choice(fastest).choices, self._rng)

    def _add(
        self, count: int, decisions: Callable[[], Mapping[Key, Any]], rng: Random | None
    ) -> None:
        """With `rng`, the decisions that are left open are drawn."""
        wanted, limit = len(self._waiting) + count, _HOPELESS * self._untuned.features.estimate
        for _ in range(count * _TRIES_FOR_EACH):
            if len(self._waiting) == wanted:
                return
            with without_collection(), suppress(ms.ScheduleError, TimeoutError):
                schedule = self._space.derive(decisions(), rng, self._deadline)
                candidate = as_candidate(schedule, self._space.target)
                if candidate.fingerprint not in self._seen and candidate.features.estimate < limit:
                    self._expect(candidate)

    def _expect(self, candidate: Candidate) -> None:
        self._seen.add(candidate.fingerprint)
        self._waiting[candidate.trace] = candidate
        self._runner.expect({candidate.trace: candidate.features.estimate})

    def _measure(self) -> None:
        while self._waiting and time.monotonic() < self._deadline:
            best = min(self._timed.values(), default=None)
            if record := self._runner.next_record(best, math.inf):
                self._records.append(record)
                candidate = self._waiting.pop(record.trace)
                self._timed |= {candidate: record.latency} if record.latency else {}
