"""What a search takes from the database: its workload's records, and those of others."""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from metasched.errors import ScheduleError
from metasched.record import ALONE, Conditions, Record, is_credible
from metasched.schedule.analysis.work import axis_sizes, step_count
from metasched.schedule.schedule import Schedule, Trace
from metasched.schedule.state import initial_state
from metasched.schedule.traces.choices import Key
from metasched.search.candidate import Candidate, as_candidate
from metasched.search.inherited import inherited
from metasched.storage.open import Database
from metasched.target.target import Target
from metasched.workload import Workload

_MOST_OWN = 256
_MOST_WORKLOADS_COMPARED = 96
_MOST_WORKLOADS_USED = 6
_RECORDS_EACH = 24
_SEEDS_EACH = 2
_MOST_STAGES_COMPARED = 200

Measured = tuple[Candidate, float | None]
Replay = Callable[[Trace], Schedule]


def credible(measured: Iterable[Measured]) -> list[Measured]:
    return [
        (candidate, latency)
        for candidate, latency in measured
        if latency is None or is_credible(latency, candidate.features.estimate)
    ]


class Experience:
    """Each part is bounded, and replaying ends at the deadline, however much is stored.

    `replay` is for the traces of the search's own workload. It may refuse some.
    """

    def __init__(
        self, store: Database, target: Target, deadline: float, replay: Replay = Trace.replay
    ) -> None:
        self._store, self._target, self._deadline, self._replay = store, target, deadline, replay

    def of(
        self, workload: Workload, most: int = _MOST_OWN, conditions: Conditions = ALONE
    ) -> list[Measured]:
        """What was measured under these conditions: the fastest first, then the latest."""
        return list(self._replayed(self._records(workload, most, conditions), self._replay))

    def best_elsewhere(self, workload: Workload, conditions: Conditions) -> list[Candidate]:
        """The best under other conditions are worth a trial, though their latencies say nothing."""
        ranked = self._store.ranked(workload, self._target.key, _SEEDS_EACH, conditions)
        elsewhere = [record for record in ranked if record.conditions != conditions]
        return [candidate for candidate, _ in self._replayed(elsewhere, self._replay)]

    def best_inherited(self, workload: Workload, conditions: Conditions) -> list[Candidate]:
        """The best without Winograd, alone and inside a model."""
        records = [
            record
            for wanted in (conditions, conditions._replace(in_model=True))
            for record in inherited(self._store, workload, self._target.key, 1, wanted)
        ]
        return [candidate for candidate, _ in self._replayed(records, self._replay)]

    def of_others(
        self, workload: Workload
    ) -> Iterator[tuple[list[Measured], list[dict[Key, Any]]]]:
        """For the most similar: their measurements, and their best decisions in our terms."""
        distances = {}
        for other in self._store.newest_workloads(self._target.key, _MOST_WORKLOADS_COMPARED):
            if time.monotonic() > self._deadline:
                return
            if other.key != workload.key:
                distances[other] = _distance(workload, other)
        for other in sorted(distances, key=distances.__getitem__)[:_MOST_WORKLOADS_USED]:
            if time.monotonic() > self._deadline:
                return
            records = self._records(other, _RECORDS_EACH, ALONE)
            measured = credible(self._replayed(records, Trace.replay))
            stages = _matching_stages(workload, other) if distances[other] < math.inf else {}
            best = [each for each, latency in measured[:_SEEDS_EACH] if latency and stages]
            yield measured, [_renumbered(each, stages) for each in best]

    def _records(self, workload: Workload, most: int, conditions: Conditions) -> list[Record]:
        ranked = self._store.ranked(workload, self._target.key, most // 4, conditions)
        leaders = [record for record in ranked if record.conditions == conditions]
        leading = {record.trace for record in leaders}
        latest = self._store.records(workload, self._target.key, most - len(leaders), conditions)
        others = [record for record in reversed(latest) if record.trace not in leading]
        return leaders + others

    def _replayed(self, records: Iterable[Record], replay: Replay) -> Iterator[Measured]:
        for record in records:
            with suppress(ScheduleError):  # `compile` warns of these, if they matter.
                yield as_candidate(replay(record.trace), self._target), record.latency
            if time.monotonic() > self._deadline:
                return


def _structures(workload: Workload) -> dict[int, Hashable]:
    """For each stage: its axes, and which of them each index of its operands uses."""
    structures: dict[int, Hashable] = {}
    for id, stage in list(initial_state(workload).stages.items())[:_MOST_STAGES_COMPARED]:
        body = stage.body
        variables = [axis.variable for axis in body.axes]
        reads = [
            tuple(tuple(each in subscript.variables for each in variables) for subscript in x.args)
            for x in body.loads
        ]
        structures[id] = len(body.spatial), len(body.reduce), body.itemsize, frozenset(reads)
    return structures


def _matching_stages(workload: Workload, other: Workload) -> dict[int, int]:
    """Our stage for each of the other's that has one of its structure, in order."""
    unmatched, matches = _structures(workload), {}
    for theirs, structure in _structures(other).items():
        if (own := next((id for id in unmatched if unmatched[id] == structure), None)) is not None:
            matches[theirs] = own
            del unmatched[own]
    return matches


def _distance(workload: Workload, other: Workload) -> float:
    """By the sizes of our costliest stage and its match, and by the stages that have none."""
    own, theirs = initial_state(workload).stages, initial_state(other).stages
    costliest = max(own, key=lambda id: step_count(own[id].body, workload))
    matches = _matching_stages(workload, other)
    twin = next((id for id in matches if matches[id] == costliest), None)
    if twin is None:
        return math.inf
    sizes = axis_sizes(own[costliest].body, workload), axis_sizes(theirs[twin].body, other)
    pairs = zip(sizes[0].values(), sizes[1].values(), strict=True)
    unmatched = len(own) + len(theirs) - 2 * len(matches)
    return sum(abs(math.log((a + 1) / (b + 1))) for a, b in pairs) + unmatched / 2


def _renumbered(candidate: Candidate, stages: dict[int, int]) -> dict[Key, Any]:
    """The built-in rules start each decision's name with its stage's number."""
    decisions = {}
    for (name, repeat), choice in candidate.choices.items():
        number, _, what = name.partition(".")
        if not number.isdecimal():
            decisions[name, repeat] = choice.value
        elif int(number) in stages:
            decisions[f"{stages[int(number)]}.{what}", repeat] = choice.value
    return decisions
