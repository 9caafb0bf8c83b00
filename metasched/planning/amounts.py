"""Amounts of tuning, and the shares of a budget that are set aside."""

import math
from typing import NamedTuple, Self

LEAST_SECONDS = 3.0
"""A search computes a reference and a first choice, so a shorter one would do little else."""

_LEAST_TRIALS = 8
_SHARE_OF_OTHER_SIZES = 0.3
_SECONDS_TO_COMPILE_TWO = 0.5
_USUAL_SHARE_OF_FINALS, _LARGEST_SHARE_OF_FINALS = 0.07, 0.25


class Amount(NamedTuple):
    """Of a budget, or of what was spent. Infinity stands for no limit."""

    trials: float
    seconds: float

    @classmethod
    def limited_to(cls, trials: int | None, seconds: float | None) -> Self:
        return cls(math.inf if trials is None else trials, math.inf if seconds is None else seconds)

    @property
    def limits(self) -> tuple[int | None, float | None]:
        trials = None if self.trials == math.inf else int(self.trials)
        return trials, None if self.seconds == math.inf else self.seconds

    @property
    def has_limit(self) -> bool:
        return min(self) < math.inf

    @property
    def searches(self) -> float:
        """How many it is enough for."""
        return min(self.trials / _LEAST_TRIALS, self.seconds / LEAST_SECONDS)

    def less(self, spent: "Amount") -> "Amount":
        return Amount(self.trials - spent.trials, self.seconds - spent.seconds)

    def part(self, share: float) -> "Amount":
        trials = self.trials if self.trials == math.inf else math.ceil(share * self.trials)
        return Amount(trials, self.seconds if self.seconds == math.inf else share * self.seconds)


def share_of_other_sizes(budget: Amount, workloads: int) -> float:
    """For workloads with dims. It is 0 unless both parts are enough for their searches."""
    own_part = (1 - _SHARE_OF_OTHER_SIZES) * budget.searches
    is_enough = own_part >= workloads and _SHARE_OF_OTHER_SIZES * budget.searches >= 1
    return _SHARE_OF_OTHER_SIZES if is_enough else 0


def finals_seconds(workloads: int, budget_seconds: float) -> float:
    """The part of a model's last round. It is 0 if even two finalists each would take too much."""
    wanted = wanted_for_finals(workloads, budget_seconds)
    return wanted if wanted <= _LARGEST_SHARE_OF_FINALS * budget_seconds else 0


def wanted_for_finals(workloads: int, tuning_seconds: float) -> float:
    """For a round that ends a tuning of this length."""
    needed = 1.1 * _SECONDS_TO_COMPILE_TWO * workloads
    return max(needed, _USUAL_SHARE_OF_FINALS * tuning_seconds)
