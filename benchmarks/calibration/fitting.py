"""Finding the costs under which the estimate comes closest to some probes' times.

Most costs are weights of counts, and are fitted together by least squares on the logarithms of
the times. A few change the counts themselves. Each of those is tried at several values.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from calibration.probes import Probe
from metasched.cost_model.counts import Counts
from metasched.cost_model.cpu_costs import CpuCosts
from metasched.cost_model.cpu_features import stage_counts
from metasched.cost_model.estimate import cycles_of, seconds_of
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import state_of

# Errors beyond this, in the logarithm, count less: no costs make the estimate right everywhere.
_OUTLIER = 0.1
# No timing is taken to be better than this, so that a close fit cannot claim too much.
_LEAST_ERROR = 0.04
# The standard deviation of normal errors, over their median size.
_DEVIATION_PER_MEDIAN = 1.48
_MOST_EVALUATIONS = 40


class Experiment(NamedTuple):
    """Probes, and the costs that they find. `tried` gives the values to try for some."""

    probes: Sequence[Probe]
    weights: Sequence[str]
    tried: Mapping[str, Sequence[float]] = {}
    adjusted: Sequence[str] = ()
    """Weights that are fitted too, but not kept. So their error does not pass to the others."""


class Finding(NamedTuple):
    """Values from `low` to `high` fit about as well: they lie within two standard errors."""

    value: float
    low: float
    high: float
    is_last_tried: bool = False

    def says_little(self, in_use: float) -> bool:
        """Whether the range holds both half and twice the value in use."""
        return self.low <= in_use / 2 and self.high >= in_use * 2


class _Fit(NamedTuple):
    """A weight's scale is the time that it stands for, as a multiple of that in the guess."""

    scales: Any
    loss: float
    variance: float
    jacobian: Any


def estimates(probes: Sequence[Probe], costs: CpuCosts) -> Any:
    """In seconds."""
    return _seconds(_counts(probes, costs), costs)


def with_values(costs: CpuCosts, values: Mapping[str, Any]) -> CpuCosts:
    return replace(costs, **values)


def fit(experiment: Experiment, seconds: Sequence[float], guess: CpuCosts) -> dict[str, Finding]:
    """The costs that the experiment does not name stay as they are in `guess`."""
    probes, weights = experiment.probes, [*experiment.weights, *experiment.adjusted]

    findings = {}
    # The second round tries each with the others near their best.
    for name, values in [*experiment.tried.items()] * 2:
        fits = {
            value: _fit_weights(probes, seconds, with_values(guess, {name: value}), weights)
            for value in values
        }
        # Among equals, the one nearest to the guess wins.
        nearest_first = sorted(values, key=lambda value: abs(value - getattr(guess, name)))
        chosen = min(nearest_first, key=lambda value: round(fits[value].loss, 4))
        highest_loss = fits[chosen].loss + 4 * fits[chosen].variance
        as_good = [value for value in values if fits[value].loss <= highest_loss]
        findings[name] = Finding(chosen, min(as_good), max(as_good), chosen == max(values))
        guess = with_values(guess, {name: chosen})

    best = _fit_weights(probes, seconds, guess, weights)
    # The small ridge gives a vast error to a weight that no probe depends on.
    curvature = best.jacobian.T @ best.jacobian + 1e-12 * np.eye(len(weights))
    errors = np.sqrt(np.diag(np.linalg.inv(curvature)) * best.variance)
    for name, scale, error in zip(experiment.weights, best.scales, errors, strict=False):
        ends = [_scaled(guess, name, max(scale + side * 2 * error, 0)) for side in (-1, 1)]
        findings[name] = Finding(_scaled(guess, name, round(scale, 3)), min(ends), max(ends))
    return findings


def _fit_weights(
    probes: Sequence[Probe], seconds: Sequence[float], guess: CpuCosts, weights: Sequence[str]
) -> _Fit:
    counts = _counts(probes, guess)

    def errors(scales: Any) -> Any:
        pairs = zip(weights, scales.tolist(), strict=True)
        costs = with_values(guess, {name: _scaled(guess, name, scale) for name, scale in pairs})
        return np.log(_seconds(counts, costs) / seconds)

    result = least_squares(
        errors,
        np.ones(len(weights)),
        bounds=(0, np.inf),
        loss="soft_l1",
        f_scale=_OUTLIER,
        max_nfev=_MOST_EVALUATIONS,
    )
    deviation = max(_DEVIATION_PER_MEDIAN * np.median(np.abs(result.fun)), _LEAST_ERROR)
    return _Fit(result.x, 2 * result.cost, deviation**2, result.jac)


def _scaled(costs: CpuCosts, name: str, scale: float) -> float:
    """The value at which this cost takes `scale` times as long."""
    value: float = getattr(costs, name)
    if name.endswith("_per_cycle"):
        return value / scale if scale else math.inf
    return value * scale


def _counts(probes: Sequence[Probe], costs: CpuCosts) -> list[list[Counts]]:
    return [
        stage_counts(summarize(state_of(schedule)), schedule.workload, target, costs)
        for _, schedule, target in probes
    ]


def _seconds(counts: list[list[Counts]], costs: CpuCosts) -> Any:
    cycles = [sum([cycles_of(stage, costs) for stage in stages]) for stages in counts]
    return np.array([seconds_of(each, costs) for each in cycles])
