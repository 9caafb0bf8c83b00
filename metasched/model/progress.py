"""What the tuning of a model reports as it goes, and at its end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from metasched.ir.workload import Workload


class WorkloadProgress(NamedTuple):
    """`share` is of the model's time. `trials` and `best` include what was stored."""

    workload: Workload
    layers: int
    share: float
    trials: int
    best: float | None


@dataclass(frozen=True, slots=True)
class ModelProgress:
    """`trials` and `seconds` are this call's. `workloads` has the largest share first."""

    workloads: Sequence[WorkloadProgress]
    trials: int
    seconds: float
    target: str

    @property
    def latency(self) -> float | None:
        """The sum of the layers' best times. None until all have one."""
        times = [each.best and each.best * each.layers for each in self.workloads]
        return None if None in times else sum(filter(None, times))
