"""How well a way of foreseeing times ranks the schedules of workloads that it has not seen."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metasched.cost_model.forest import Forest
from samples import Samples


class Scores(NamedTuple):
    """The speeds of the first choice and of the best of the first five are shares of the best's."""

    first: float
    five: float
    correlation: float


class Judged(NamedTuple):
    samples: Samples
    estimate: Scores
    model: Scores


def scores_of(foreseen: NDArray[np.float64], latencies: NDArray[np.float64]) -> Scores:
    speeds = (latencies.min() / latencies)[np.argsort(foreseen, kind="stable")]
    if len(set(foreseen)) == 1 or len(set(latencies)) == 1:
        return Scores(speeds[0], speeds[:5].max(), 0.0)
    return Scores(
        speeds[0], speeds[:5].max(), np.corrcoef(_ranks(foreseen), _ranks(latencies))[0, 1]
    )


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Equal values share the mean of their ranks."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def mean_of(scores: Sequence[Scores]) -> Scores:
    firsts, fives, correlations = zip(*scores, strict=True)
    geometric = statistics.geometric_mean
    return Scores(geometric(firsts), geometric(fives), statistics.fmean(correlations))


def held_out(
    workloads: Sequence[Samples],
    group_of: Callable[[Samples], str],
    folds: int,
    fit: Callable[[Sequence[Samples]], Forest],
) -> Iterator[Judged]:
    """Each workload, judged by a model that has seen none of its group. One group gives nothing."""
    groups = sorted(set(map(group_of, workloads)))
    for fold in range(min(folds, len(groups)) if len(groups) > 1 else 0):
        hidden = groups[fold::folds]
        forest = fit([each for each in workloads if group_of(each) not in hidden])
        for each in workloads:
            if group_of(each) in hidden:
                corrected = each.estimates * np.exp(forest.predict(each.values))
                both = (scores_of(times, each.latencies) for times in (each.estimates, corrected))
                yield Judged(each, *both)
