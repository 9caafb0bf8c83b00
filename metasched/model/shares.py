"""What each of a model's workloads is expected to take, before any is measured."""

import math
from collections.abc import Mapping

from metasched.cache import remembered
from metasched.planning.amounts import LEAST_SECONDS
from metasched.runtime.programs import surroundings
from metasched.search.budget import Budget
from metasched.target.target import Target
from metasched.workload import Workload


def estimated_seconds(workload: Workload, target: Target) -> float:
    def estimate() -> bytes:
        from metasched.backends.space import design_space
        from metasched.search.candidate import as_candidate
        from metasched.search.untuned import likeliest_schedule

        likely = likeliest_schedule(design_space(workload, target))
        return repr(float(as_candidate(likely, target).features.estimate)).encode()

    return float(remembered(["estimate", workload.key, *surroundings(target)], estimate))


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
