"""Evolutionary search: which candidates to measure next."""

import heapq
import math
import random
import time
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

from metasched.cost_model.learned import CostModel
from metasched.errors import ScheduleError
from metasched.rules.space import DesignSpace
from metasched.schedule.choices import Key
from metasched.search.candidate import Candidate, as_candidate
from metasched.search.mutators import mutate

_RANDOM_SHARE = 0.12
_GENERATIONS = 3
_PARENTS = 8
_POPULATION = 256
# The space counts as exhausted when this many random draws in a row give nothing new.
_FRUITLESS_DRAWS = 200


class Evolution:
    """`rejections` counts, by cause, the decisions at which a rule met a refusal."""

    def __init__(self, space: DesignSpace, rng: random.Random) -> None:
        self.model = CostModel()
        self.rejections: Counter[str] = Counter()
        self._space, self._rng = space, rng
        self._measured: dict[Hashable, tuple[Candidate, float | None]] = {}
        self._population: dict[Hashable, Candidate] = {}
        self._derived: set[Hashable] = set()

    def observe(self, candidate: Candidate, latency: float | None) -> None:
        self._measured[candidate.fingerprint] = candidate, latency
        self._population.pop(candidate.fingerprint, None)
        if latency is not None:
            self.model.add(candidate.features, latency)

    def has_measured(self, candidate: Candidate) -> bool:
        return candidate.fingerprint in self._measured

    def propose(self, count: int, effort: int, deadline: float) -> list[Candidate]:
        """Up to `count` new candidates, from about `effort` derived ones. None means exhaustion."""
        explorers = sum(self._rng.random() < _RANDOM_SHARE for _ in range(count))
        for _ in range(_GENERATIONS):
            parents = self._parents()
            for _ in range(math.ceil(effort / _GENERATIONS)):
                if time.monotonic() > deadline:
                    break
                fresh = not parents or self._rng.random() < 1 / 4
                decisions = {} if fresh else mutate(self._rng.choice(parents).choices, self._rng)
                self._derive(decisions, deadline)
        ranked = self._ranked()
        self._population = {each.fingerprint: each for each in ranked[:_POPULATION]}
        chosen = _varied(ranked, count - explorers)
        for _ in range(_FRUITLESS_DRAWS):
            if len(chosen) >= count or time.monotonic() > deadline:
                break
            if drawn := self._derive({}, deadline):
                chosen.append(drawn)
            elif chosen and len(self._population) > len(chosen):
                break
        return list(dict.fromkeys(chosen + ranked[:count]))[:count]

    def _parents(self) -> list[Candidate]:
        """The fastest so far, the very fastest several times, and the most promising unmeasured."""
        timed = [(latency, each) for each, latency in self._measured.values() if latency]
        fastest = [each for _, each in heapq.nsmallest(_PARENTS, timed, key=lambda pair: pair[0])]
        return fastest + fastest[:2] + fastest[:1] + self._ranked()[: _PARENTS // 2]

    def _ranked(self) -> list[Candidate]:
        population = list(self._population.values())
        scores = self.model.predict([each.features for each in population])
        return [population[n] for n in sorted(range(len(scores)), key=scores.__getitem__)]

    def _derive(self, decisions: Mapping[Key, Any], deadline: float) -> Candidate | None:
        """The candidate for these decisions, if it is valid and has not been met before."""
        if decisions:
            if (key := tuple(decisions.items())) in self._derived:
                return None
            self._derived.add(key)
        try:
            schedule = self._space.derive(decisions, self._rng, deadline)
        except TimeoutError:
            return None
        except ScheduleError as error:
            self.rejections[str(error).partition("\n")[0]] += 1
            return None
        candidate = as_candidate(schedule, self._space.target)
        if candidate.fingerprint in self._measured or candidate.fingerprint in self._population:
            return None
        self._population[candidate.fingerprint] = candidate
        return candidate


def _varied(ranked: list[Candidate], count: int) -> list[Candidate]:
    """The best, passing over near twins: a batch of those would teach the model one thing."""
    chosen: list[Candidate] = []
    for candidate in ranked[: 8 * count]:
        if len(chosen) < count and all(_distance(candidate, other) > 1 for other in chosen):
            chosen.append(candidate)
    return chosen + [each for each in ranked[:count] if each not in chosen][: count - len(chosen)]


def _distance(a: Candidate, b: Candidate) -> int:
    return sum(
        key not in b.choices or b.choices[key].value != c.value for key, c in a.choices.items()
    )
