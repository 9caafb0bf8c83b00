"""Growing trees with XGBoost that rank a workload's schedules, by correcting each part's estimate.

A schedule's time is the sum of its parts'. So what is learned of one stage serves that stage in
every workload, and each part takes its share of the blame for a pair that is ranked wrongly.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost

from metasched.cost_model.features import Numbers, Parts
from metasched.cost_model.forest import DEPTH, Forest
from metasched.cost_model.pairs import SHARPNESS, Pairs
from metasched.cost_model.samples import Samples

_PARAMETERS = {
    "max_depth": DEPTH,
    "eta": 0.07,
    "min_child_weight": 3,
    "lambda": 10,
    "subsample": 0.7,
    "colsample_bytree": 0.5,
    "max_bin": 64,
    "base_score": 0,
    "seed": 0,
}


def fitted(workloads: Sequence[Samples], base: Forest, trees: int) -> Forest:
    """The new trees alone. They correct what `base` gives."""
    parts = Parts([features for each in workloads for features in each.features])
    pairs, expected = Pairs(workloads), base.seconds_of(parts)

    def objective(scores: Numbers, _: Any) -> tuple[Numbers, Numbers]:
        seconds = expected * np.exp(scores / SHARPNESS)
        times = parts.times(seconds)
        shares = seconds / times[parts.owners]
        gradient, curvature = pairs.slopes(times)
        return gradient[parts.owners] * shares, curvature[parts.owners] * shares

    booster = xgboost.train(_PARAMETERS, xgboost.DMatrix(parts.values), trees, obj=objective)
    return Forest.of_booster(booster, base.names).scaled(1 / SHARPNESS)
