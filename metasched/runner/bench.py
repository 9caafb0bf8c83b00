"""What runs in the measuring process: building, checking and timing candidates."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from metasched.codegen.program import Program
from metasched.ir.sizes import tensor_shape
from metasched.ir.workload import Workload
from metasched.runner.data import Example
from metasched.runtime.arrays import address_of, aligned_empty
from metasched.runtime.executable import Executable, addresses, words
from metasched.schedule.schedule import Schedule
from metasched.schedule.trace import Trace
from metasched.target.target import Target

Generate = Callable[[Schedule, Target], Program]

_SAMPLE_SECONDS = 0.0005
_TRIAL_SECONDS = 0.02
_FEWEST_SAMPLES = 4
_CLEAR_LOSS = 1.3
_LONG_RUN_SECONDS = 0.25


class Timing(NamedTuple):
    latency: float
    spread: float


class WrongAnswerError(Exception):
    pass


class Bench:
    """Candidates are loaded into numbered slots, so that the finalists can take turns."""

    def __init__(self, workload: Workload, target: Target, example: Example, generate: Generate):
        self._workload, self._target, self._example = workload, target, example
        self._generate = generate
        self._outputs = [
            aligned_empty(tensor_shape(workload, tensor, example.dims), tensor.dtype.numpy)
            for tensor in workload.outputs
        ]
        self._loaded: dict[int, tuple[Callable[[], None], object]] = {}

    def load(self, slot: int, trace: str) -> None:
        self._loaded.pop(slot, None)
        schedule = Trace.from_json(trace, self._workload).replay()
        executable = Executable(self._generate(schedule, self._target), self._target)
        dims = self._example.dims
        scratch = executable.new_scratch(executable.scratch_bytes(dims))
        prepared = executable.new_prepared()
        for memory in (scratch, *prepared):  # As floats, these bytes are NaN.
            memory.fill(255)
        buffers = addresses([*self._example.inputs, *self._outputs, *prepared])
        executable.prepare(buffers, address_of(scratch))
        scratch.fill(255)
        run = partial(executable.run, buffers, words(list(dims.values())), address_of(scratch))
        self._loaded[slot] = run, (scratch, prepared)

    def first_run(self, slot: int) -> float:
        self._example.expectation.poison(self._outputs)
        return self._seconds_each(slot, 1)

    def check(self) -> None:
        if problem := self._example.expectation.mismatch(self._outputs):
            raise WrongAnswerError(problem)

    def time(self, slot: int, first: float, best: float | None) -> Timing:
        """A clear loser is timed only briefly."""
        if first > _LONG_RUN_SECONDS:
            return Timing(first, 0)
        repeats = self._repeats(slot)
        samples: list[float] = []
        while len(samples) < _FEWEST_SAMPLES or sum(samples) * repeats < _TRIAL_SECONDS:
            samples.append(self._seconds_each(slot, repeats))
            if best and len(samples) > 1 and min(samples) > _CLEAR_LOSS * best:
                break
        return _summary(samples)

    def take_turns(self, slots: Sequence[int], seconds: float) -> list[Timing]:
        end = time.perf_counter() + seconds
        repeats = {slot: 2 * self._repeats(slot) for slot in slots}
        samples: dict[int, list[float]] = {slot: [] for slot in slots}
        while not samples[slots[0]] or time.perf_counter() < end:
            for slot in slots:
                samples[slot].append(self._seconds_each(slot, repeats[slot]))
        return [_summary(samples[slot]) for slot in slots]

    def _repeats(self, slot: int) -> int:
        """Also warms the caches and wakes the threads."""
        once = self._seconds_each(slot, 1)
        if once < _SAMPLE_SECONDS:
            once = self._seconds_each(slot, math.ceil(_SAMPLE_SECONDS / once))
        return math.ceil(_SAMPLE_SECONDS / once)

    def _seconds_each(self, slot: int, repeats: int) -> float:
        run, _ = self._loaded[slot]
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        return (time.perf_counter() - start) / repeats


def _summary(samples: list[float]) -> Timing:
    """Other work on the machine only adds time, so the lower quartile is the steadier figure."""
    ordered = sorted(samples)
    latency = ordered[len(ordered) // 4]
    return Timing(latency, statistics.median(ordered) / latency - 1)
