"""When a search stops."""

from __future__ import annotations

import math
import time
from numbers import Integral, Real

from metasched.errors import ArgumentError
from metasched.planning.amounts import Amount

_LEAST_PATIENCE = 64
_IMPROVEMENT = 0.98


class Budget:
    """It starts when it is made. With neither limit, it ends when the search stops improving."""

    def __init__(self, trials: int | None, seconds: float | None) -> None:
        if trials is not None and (
            isinstance(trials, bool) or not isinstance(trials, Integral) or trials < 0
        ):
            raise ArgumentError(f"trials must be a whole number, 0 or more, not {trials!r}")
        if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < 1e9):
            raise ArgumentError(f"seconds must be a positive number, not {seconds!r}")
        self.trials, self.seconds = trials, seconds
        self._start = time.monotonic()
        self.deadline = self._start + (math.inf if seconds is None else seconds)
        self._used = self._improved_at = 0
        self._to_beat = math.inf

    @property
    def amount(self) -> Amount:
        return Amount.limited_to(self.trials, self.seconds)

    @property
    def has_limit(self) -> bool:
        return self.trials is not None or self.seconds is not None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def trials_left(self) -> float:
        if self.trials is not None:
            return self.trials - self._used
        if self.seconds is not None:
            return math.inf
        return self._improved_at + max(_LEAST_PATIENCE, self._improved_at // 2) - self._used

    @property
    def share_left(self) -> float:
        """Of whichever limit is nearest."""
        trials = (
            1
            if self.trials_left == math.inf
            else self.trials_left / max(self._used + self.trials_left, 1)
        )
        return min(trials, self.seconds_left / self.seconds if self.seconds else 1)

    def part(self, share: float, trials_used: int = 0) -> Budget | None:
        """This share of what is left, starting now. None if that is nothing."""
        trials = None if self.trials is None else math.ceil(share * (self.trials - trials_used))
        seconds = None if self.seconds is None else share * self.seconds_left
        is_empty = any(limit is not None and limit <= 0 for limit in (trials, seconds))
        return None if is_empty else Budget(trials, seconds)

    def spend(self, best: float | None) -> None:
        """Count one trial, after which this is the best latency."""
        self._used += 1
        if best is not None and best < self._to_beat:
            self._improved_at, self._to_beat = self._used, best * _IMPROVEMENT
