"""Crossover, stage by stage. A stage's decisions stay together, since they were made to suit."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from metasched.schedule.traces.choices import Key
from metasched.search.candidate import Candidate

Decisions = dict[Key, Any]
ByStage = dict[str, Decisions]

_BEST_FEW = 3


def transplants(leader: Candidate, donors: Iterable[Candidate]) -> Iterator[Decisions]:
    """The leader with one stage of a donor's, in each way that is not the donor itself."""
    own = _by_stage(leader)
    for donor in donors:
        if len(different := _differences(own, donor)) > 1:
            yield from (_joined(own | {stage: each}) for stage, each in different.items())


def combinations(
    leader: Candidate, ranked: Sequence[Candidate], count: int, rng: random.Random
) -> list[Decisions]:
    """Children in which several stages change at once, each as a promising candidate has it.

    The first takes every change that is `ranked` before the leader.
    """
    own, leaders_place, gains = _by_stage(leader), ranked.index(leader), ByStage()
    changes: defaultdict[str, list[Decisions]] = defaultdict(list)
    for place, candidate in enumerate(ranked):
        if len(different := _differences(own, candidate)) == 1:
            ((stage, decisions),) = different.items()
            changes[stage].append(decisions)
            if place < leaders_place:
                gains.setdefault(stage, decisions)
    if len(changes) < 2:
        return []
    drawn = [{x: rng.choice(changes[x][:_BEST_FEW]) for x in changes} for _ in range(count - 1)]
    return [_joined(own | each) for each in (gains, *drawn)]


def _differences(own: ByStage, other: Candidate) -> ByStage:
    return {stage: each for stage, each in _by_stage(other).items() if each != own.get(stage)}


def _by_stage(candidate: Candidate) -> ByStage:
    """The built-in rules start each decision's name with its stage's number."""
    stages: ByStage = {}
    for key, choice in candidate.choices.items():
        stages.setdefault(key[0].partition(".")[0], {})[key] = choice.value
    return stages


def _joined(stages: ByStage) -> Decisions:
    return {key: value for decisions in stages.values() for key, value in decisions.items()}
