"""Fitting trees that rank the schedules of a workload, by correcting the analytic estimate.

The objective is pairwise. Of two schedules, the faster should get the lower score, and the more
surely the further their times lie apart. So a difference that noise explains teaches next to
nothing, and the scores come out as logarithms of time, up to one factor for each workload.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xgboost
from numpy.typing import NDArray

from metasched.cost_model.forest import Forest
from metasched.cost_model.relative import NAMES
from samples import Samples

TREES = 300
_DEPTH = 6
_PARAMETERS = {
    "max_depth": _DEPTH,
    "eta": 0.05,
    "min_child_weight": 3,
    "lambda": 10,
    "subsample": 0.7,
    "colsample_bytree": 0.5,
    "max_bin": 64,
    "seed": 0,
}
# The odds that one of two schedules is the faster are the ratio of their times to this power.
_SHARPNESS = 4

Numbers = NDArray[np.float64]


class _Pairs(NamedTuple):
    """`first` and `second` are rows. `chances` are that the first is the slower."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    chances: Numbers
    weights: Numbers

    def slopes(self, scores: Numbers, _: Any) -> tuple[Numbers, Numbers]:
        """The cross-entropy's first and second derivatives by each row's score."""
        foreseen = _chance(scores[self.first] - scores[self.second])
        slope = self.weights * (foreseen - self.chances)
        curvature = self.weights * np.maximum(foreseen * (1 - foreseen), 0.05)

        def summed(rows: NDArray[np.intp], values: Numbers) -> Numbers:
            return np.bincount(rows, values, len(scores)).astype(np.float64)

        gradient = summed(self.first, slope) - summed(self.second, slope)
        return gradient, summed(self.first, curvature) + summed(self.second, curvature)


def fitted(workloads: Sequence[Samples], trees: int = TREES) -> Forest:
    """It gives the logarithm of the factor by which a schedule's estimate should be corrected."""
    values = np.concatenate([each.values for each in workloads])
    estimated = np.concatenate([_scores(each.estimates) for each in workloads])
    data = xgboost.DMatrix(values, base_margin=estimated)
    booster = xgboost.train(_PARAMETERS, data, trees, obj=_pairs_in(workloads).slopes)
    return Forest.of_booster(booster, NAMES, _DEPTH, scale=1 / _SHARPNESS)


def _pairs_in(workloads: Sequence[Samples]) -> _Pairs:
    """A pair counts for more the nearer its faster schedule is to the workload's best."""
    parts, start = [], 0
    for each in workloads:
        count, scores = len(each.latencies), _scores(each.latencies)
        first, second = np.triu_indices(count, 1)
        speeds = each.latencies.min() / each.latencies
        weights = np.maximum(speeds[first], speeds[second]) ** 2 * 4 / count
        chances = _chance(scores[first] - scores[second])
        parts.append((start + first, start + second, chances, weights))
        start += count
    return _Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _scores(seconds: Numbers) -> Numbers:
    ratios: Numbers = seconds / seconds.min()
    return _SHARPNESS * np.log(ratios)


def _chance(difference: Numbers) -> Numbers:
    return 0.5 + 0.5 * np.tanh(difference / 2)
