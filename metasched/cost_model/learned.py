"""XGBoost, trained on how far measurements were from the analytic estimate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metasched.cost_model.features import Features

_FEWEST_SAMPLES = 16
_MOST_SAMPLES = 2048
_TREES = 48
# One thread, so that none is still spinning when the next kernel is timed.
_PARAMETERS = {"max_depth": 4, "eta": 0.15, "min_child_weight": 0.5, "max_bin": 64, "nthread": 1}


class CostModel:
    """Until it is trained, it gives the estimate."""

    def __init__(self) -> None:
        self._samples: list[tuple[Features, float]] = []
        self._trained_on = 0
        self._booster: Any = None

    @property
    def is_trained(self) -> bool:
        return self._booster is not None

    def add(self, features: Features, latency: float) -> None:
        self._samples.append((features, latency))

    def train(self) -> None:
        """Learn from the samples, if there are enough new ones to matter."""
        if len(self._samples) < max(_FEWEST_SAMPLES, self._trained_on * 1.05):
            return
        import xgboost

        features, measured = zip(*self._samples[-_MOST_SAMPLES:], strict=True)
        latencies = np.array(measured)
        errors = np.log(latencies / [each.estimate for each in features])
        # What matters is the order among the fast ones.
        data = xgboost.DMatrix(
            _matrix(features), errors, weight=latencies.min() / latencies, nthread=1
        )
        self._booster = xgboost.train(_PARAMETERS, data, _TREES)
        self._trained_on = len(self._samples)

    def predict(self, features: Sequence[Features]) -> list[float]:
        """Latencies, in seconds."""
        estimates = np.array([each.estimate for each in features])
        if self._booster is not None and features:
            estimates = estimates * np.exp(self._booster.inplace_predict(_matrix(features)))
        return [float(latency) for latency in estimates]


def _matrix(features: Sequence[Features]) -> Any:
    return np.log1p(np.array([each.values for each in features], np.float64)).astype(np.float32)
