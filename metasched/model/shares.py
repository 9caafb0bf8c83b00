"""How a model's budget is shared among its workloads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from metasched.backends.space import design_space
from metasched.search.budget import Budget
from metasched.search.candidate import as_candidate
from metasched.search.slices import LEAST_SECONDS
from metasched.search.untuned import likeliest_schedule
from metasched.target.target import Target
from metasched.workload import Workload

# Of the gap to the model's best arithmetic rate, about this much is ever closed.
_REACHABLE = 0.25
_LEAST_HOPE = 0.02
_TRIALS_TO_HALVE_HOPE = 32
_SETTLED_TRIALS = 64
_SETTLED_GAIN = 0.02


@dataclass(slots=True)
class Standing:
    """`trials` and `best` include what was stored. `gain` is the share that a slice last saved."""

    workload: Workload
    layers: int
    flops: int
    estimate: float
    trials: int = 0
    best: float | None = None
    gain: float | None = None
    fruitless_slices: int = 0
    is_exhausted: bool = False

    @property
    def seconds(self) -> float:
        """In one run of the model."""
        return self.layers * (self.best or self.estimate)

    @property
    def is_settled(self) -> bool:
        return self.trials >= _SETTLED_TRIALS and (self.gain or 0) < _SETTLED_GAIN


def most_promising(candidates: Sequence[Standing], everyone: Sequence[Standing]) -> Standing:
    """Where the model's time should fall most: by the last gain, and by the room that is left."""
    best_rate = max((x.flops / x.best for x in everyone if x.best), default=0) or 1

    def saving(each: Standing) -> float:
        room = 1 - min(each.flops / (each.best or each.estimate) / best_rate, 1)
        hope = (each.gain or 0) + _REACHABLE * room + _LEAST_HOPE
        return each.seconds * hope / (1 + each.trials / _TRIALS_TO_HALVE_HOPE)

    return max(candidates, key=saving)


def estimated_seconds(workload: Workload, target: Target) -> float:
    likely = likeliest_schedule(design_space(workload, target))
    return as_candidate(likely, target).features.estimate


def split_budget(
    workloads: Mapping[Workload, int], trials: int | None, seconds: float | None
) -> dict[Workload, tuple[int | None, float | None]]:
    """In advance, for searches that cannot see each other. The costliest comes first."""
    Budget(trials, seconds)
    weights = {x: math.sqrt(n * estimated_seconds(x, Target())) for x, n in workloads.items()}
    shares = {
        x: weights[x] / sum(weights.values()) for x in sorted(weights, key=lambda x: -weights[x])
    }

    def part(total: float, least: float, share: float) -> float:
        return least + share * max(total - least * len(shares), 0)

    return {
        workload: (
            trials and int(part(trials, 1, share)),
            seconds and part(seconds, LEAST_SECONDS, share),
        )
        for workload, share in shares.items()
    }
