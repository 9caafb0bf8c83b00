"""The data set as today's features: each trace is replayed, and described as a search would."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_set import Measured, parts_in, read_part
from metasched.errors import ScheduleError
from metasched.search.candidate import as_candidate, without_collection

_FEWEST_SCHEDULES = 6


class Samples(NamedTuple):
    """The schedules of one workload on one target, in the order in which they were measured."""

    workload_key: str
    family: str
    target_key: str
    values: NDArray[np.float32]
    estimates: NDArray[np.float64]
    latencies: NDArray[np.float64]


def samples_in(folder: Path) -> list[Samples]:
    with ProcessPoolExecutor() as pool:
        return [each for part in pool.map(samples_of_part, parts_in(folder)) for each in part]


def samples_of_part(part: Path) -> list[Samples]:
    described = map(_described, read_part(part))
    return [each for each in described if len(each.latencies) >= _FEWEST_SCHEDULES]


def _described(measured: Measured) -> Samples:
    features, latencies = [], []
    for record in measured.records:
        if record.latency and not record.noisy:
            with without_collection(), suppress(ScheduleError):
                features.append(as_candidate(record.trace.replay(), measured.target).features)
                latencies.append(record.latency)
    values = np.array([each.values for each in features], np.float32)
    estimates = np.array([each.estimate for each in features])
    names = measured.workload_key, measured.family, measured.target.key
    return Samples(*names, values, estimates, np.array(latencies))
