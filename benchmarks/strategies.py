"""The search, the same with one of its parts switched off, and random draws."""

import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

import metasched as ms
from metasched.cost_model.features import Features, Parts
from metasched.cost_model.forest import Forest
from metasched.cost_model.learned import CostModel
from metasched.record import Record
from metasched.rules.space import DesignSpace
from metasched.runner.protocol import Runner
from metasched.search.budget import Budget
from metasched.search.candidate import Candidate, as_candidate, without_collection
from metasched.search.evolution import Evolution
from metasched.search.priors import shipped_prior
from metasched.search.search import Search
from metasched.search.untuned import descent
from metasched.storage.open import open_database

_DRAWS_FOR_EACH = 3
_WAVES = 16

Strategy = Callable[[DesignSpace, random.Random], Evolution]


class _Unlearning(CostModel):
    def add(self, features: Features, latency: float) -> None:
        pass

    def choose(
        self, features: Sequence[Features], optimism: Sequence[float], pending: Sequence[Features]
    ) -> list[int]:
        return super().choose(features, [0] * len(optimism), [])


class _OnlyMutating(Evolution):
    def _cross_over(self, count: int, deadline: float) -> None:
        pass


def estimate_alone(target: ms.Target) -> Forest:
    return Forest.empty(shipped_prior(target).names)


def _without_a_model(space: DesignSpace, rng: random.Random) -> Evolution:
    evolution = Evolution(space, rng, estimate_alone(space.target))
    evolution.model = _Unlearning(evolution.prior)
    return evolution


WHOLE, NO_MODEL = "the search", "the estimate alone"
ONLY_MUTATING = "without crossover"
STRATEGIES: dict[str, Strategy] = {
    WHOLE: Evolution,
    ONLY_MUTATING: _OnlyMutating,
    NO_MODEL: _without_a_model,
}


def searched(
    strategy: Strategy, space: DesignSpace, runner: Runner, budget: Budget, seed: int = 0
) -> list[Record]:
    rng = random.Random(seed)
    with open_database(":memory:", write=True) as store:
        search = Search(space, runner, store, budget, rng)
        search.evolution = strategy(space, rng)
        search.run(lambda _: None)
    return search.records


def made_up_gain(strategy: Strategy, space: DesignSpace, trials: int, seed: int) -> float:
    """Over the untuned choice, where the prior's error is a random smooth function of each part."""
    evolution, rng = strategy(space, random.Random(seed)), np.random.default_rng(seed)
    prior = evolution.prior
    frequencies = rng.normal(0, 0.35, (len(prior.names), _WAVES))
    phases, heights = rng.uniform(0, 2 * np.pi, _WAVES), rng.normal(0, 0.06, _WAVES)

    def latency(candidate: Candidate) -> float:
        parts = Parts([candidate.features])
        errors = np.cos(np.log(parts.values + 0.05) @ frequencies + phases) @ heights
        return float(parts.times(prior.seconds_of(parts) * np.exp(errors))[0])

    schedule, rivals = descent(space, prior, math.inf)
    evolution.populate(rivals)
    tried = [as_candidate(schedule, space.target)]
    evolution.observe(tried[0], latency(tried[0]))
    while len(tried) <= trials:
        for candidate in evolution.propose(6, 30, math.inf):
            evolution.observe(candidate, latency(candidate) * rng.lognormal(0, 0.01))
            tried.append(candidate)
    return latency(tried[0]) / min(map(latency, tried))


def drawn(
    space: DesignSpace, runner: Runner, count: int, seconds: float
) -> list[tuple[Candidate, Record]]:
    """Distinct draws from the design space, with the rules' own weights."""
    rng, deadline, seen = random.Random(0), time.monotonic() + seconds, set[object]()
    waiting: dict[ms.Trace, Candidate] = {}
    measured: list[tuple[Candidate, Record]] = []

    def measure_one() -> None:
        best = min((record.latency for _, record in measured if record.latency), default=None)
        record = runner.next_record(best, math.inf)
        assert record
        measured.append((waiting.pop(record.trace), record))

    for _ in range(count * _DRAWS_FOR_EACH):
        if len(seen) == count or time.monotonic() > deadline:
            break
        with without_collection(), suppress(ms.ScheduleError):
            candidate = as_candidate(space.derive({}, rng), space.target)
            if candidate.fingerprint not in seen:
                seen.add(candidate.fingerprint)
                waiting[candidate.trace] = candidate
                runner.expect({candidate.trace: candidate.features.estimate})
        if len(waiting) > runner.lookahead:
            measure_one()
    while waiting:
        measure_one()
    return measured
