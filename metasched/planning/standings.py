"""How far the tuning of each of a model's workloads has come, and what more of it might save."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from metasched.record import is_credible

# Of the gap to the model's best arithmetic rate, about this much is ever closed.
_REACHABLE = 0.25
_LEAST_HOPE = 0.02
_TRIALS_TO_HALVE_HOPE = 32
_SETTLED_TRIALS = 64
_SETTLED_GAIN = 0.02


class Due(StrEnum):
    """The slice that a workload is owed, before it has to compete for more."""

    DIRECT = auto()  # One trial without Winograd, so that `compile` finds that form tuned too.
    FIRST = auto()
    FIRST_IF_AMPLE = auto()  # It has a direct schedule, so the others' first trials come before.
    SECOND = auto()  # Its first slice ended before any trial, and a longer one follows at once.
    NOTHING = auto()


class Known(NamedTuple):
    """What is stored of one workload."""

    trials: int
    best: float | None


@dataclass(slots=True)
class Standing:
    """`trials` and `best` include what was stored. `gain` is the share that a slice last saved.

    One that `only_inherits` may use Winograd, and has no trial of its own. Its direct schedule
    would run in place of the untuned one.
    """

    layers: int
    flops: int
    estimate: float
    has_dims: bool = False
    trials: int = 0
    best: float | None = None
    gain: float | None = None
    due: Due = Due.NOTHING
    only_inherits: bool = False
    fruitless_slices: int = 0
    is_exhausted: bool = False
    had_other_sizes: bool = False
    is_busy: bool = False

    def start_from(self, own: Known, direct: Known | None) -> None:
        """`direct` is for the form without Winograd, if the workload allows that."""
        self.trials = own.trials + (direct.trials if direct else 0)
        self.best = own.best or (direct.best if direct else None)
        self.only_inherits = direct is not None and not own.trials
        # A false record would make it seem negligible, so that no slice ever came to it.
        if not (self.best and is_credible(self.best, self.estimate)):
            self.due = Due.DIRECT if direct and not direct.best else Due.FIRST

    @property
    def seconds(self) -> float:
        """In one run of the model."""
        return self.layers * (self.best or self.estimate)

    @property
    def is_settled(self) -> bool:
        return self.trials >= _SETTLED_TRIALS and (self.gain or 0) < _SETTLED_GAIN


def savings(standings: Sequence[Standing]) -> list[float]:
    """How far each might cut the model's time: by its last gain, and by the room that is left."""
    best_rate = max((x.flops / x.best for x in standings if x.best), default=0) or 1

    def saving(each: Standing) -> float:
        room = 1 - min(each.flops / (each.best or each.estimate) / best_rate, 1)
        hope = (each.gain or 0) + _REACHABLE * room + _LEAST_HOPE
        return each.seconds * hope / (1 + each.trials / _TRIALS_TO_HALVE_HOPE)

    return [saving(each) for each in standings]
