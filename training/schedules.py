"""Measuring varied schedules of one workload.

Random draws alone are mostly slow, and one search's trials are all alike. A model must rank both
kinds, so this takes the untuned choice and its rivals, draws, and then a short search, which finds
where the present model errs. In the end all are timed again in turns, so that the machine's drift
meets them alike.
"""

import math
import time
from contextlib import closing, suppress
from random import Random
from typing import NamedTuple

import metasched as ms
from metasched.backends.table import backend_for
from metasched.record import Record
from metasched.rules.space import DesignSpace
from metasched.runner.protocol import Runner
from metasched.runtime.memory import bytes_of
from metasched.search.candidate import Candidate, as_candidate, without_collection
from metasched.search.evolution import Evolution
from metasched.search.untuned import descent
from metasched.workload import typical_dims

_RIVALS, _DRAWS = 9, 8
_BATCH = 6
# The candidates that are derived for each batch of the search. The first has the rivals.
_EFFORTS = (0, 18, 18)
_TRIES_FOR_EACH = 3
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
        self._evolution = Evolution(space, rng)
        self._waiting: dict[ms.Trace, Candidate] = {}
        self._timed: dict[Candidate, float] = {}
        self._records: list[Record] = []

    def run(self) -> Timings:
        evolution = self._evolution
        chosen, rivals = descent(self._space, evolution.prior, math.inf)
        untuned = as_candidate(chosen, self._space.target)
        limit = _HOPELESS * untuned.features.estimate
        hopeful = [each for each in rivals if each.features.estimate < limit]
        some = self._rng.sample(hopeful, min(len(hopeful), _RIVALS))
        self._expect(evolution.take([untuned, *rivals[:1], *some]))
        self._draw(limit)
        evolution.populate(rivals)
        for effort in _EFFORTS:
            self._expect(evolution.propose(_BATCH, effort, self._deadline))
            self._measure(leaving=self._runner.lookahead)
        self._measure(leaving=0)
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

    def _draw(self, limit: float) -> None:
        """Those whose estimate is below the limit."""
        wanted = len(self._waiting) + _DRAWS
        for _ in range(_DRAWS * _TRIES_FOR_EACH):
            if len(self._waiting) == wanted:
                return
            with without_collection(), suppress(ms.ScheduleError, TimeoutError):
                schedule = self._space.derive({}, self._rng, self._deadline)
                candidate = as_candidate(schedule, self._space.target)
                if candidate.features.estimate < limit:
                    self._expect(self._evolution.take([candidate]))

    def _expect(self, candidates: list[Candidate]) -> None:
        self._waiting |= {each.trace: each for each in candidates}
        self._runner.expect({each.trace: each.features.estimate for each in candidates})

    def _measure(self, leaving: int) -> None:
        """Some are left, so that the builders have work while the next ones are derived."""
        while len(self._waiting) > leaving and time.monotonic() < self._deadline:
            best = min(self._timed.values(), default=None)
            if record := self._runner.next_record(best, math.inf):
                self._records.append(record)
                candidate = self._waiting.pop(record.trace)
                self._evolution.observe(candidate, record.latency)
                self._timed |= {candidate: record.latency} if record.latency else {}
