"""What a model is fitted to, and judged by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metasched.cost_model.features import Features

FEWEST_SCHEDULES = 6
"""A workload with fewer says too little about their order."""

FEWEST_WORKLOADS = 8
"""Of a team's model, including those that are held out."""


class Samples(NamedTuple):
    """Measured schedules of one workload on one target."""

    workload_key: str
    features: Sequence[Features]
    latencies: NDArray[np.float64]
