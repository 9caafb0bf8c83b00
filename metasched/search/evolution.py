"""Evolutionary search: which candidates to measure next."""

import bisect
import itertools
import math
import random
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any

from metasched.cost_model.forest import Forest
from metasched.cost_model.learned import CostModel
from metasched.errors import ScheduleError
from metasched.rules.space import DesignSpace
from metasched.schedule.traces.choices import Key
from metasched.search.candidate import Candidate, as_candidate, without_collection
from metasched.search.crossover import combinations, transplants
from metasched.search.edits import edits_of
from metasched.search.mutators import decisions_of, mutate, neighbours
from metasched.search.priors import shipped_prior

# In standard deviations. A few trials are bold, since now and then the model is far off.
_OPTIMISM, _BOLD_OPTIMISM, _BOLD_SHARE = 1, 4, 0.15
_FRESH_SHARE = 0.2
_GENERATIONS = 3
_PARENTS = 8
_OTHER_ALGORITHMS = 3
_POPULATION = 160
# The space counts as exhausted when this many random draws in a row give nothing new.
_FRUITLESS_DRAWS = 200
_MOST_NEIGHBOURS = 96


class Evolution:
    """`rejections` counts, by cause, the decisions at which a rule met a refusal.

    The `prior` is by default the shipped one.
    """

    def __init__(self, space: DesignSpace, rng: random.Random, prior: Forest | None = None) -> None:
        self.prior = prior or shipped_prior(space.target)
        self.model = CostModel(self.prior)
        self.rejections: Counter[str] = Counter()
        self._space, self._rng = space, rng
        # Hashes, so that a long search keeps little of each trial.
        self._taken: set[int] = set()
        self._derived: set[int] = set()
        self._fastest: list[tuple[float, Candidate]] = []
        self._population: dict[Hashable, Candidate] = {}
        self._pending: dict[Hashable, Candidate] = {}
        self._latest: deque[Candidate] = deque(maxlen=_PARENTS)
        self._centre: Candidate | None = None
        self._around: list[Candidate] = []
        self._edits: dict[Candidate, list[Candidate]] = {}

    def observe(self, candidate: Candidate, latency: float | None) -> None:
        self.take([candidate])
        self._pending.pop(candidate.fingerprint, None)
        if latency is not None:
            self.model.add(candidate.features, latency)
            bisect.insort(self._fastest, (latency, candidate), key=itemgetter(0))
            del self._fastest[_PARENTS:]
            self._latest.appendleft(candidate)

    def take(self, candidates: Iterable[Candidate | None]) -> list[Candidate]:
        """Those that no one has taken yet. They will not be proposed."""
        new = []
        for candidate in filter(None, candidates):
            self._population.pop(candidate.fingerprint, None)
            if (key := hash(candidate.fingerprint)) not in self._taken:
                self._taken.add(key)
                new.append(candidate)
        self._pending |= {each.fingerprint: each for each in new}
        return new

    def pass_over(self, candidates: Iterable[Candidate]) -> None:
        """These were taken, but will get no trial."""
        for candidate in candidates:
            self._pending.pop(candidate.fingerprint, None)

    def populate(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if hash(candidate.fingerprint) not in self._taken:
                self._population.setdefault(candidate.fingerprint, candidate)

    def adopt(self, seeds: Iterable[Mapping[Key, Any]], deadline: float) -> list[Candidate]:
        """The candidates nearest to these decisions, the most promising first."""
        return self.ranked(filter(None, [self._derive(each, deadline, None) for each in seeds]))

    def is_derived(self, candidate: Candidate, deadline: float) -> bool:
        """Whether the rules make it from its decisions. One written by hand is not theirs."""
        if candidate.is_derived:
            return True
        try:
            schedule = self._space.derive(decisions_of(candidate.choices), None, deadline)
            return as_candidate(schedule, self._space.target).fingerprint == candidate.fingerprint
        except TimeoutError:
            return bool(candidate.choices)
        except ScheduleError:
            return False

    def propose(self, count: int, effort: int, deadline: float) -> list[Candidate]:
        """Up to `count` new candidates, from about `effort` derived ones. None means exhaustion."""
        edited = self._edit_the_fastest(count, deadline)
        return edited + self._evolve(count - len(edited), effort, deadline)

    def _evolve(self, count: int, effort: int, deadline: float) -> list[Candidate]:
        with without_collection():
            if effort:
                for _ in range(_GENERATIONS):
                    self._breed(math.ceil(effort / _GENERATIONS), deadline)
                self._cross_over(count, deadline)
            for _ in range(_FRUITLESS_DRAWS):
                if len(self._population) >= count or time.monotonic() > deadline:
                    break
                self._derive({}, deadline, self._rng)
        ranked = self.ranked(self._population.values())
        survivors = [*_leader_of_each_algorithm(ranked), *ranked[:_POPULATION]]
        self._population = {each.fingerprint: each for each in survivors}
        return self._take_best(survivors, count)

    def descend(self, count: int, deadline: float) -> list[Candidate]:
        """The most promising of those one decision away from the fastest, until none is left."""
        if self._fastest and self._centre is not (centre := self._fastest[0][1]):
            steps = list(neighbours(centre.choices))
            steps = self._rng.sample(steps, min(len(steps), _MOST_NEIGHBOURS))
            with without_collection():
                near = [self._candidate(each, deadline, None) for each in steps]
            self._centre, self._around = centre, list(filter(None, near))
        edits = self._edits_of(self._centre, deadline) if self._centre else []
        return self._take_best(self._around + edits, count)

    def _edit_the_fastest(self, count: int, deadline: float) -> list[Candidate]:
        """A fixed part of a batch: half if the leader is not the rules', and one for a runner-up.

        A schedule is often written by hand because the estimate misjudges it, so its edits would
        never get a trial if they had to outrank the rules' candidates.
        """
        self._edits = {each: self._edits[each] for _, each in self._fastest if each in self._edits}
        for place, (_, candidate) in enumerate(self._fastest):
            share = (count + 1) // 2 if place == 0 else min(count - 1, 1)
            if edited := self._take_best(self._edits_of(candidate, deadline), share):
                return edited
        return []

    def _edits_of(self, candidate: Candidate, deadline: float) -> list[Candidate]:
        """The legal ones. The rules' own candidates have none, since their decisions mutate."""
        if candidate not in self._edits:
            traces = [] if self.is_derived(candidate, deadline) else edits_of(candidate.trace)
            self._edits[candidate] = legal = []
            with without_collection():
                for trace in self._rng.sample(traces, min(len(traces), _MOST_NEIGHBOURS)):
                    if time.monotonic() > deadline:
                        break
                    with suppress(ScheduleError):
                        legal.append(as_candidate(self._space.replay(trace), self._space.target))
        return self._edits[candidate]

    def _take_best(self, candidates: list[Candidate], count: int) -> list[Candidate]:
        """Where the model is unsure counts too, so an untried algorithm comes before a new tile."""
        unique = {x.fingerprint: x for x in candidates if hash(x.fingerprint) not in self._taken}
        left, pending = list(unique.values()), [x.features for x in self._pending.values()]
        is_bold = [self._rng.random() < _BOLD_SHARE for _ in range(count)]
        optimism = [_BOLD_OPTIMISM if each else _OPTIMISM for each in sorted(is_bold)]
        chosen = self.model.choose([each.features for each in left], optimism, pending)
        return self.take([left[place] for place in chosen])

    def _breed(self, count: int, deadline: float) -> None:
        """From the fastest so far, the very fastest several times, and the most promising."""
        fastest = [each for _, each in self._fastest if each.choices]
        ranked = self.ranked(self._population.values())
        promising = (
            ranked[: _PARENTS // 2] + _leader_of_each_algorithm(ranked)[1:][:_OTHER_ALGORITHMS]
        )
        parents = fastest + fastest[:2] + fastest[:1] + promising
        for _ in range(count):
            if not parents or self._rng.random() < _FRESH_SHARE:
                self._derive({}, deadline, self._rng)
            else:
                self._derive(mutate(self._rng.choice(parents).choices, self._rng), deadline, None)

    def _cross_over(self, count: int, deadline: float) -> None:
        """One trial then tunes several stages, and the model tells what each change was worth."""
        if not (self._fastest and (leader := self._fastest[0][1]).choices):
            return
        # Another algorithm has other stages under the same numbers.
        measured = dict.fromkeys([*(each for _, each in self._fastest), *self._latest])
        donors = [x for x in measured if x.features.algorithm == leader.features.algorithm]
        new = (x for x in transplants(leader, donors) if _key_of(x) not in self._derived)
        for decisions in itertools.islice(new, 2 * count):
            self._derive(decisions, deadline, None)
        ranked = self.ranked([*donors, *self._population.values()])
        for decisions in combinations(leader, ranked, count, self._rng):
            self._derive(decisions, deadline, None)

    def ranked(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        listed = list(candidates)
        scores = self.model.predict([each.features for each in listed])
        return [listed[n] for n in sorted(range(len(scores)), key=scores.__getitem__)]

    def _derive(
        self, decisions: Mapping[Key, Any], deadline: float, rng: random.Random | None
    ) -> Candidate | None:
        """The candidate for these decisions joins the population, if it is valid and new."""
        if decisions:
            if (key := _key_of(decisions)) in self._derived:
                return None
            self._derived.add(key)
        candidate = self._candidate(decisions, deadline, rng)
        if not candidate or hash(candidate.fingerprint) in self._taken:
            return None
        known = self._population.setdefault(candidate.fingerprint, candidate)
        return candidate if known is candidate else None

    def _candidate(
        self, decisions: Mapping[Key, Any], deadline: float, rng: random.Random | None
    ) -> Candidate | None:
        try:
            schedule = self._space.derive(decisions, rng, deadline)
            return as_candidate(schedule, self._space.target, is_derived=True)
        except TimeoutError:
            return None
        except ScheduleError as error:
            self.rejections[str(error).partition("\n")[0]] += 1
            return None


def _key_of(decisions: Mapping[Key, Any]) -> int:
    return hash(tuple(decisions.items()))


def _leader_of_each_algorithm(ranked: list[Candidate]) -> list[Candidate]:
    """They stay and breed, since an algorithm looks slow until its tiles have been fitted."""
    leaders: dict[Hashable, Candidate] = {}
    for candidate in ranked:
        leaders.setdefault(candidate.features.algorithm, candidate)
    return list(leaders.values())[:_PARENTS]
