"""How well foreseen times rank the measured schedules of workloads."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metasched.cost_model.features import Numbers
from metasched.cost_model.forest import Forest
from metasched.cost_model.pairs import Pairs
from metasched.cost_model.samples import Samples


class Scores(NamedTuple):
    """The speeds of the first choice and of the best of the first five are shares of the best's.

    `loss` is the ranking objective's, which is steadier than those two.
    """

    first: float
    five: float
    correlation: float
    loss: float


def scores_of(foreseen: Numbers, samples: Samples) -> Scores:
    latencies = samples.latencies
    speeds = (latencies.min() / latencies)[np.argsort(foreseen, kind="stable")]
    correlation = 0.0
    if len(set(foreseen)) > 1 and len(set(latencies)) > 1:
        correlation = float(np.corrcoef(_ranks(foreseen), _ranks(latencies))[0, 1])
    loss = Pairs([samples]).loss(foreseen)
    return Scores(float(speeds[0]), float(speeds[:5].max()), correlation, loss)


def _ranks(values: Numbers) -> Numbers:
    """Equal values share the mean of their ranks."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def mean_of(scores: Sequence[Scores]) -> Scores:
    firsts, fives, correlations, losses = zip(*scores, strict=True)
    geometric, plain = statistics.geometric_mean, statistics.fmean
    return Scores(geometric(firsts), geometric(fives), plain(correlations), plain(losses))


def judged(forest: Forest, workloads: Sequence[Samples]) -> Scores:
    return mean_of([scores_of(forest.times(each.features), each) for each in workloads])
