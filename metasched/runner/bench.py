"""What runs in the measuring process: checking and timing candidates."""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from metasched.ir.sizes import tensor_shape
from metasched.runner.checker import Expectation
from metasched.runner.data import Example
from metasched.runtime.arrays import aligned_empty
from metasched.target.target import Target
from metasched.workload import Workload

_SAMPLE_SECONDS = 0.0004
_BURST_SECONDS = 0.003
_REST_SECONDS = 0.002
_CLEAR_LOSS = 1.3
_HOPELESS = 20
_LONG_RUN_SECONDS = 0.25


class Timing(NamedTuple):
    latency: float
    spread: float


class WrongAnswerError(Exception):
    pass


class Bench(ABC):
    """Candidates are loaded into numbered slots, so that the finalists can take turns.

    A subclass's `load(slot, ...)` takes what its runner sends.
    """

    def __init__(self, workload: Workload, target: Target, example: Example) -> None:
        self._workload, self._target, self._example = workload, target, example
        self._outputs = [
            aligned_empty(tensor_shape(workload, tensor, example.dims), tensor.dtype.numpy)
            for tensor in workload.outputs
        ]

    @abstractmethod
    def first_run(self, slot: int) -> float:
        """The seconds of one run, into poisoned outputs."""

    def check(self, rounds_more: bool = False) -> None:
        """All meet the looser expectation, so that each can bear witness to any other there."""
        for expectation in dict.fromkeys(map(self._expectation, (rounds_more, True))):
            if problem := expectation.mismatch(self._outputs):
                raise WrongAnswerError(problem)

    def check_elsewhere(self, rounds_more: bool) -> None:
        """After `check`, for a candidate that no other has confirmed."""
        if problem := self._expectation(rounds_more).mismatch_elsewhere(self._outputs):
            raise WrongAnswerError(problem)

    def _expectation(self, rounds_more: bool) -> Expectation:
        loose = self._example.loose_expectation if rounds_more else None
        return loose or self._example.expectation

    def time(self, slot: int, first: float, best: float | None) -> Timing:
        """A clear loser is timed only briefly."""
        if first > _LONG_RUN_SECONDS or (best and first > _HOPELESS * max(best, _SAMPLE_SECONDS)):
            return Timing(first, 0)
        return self._burst(slot, _CLEAR_LOSS * best if best else math.inf)

    def take_turns(self, slots: Sequence[int], seconds: float) -> list[Timing]:
        end = time.perf_counter() + seconds
        samples: dict[int, list[float]] = {slot: [] for slot in slots}
        while not samples[slots[0]] or time.perf_counter() < end:
            for slot in slots:
                samples[slot].append(self._burst(slot, 0).latency)
            self._rest()
            self._next_turn()
        return [_summary(samples[slot]) for slot in slots]

    def _burst(self, slot: int, to_beat: float) -> Timing:
        """It ends after two samples if neither is below `to_beat`."""
        # The first calls also warm the caches and wake the threads.
        once = self._seconds_each(slot, 1)
        samples = [once] if once > _BURST_SECONDS else []
        if once < _SAMPLE_SECONDS:
            once = self._seconds_each(slot, math.ceil(_SAMPLE_SECONDS / once))
        repeats = math.ceil(_SAMPLE_SECONDS / once)
        while len(samples) < 2 or (
            min(samples) < to_beat and sum(samples) * repeats < _BURST_SECONDS
        ):
            samples.append(self._seconds_each(slot, repeats))
        return _summary(samples)

    def _next_turn(self) -> None:
        """Vary what is chance in real use, so that no finalist keeps its luck for a whole round."""
        return

    @staticmethod
    def _rest() -> None:
        """A host may have put two virtual cores on one real one. Sleep lets it choose again."""
        time.sleep(_REST_SECONDS)

    @abstractmethod
    def _seconds_each(self, slot: int, repeats: int) -> float: ...


def _summary(samples: list[float]) -> Timing:
    """Other work on the machine only adds time, so the lower quartile is the steadier figure."""
    ordered = sorted(samples)
    latency = ordered[len(ordered) // 4]
    return Timing(latency, statistics.median(ordered) / latency - 1)
