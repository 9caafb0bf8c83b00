"""XGBoost, trained during a search on how far its measurements were from what was expected."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metasched.cost_model.features import Features
from metasched.cost_model.forest import Forest

_FEWEST_SAMPLES = 12
_MOST_SAMPLES = 1024
_GROWTH_BEFORE_TRAINING = 0.12
_TREES = 40
# One thread, so that none is still spinning when the next kernel is timed.
_PARAMETERS = {
    "max_depth": 4,
    "eta": 0.2,
    "min_child_weight": 0.3,
    "lambda": 0.5,
    "colsample_bynode": 0.5,
    "max_bin": 48,
    "nthread": 1,
}
_BORROWED_WEIGHT = 0.3
_FORECASTS_JUDGED = 64
# As if a few forecasts of this variance had been half right.
_DOUBT = 0.05


class _Sample(NamedTuple):
    features: Features
    expected: float
    latency: float

    @property
    def error(self) -> float:
        return math.log(self.latency / self.expected)


class CostModel:
    """Before any measurement it expects the estimate, as the `prior` corrects it.

    It corrects that in turn, as far as its earlier corrections have come true.
    """

    def __init__(self, prior: Forest | None = None) -> None:
        self._prior = prior
        self._samples: deque[_Sample] = deque(maxlen=_MOST_SAMPLES)
        self._borrowed: list[list[_Sample]] = []
        self._untrained = 0
        self._booster: Any = None
        self._forecasts: deque[tuple[float, float]] = deque(maxlen=_FORECASTS_JUDGED)
        self._trust = 0.5

    @property
    def is_trained(self) -> bool:
        return self._booster is not None

    def add(self, features: Features, latency: float) -> None:
        self._samples += self._as_samples([(features, latency)])
        self._untrained += 1

    def borrow(self, measured: Sequence[tuple[Features, float]]) -> None:
        """Measurements of one other workload on the same hardware."""
        if measured:
            self._borrowed.append(self._as_samples(measured))

    def train(self) -> None:
        """Learn from the samples, if there are enough new ones to matter."""
        own = list(self._samples)
        count = len(own) + sum(map(len, self._borrowed))
        due = not self.is_trained or self._untrained >= max(_GROWTH_BEFORE_TRAINING * len(own), 4)
        if count < _FEWEST_SAMPLES or not due:
            return
        import xgboost

        if self.is_trained:
            self._judge(own[-self._untrained :])
        groups = [(own, 1.0), *((each, _BORROWED_WEIGHT) for each in self._borrowed)]
        errors, weights = np.concatenate([_targets(*each) for each in groups if each[0]], axis=1)
        rows = _matrix([sample.features for samples, _ in groups for sample in samples])
        data = xgboost.DMatrix(rows, errors, weight=weights, nthread=1)
        self._booster, self._untrained = xgboost.train(_PARAMETERS, data, _TREES), 0

    def predict(self, features: Sequence[Features]) -> list[float]:
        """Latencies, up to one factor that all share."""
        expected = self._expected(features)
        if self.is_trained and features:
            expected = expected * np.exp(self._trust * self._corrections(features))
        return [float(latency) for latency in expected]

    def _expected(self, features: Sequence[Features]) -> Any:
        estimates = np.array([each.estimate for each in features])
        if self._prior is None:
            return estimates
        return estimates * np.exp(self._prior.predict([each.values for each in features]))

    def _as_samples(self, measured: Sequence[tuple[Features, float]]) -> list[_Sample]:
        expected = self._expected([features for features, _ in measured])
        return [
            _Sample(features, float(own), latency)
            for (features, latency), own in zip(measured, expected, strict=True)
        ]

    def _corrections(self, features: Sequence[Features]) -> Any:
        return self._booster.inplace_predict(_matrix(features), validate_features=False)

    def _judge(self, unseen: list[_Sample]) -> None:
        """The trust is the slope of the true errors against the foreseen ones."""
        foreseen = self._corrections([each.features for each in unseen])
        actual = np.array([each.error for each in unseen])
        self._forecasts += zip(foreseen - foreseen.mean(), actual - actual.mean(), strict=True)
        agreement = sum(a * b for a, b in self._forecasts) + _DOUBT / 2
        variance = sum(a * a for a, _ in self._forecasts) + _DOUBT
        self._trust = float(np.clip(agreement / variance, 0.1, 1))


def _targets(samples: list[_Sample], weight: float) -> Any:
    """What matters is the order among a workload's fast schedules, not the error that all share."""
    errors = np.array([each.error for each in samples])
    latencies = np.array([each.latency for each in samples])
    weights = latencies.min() / latencies
    return np.stack([errors - np.average(errors, weights=weights), weight * weights])


def _matrix(features: Sequence[Features]) -> Any:
    return np.log1p(np.array([each.values for each in features], np.float64)).astype(np.float32)
