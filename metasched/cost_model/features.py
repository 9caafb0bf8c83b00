"""A schedule as numbers, read from its nest summary. Nothing is lowered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import Buffer

_MOST_DESCRIBED = 16
_LEAST_SHARE = 0.002

Numbers = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Features:
    """`estimate` is the whole call's, in seconds.

    A part is a stage on a CPU, and a kernel on a GPU. Each part that matters has its estimated
    `seconds` and a row of `values`, the costliest first. Schedules that differ only in their loops
    and memories have the same `algorithm`.
    """

    estimate: float
    seconds: NDArray[np.float64]
    values: NDArray[np.float32]
    algorithm: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, estimate: float, parts: Sequence[tuple[float, Sequence[float]]], width: int
    ) -> Self:
        """Each part has `width` values. With none that matters, a row of zeros stands in."""
        costliest = sorted(parts, key=lambda part: -part[0])[:_MOST_DESCRIBED]
        described = [part for part in costliest if part[0] >= _LEAST_SHARE * estimate]
        seconds, values = zip(*described or [(0.0, [0.0] * width)], strict=True)
        return cls(estimate, np.array(seconds), np.array(values, np.float32))


class Parts:
    """The parts of several schedules in one table. `owners` gives each row's schedule."""

    def __init__(self, schedules: Sequence[Features]) -> None:
        self.values = np.concatenate([each.values for each in schedules])
        self.seconds = np.concatenate([each.seconds for each in schedules])
        self.owners = np.repeat(range(len(schedules)), [len(each.seconds) for each in schedules])
        estimates = np.array([each.estimate for each in schedules])
        self._undescribed = estimates - self.summed(self.seconds)

    def summed(self, of_rows: NDArray[np.floating]) -> NDArray[np.float64]:
        return np.bincount(self.owners, of_rows).astype(np.float64)

    def times(self, seconds: NDArray[np.floating]) -> NDArray[np.float64]:
        """Each schedule's, if its parts take these."""
        times: NDArray[np.float64] = self._undescribed + self.summed(seconds)
        return times


def homes_of(groups: list[Group]) -> dict[Buffer, Storage]:
    """Where each computed buffer is stored."""
    carried = {buffer: storage for group in groups for buffer, storage in group.carried.items()}
    return carried | {
        buffer: storage
        for group in groups
        for id, storage in group.storage.items()
        for buffer in group.nests[id].stage.body.outputs
    }
