"""The last round of a model's tuning, in which the finalists are timed inside the model.

Alone, a layer finds its weights and inputs in its own cores' caches. In a model it does not, and
another schedule may win. A layer's schedule also changes its neighbours' times, so in the end the
winners together must beat the untuned model.
"""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from metasched.backends.build import build
from metasched.backends.table import backend_for
from metasched.errors import ArgumentError, BoundsError, ScheduleError
from metasched.model.compiled import CompiledModel
from metasched.model.finalists import Finalists, finalists_beside
from metasched.model.layer_time import LayerTime
from metasched.model.model import Model, layers_of, searched_as
from metasched.model.turns import Turns, take_turns
from metasched.record import IN_MODEL, LEAST_LATENCY, Record
from metasched.runtime.kernel import Kernel
from metasched.runtime.memory import machine_memory
from metasched.schedule.schedule import Trace
from metasched.search.chosen import chosen_variants
from metasched.search.priors import teams_prior
from metasched.search.rounds import dated_after, with_ties_settled
from metasched.storage.open import Database
from metasched.target.target import Target
from metasched.version import VERSION
from metasched.workload import Workload

# The shares of the round's time by which compiling, and then the finalists' turns, are over.
_COMPILED_BY, _TIMED_BY = 0.6, 0.8

Rounds = Mapping[Workload, list[Record]]


def finalist_count(model: Model, target: Target) -> int:
    """Each finalist takes a packed copy of the weights. Below 2, there is no round."""
    size = sum(each.nbytes for layer in layers_of(model) for each in layer.weights)
    wanted = backend_for(target).finalists_in_model(size, target) if target.runs_here else 0
    return min(wanted, machine_memory() // (4 * max(size, 1)))


def hold_finals(
    model: Model,
    target: Target,
    store: Database,
    deadline: float,
    seconds: float,
    untuned: Mapping[Workload, Trace],
) -> float | None:
    """Gives the tuned model's speed over the untuned one's, if the round could be held.

    It should take `seconds`, and gives up at the `deadline`. `untuned` has the choices that are
    known already.
    """
    with suppress(ScheduleError, BoundsError, ArgumentError, TimeoutError):
        return _Finals(model, target, store, deadline, seconds).hold(untuned)
    return None


class _Finals:
    def __init__(
        self, model: Model, target: Target, store: Database, deadline: float, seconds: float
    ) -> None:
        self._model, self._target, self._store = model, target, store
        self._started, self._seconds, self._deadline = time.monotonic(), seconds, deadline
        self._prior = teams_prior(store, target)
        self._finalists: dict[Workload, Finalists] = {}
        self._kernels: dict[tuple[Workload, Trace], Kernel] = {}

    def hold(self, untuned: Mapping[Workload, Trace]) -> float | None:
        for workload, searched in searched_as(self._model).items():
            first = untuned[searched] if searched in untuned else self._untuned_choice(searched)
            self._finalists[workload] = finalists_beside(first, self._store, self._target)
        counts = [len(each.traces) for each in self._finalists.values()]
        if not all(counts):
            return None
        if max(counts, default=1) == 1:
            return 1.0
        rivals = self._rivals(min(max(counts), finalist_count(self._model, self._target)))
        rounds = self._rounds(rivals, take_turns(rivals, self._moment(_TIMED_BY)))
        self._keep(rounds)
        del rivals[1:]
        return self._confirmed_gain(rivals[0], rounds)

    def _untuned_choice(self, workload: Workload) -> Trace:
        self._check_the_time()
        return chosen_variants(workload, self._target, None, self._prior).traces[0]

    def _rivals(self, count: int) -> list[CompiledModel]:
        """The first is the untuned model. Beyond two, they are made while time remains."""
        rivals: list[CompiledModel] = []
        for place in range(count):
            spent = time.monotonic() - self._started
            if place > 1 and spent * (place + 1) / place > _COMPILED_BY * self._seconds:
                break
            traces = {x: own.traces[: place + 1][-1] for x, own in self._finalists.items()}
            rivals.append(self._compiled(traces))
        return rivals

    def _confirmed_gain(self, standard: CompiledModel, rounds: Rounds) -> float:
        """If the winners together lose to the untuned model, a later round restores its choices."""
        untuned = {workload: own.traces[0] for workload, own in self._finalists.items()}
        winners = untuned | {workload: _winner_of(own) for workload, own in rounds.items()}
        if winners == untuned:
            return 1.0
        turns = take_turns([standard, self._compiled(winners)], self._moment(1))
        gain = statistics.median(_total(a) / _total(b) for a, b in zip(*turns.runs, strict=True))
        if gain <= 1:
            self._keep(self._rounds([standard], turns._replace(runs=turns.runs[:1])))
        return max(gain, 1.0)

    def _compiled(self, traces: Mapping[Workload, Trace]) -> CompiledModel:
        for workload, trace in traces.items():
            if (workload, trace) not in self._kernels:
                self._check_the_time()
                self._kernels[workload, trace] = build(trace.replay(), self._target)
        kernels = {x: self._kernels[x, trace] for x, trace in traces.items()}
        return CompiledModel(self._model, self._target, kernels)

    def _rounds(self, rivals: Sequence[CompiledModel], turns: Turns) -> Rounds:
        entrants = {kernel: entrant for entrant, kernel in self._kernels.items()}
        samples: defaultdict[tuple[Workload, Trace], list[float]] = defaultdict(list)
        for rival, runs in zip(rivals, turns.runs, strict=True):
            for layer in (layer for run in runs for layer in run):
                samples[entrants[rival.kernels[layer.workload]]].append(layer.seconds)
        rounds: defaultdict[Workload, list[Record]] = defaultdict(list)
        for (workload, trace), times in samples.items():
            if trace in self._finalists[workload].checked:
                rounds[workload].append(self._record(trace, sorted(times), turns.noisy))
        return {
            x: with_ties_settled(own, self._finalists[x].traces[0]) for x, own in rounds.items()
        }

    def _record(self, trace: Trace, ordered: list[float], noisy: bool) -> Record:
        latency = max(statistics.median(ordered), LEAST_LATENCY)
        spread = latency / max(ordered[len(ordered) // 4], LEAST_LATENCY) - 1
        return Record(trace, latency, None, self._target.key, VERSION, spread, noisy, in_model=True)

    def _keep(self, rounds: Rounds) -> None:
        for records in rounds.values():
            workload, count = records[0].trace.workload, len(records) + 1
            earlier = self._store.ranked(workload, self._target.key, count, IN_MODEL)
            self._store.add_round(dated_after(filter(lambda x: x.in_model, earlier), records))

    def _moment(self, share: float) -> float:
        """If compiling took longer than planned, the turns still get their part."""
        planned = self._started + share * self._seconds
        return min(max(planned, time.monotonic() + (1 - _TIMED_BY) * self._seconds), self._deadline)

    def _check_the_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError


def _winner_of(records: Sequence[Record]) -> Trace:
    return min(records, key=lambda each: each.latency or math.inf).trace


def _total(layers: Sequence[LayerTime]) -> float:
    return max(sum(each.seconds for each in layers), LEAST_LATENCY)
