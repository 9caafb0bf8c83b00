"""What the tuning of a model reports as it goes, and at its end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from metasched.figures import aligned, counted, duration, gained, preformatted
from metasched.workload import Workload, title_of


class WorkloadProgress(NamedTuple):
    """`share` is of the model's time. `trials` and `best` include what was stored."""

    workload: Workload
    layers: int
    share: float
    trials: int
    best: float | None


@dataclass(frozen=True, slots=True)
class ModelProgress:
    """`trials` and `seconds` are this call's. `workloads` has the largest share first.

    `gain` is how many times as fast as the untuned model the tuned one ran in the final round.
    """

    workloads: Sequence[WorkloadProgress] = field(repr=False)
    trials: int
    seconds: float
    target: str
    gain: float | None = None

    @property
    def latency(self) -> float | None:
        """The sum of the layers' best times. None until all have one."""
        times = [each.best and each.best * each.layers for each in self.workloads]
        return None if None in times else sum(filter(None, times))

    def summary(self) -> str:
        tuned = sum(each.best is not None for each in self.workloads)
        state = f"{tuned} of {len(self.workloads)} workloads tuned"
        if self.latency:
            state = f"its layers sum to {duration(self.latency)}"
        effort = f"{counted(self.trials, 'trial')} in {self.seconds:.1f} s"
        return f"{state} after {effort}{gained(self.gain)}"

    def table(self) -> list[str]:
        rows = [
            (workload.key[:8], title_of(workload), layers, f"{share:.1%}", trials, duration(best))
            for workload, layers, share, trials, best in self.workloads
        ]
        return aligned([("KEY", "WORKLOAD", "LAYERS", "SHARE", "TRIALS", "BEST"), *rows])

    def _repr_html_(self) -> str:
        return preformatted(f"A model: {self.summary()}", "\n".join(self.table()))
