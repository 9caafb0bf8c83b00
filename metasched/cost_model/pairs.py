"""The ranking objective: of two schedules of a workload, the faster should be foreseen as faster.

The further their times lie apart, the surer that is. So a difference that noise explains teaches
next to nothing, and what is foreseen comes out as times, up to one factor for each workload.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from metasched.cost_model.features import Numbers
from metasched.cost_model.samples import Samples

SHARPNESS = 4
"""The odds that one of two schedules is the faster are the ratio of their times to this power."""

_LEAST_CURVATURE = 0.05


class Pairs:
    """A pair counts for more the nearer its faster schedule is to the workload's best.

    The methods take a foreseen time for each schedule of all the workloads, in order.
    """

    def __init__(self, workloads: Sequence[Samples]) -> None:
        firsts, seconds, weights, start = [], [], [], 0
        for each in workloads:
            count, speeds = len(each.latencies), each.latencies.min() / each.latencies
            first, second = np.triu_indices(count, 1)
            firsts.append(start + first)
            seconds.append(start + second)
            weights.append(np.maximum(speeds[first], speeds[second]) ** 2 * 4 / count)
            start += count
        self._first, self._second, self._weights = map(np.concatenate, (firsts, seconds, weights))
        self._chances = self._chances_by(np.concatenate([each.latencies for each in workloads]))

    def loss(self, times: Numbers) -> float:
        """The mean divergence of the foreseen chances from the measured ones. 0 is perfect."""
        true, foreseen = (
            np.clip(x, 1e-6, 1 - 1e-6) for x in (self._chances, self._chances_by(times))
        )
        divergence = true * np.log(true / foreseen)
        divergence += (1 - true) * np.log((1 - true) / (1 - foreseen))
        return float(np.average(divergence, weights=self._weights))

    def slopes(self, times: Numbers) -> tuple[Numbers, Numbers]:
        """The summed loss's first and second derivatives by each `SHARPNESS * log(time)`."""
        foreseen = self._chances_by(times)
        slope = self._weights * (foreseen - self._chances)
        curvature = self._weights * np.maximum(foreseen * (1 - foreseen), _LEAST_CURVATURE)

        def summed(rows: NDArray[np.intp], values: Numbers) -> Numbers:
            return np.bincount(rows, values, len(times)).astype(np.float64)

        gradient = summed(self._first, slope) - summed(self._second, slope)
        return gradient, summed(self._first, curvature) + summed(self._second, curvature)

    def _chances_by(self, times: Numbers) -> Numbers:
        """That the first of each pair is the slower."""
        scores = SHARPNESS * np.log(times)
        chances: Numbers = 0.5 + 0.5 * np.tanh((scores[self._first] - scores[self._second]) / 2)
        return chances
