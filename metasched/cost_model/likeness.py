"""How far the errors in two schedules' expected times go together, before either is measured.

An error is the logarithm of the measured time over the expected one. Each constant here is the
standard deviation of one cause of errors. All but the workload's were chosen near the values
under which the data set's held-out errors are likeliest.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metasched.cost_model.features import Features, Numbers

# Parts with like values err alike, each in proportion to its share of the time.
_OF_A_PART = 0.11
_OF_AN_ALGORITHM = 0.15
# All expected differences may be too large or too small, and so may all the prior's corrections.
_OF_THE_SCALE, _OF_THE_CORRECTIONS = 0.35, 0.35
# All schedules of a workload share a factor, of which nothing is known.
_OF_A_WORKLOAD = 10

# A value is coded by its logarithm. A difference counts up to a factor of e.
_STEPS = 16
_SMALLEST_VALUE = 0.02
_STEPS_TO_FORGET = 10 * _STEPS
_USUAL_SECONDS = 1e-4


class Expected(NamedTuple):
    """What the prior says of a schedule. `shares` are its parts' of its `time`."""

    time: float
    correction: float
    shares: Numbers
    codes: list[bytes]
    algorithm: Hashable
    workload: int = 0

    @classmethod
    def of(cls, features: Features, time: float, seconds: Numbers) -> "Expected":
        logarithms = np.log(np.maximum(features.values, 0) + _SMALLEST_VALUE)
        codes = [row.tobytes() for row in np.rint(_STEPS * logarithms).astype(np.int16)]
        correction = math.log(time / features.estimate)
        return cls(time, correction, seconds / time, codes, features.algorithm)


def covariances(rows: Sequence[Expected], columns: Sequence[Expected]) -> Numbers:
    def alike(keys: list[Hashable]) -> NDArray[np.bool_]:
        numbers = _numbered(keys)
        return np.equal.outer(numbers[: len(rows)], numbers[len(rows) :])

    def products(values: list[float]) -> Numbers:
        return np.multiply.outer(values[: len(rows)], values[len(rows) :])

    both = [*rows, *columns]
    result: Numbers = _OF_A_PART**2 * _likeness_of_parts(rows, columns)
    result += _OF_AN_ALGORITHM**2 * alike([(x.workload, x.algorithm) for x in both])
    result += _OF_THE_SCALE**2 * products([math.log(x.time / _USUAL_SECONDS) for x in both])
    result += _OF_THE_CORRECTIONS**2 * products([x.correction for x in both])
    result += _OF_A_WORKLOAD**2 * alike([x.workload for x in both])
    return result


def _likeness_of_parts(rows: Sequence[Expected], columns: Sequence[Expected]) -> Numbers:
    """Summed over all pairs of parts. So a trial that changes several stages teaches of each."""
    left, right = _Distinct(rows), _Distinct(columns)
    distances = np.zeros((len(left.codes), len(right.codes)), np.int16)
    varies = np.ptp(np.concatenate([left.codes, right.codes]), axis=0) > 0
    for ours, theirs in zip(left.codes.T[varies], right.codes.T[varies], strict=True):
        distances += np.minimum(np.abs(np.subtract.outer(ours, theirs)), _STEPS)
    likeness = np.exp(distances / -_STEPS_TO_FORGET)
    return right.by_schedule(left.by_schedule(likeness).T).T


class _Distinct:
    """The different parts of some schedules. Most are shared, since a mutation changes few."""

    def __init__(self, schedules: Sequence[Expected]) -> None:
        every = [code for each in schedules for code in each.codes]
        self.codes = np.array([np.frombuffer(code, np.int16) for code in dict.fromkeys(every)])
        self._places = _numbered(every)
        self._shares = np.concatenate([each.shares for each in schedules])
        self._starts = np.cumsum([0, *(len(each.codes) for each in schedules[:-1])])

    def by_schedule(self, by_part: Numbers) -> Numbers:
        weighted = by_part[self._places] * self._shares[:, None]
        summed: Numbers = np.add.reduceat(weighted, self._starts)
        return summed


def _numbered(keys: Sequence[Hashable]) -> NDArray[np.intp]:
    """In the order of their first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
