"""Searches among a workload's recorded schedules. They are quick, and all meet the same noise."""

import numpy as np
from numpy.typing import NDArray

from metasched.cost_model.forest import Forest
from metasched.cost_model.learned import CostModel
from metasched.cost_model.samples import Samples

TRIALS = (2, 3, 5, 8, 12)


def speeds_by_prior(samples: Samples, prior: Forest) -> NDArray[np.float64]:
    """If the schedules are tried in the prior's order."""
    order = np.argsort(prior.times(samples.features[1:]), kind="stable") + 1
    return _speeds(samples, [0, *order])


def speeds_by_learning(samples: Samples, prior: Forest, optimism: float) -> NDArray[np.float64]:
    """If each trial refines the model that chooses the next."""
    model, tried, left = CostModel(prior), [0], list(range(1, len(samples.latencies)))
    while left and len(tried) < TRIALS[-1]:
        model.add(samples.features[tried[-1]], samples.latencies[tried[-1]])
        (chosen,) = model.choose([samples.features[each] for each in left], [optimism], [])
        tried.append(left.pop(chosen))
    return _speeds(samples, tried)


def _speeds(samples: Samples, order: list[int]) -> NDArray[np.float64]:
    """After each number of `TRIALS`, as shares of the best recorded schedule's."""
    latencies = samples.latencies
    return np.array([latencies.min() / latencies[order[:count]].min() for count in TRIALS])
