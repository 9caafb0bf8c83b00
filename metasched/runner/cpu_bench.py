"""Running CPU candidates in the measuring process, on a machine whose speed comes and goes."""

import math
import resource
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from metasched.codegen.program import Program
from metasched.runner.bench import Bench, Timing
from metasched.runner.data import Example, runs_between_restores
from metasched.runner.restoring import Restorer
from metasched.runtime.arrays import Array, address_of, aligned_copy
from metasched.runtime.executable import Executable, addresses, words
from metasched.runtime.memory import bytes_of, machine_memory
from metasched.target.target import Target
from metasched.workload import Workload

_LEAST_ALLOWANCE = 2 << 30
_ADDRESS_SPACE_PER_THREAD = 16 << 20
# NumPy's large arrays start this far into a cache line, and the best schedule depends on that.
_USUAL_MISALIGNMENT = 16
# At some addresses, scratch competes with other data for a cache, which may cost a third more.
_SCRATCH_PLACES, _PLACE_BYTES = 16, 5 * 4096 + 5 * 64

_YARDSTICK = -1
_LONGEST_YARDSTICK = 0.03
_SUDDEN = 1.2
_GRADUAL = 1.04
_BEYOND_NOISE = 3
_OUTCLASSED = 0.7
_CONTENDER = 1.04
_MOST_BURSTS = 3


class Built(NamedTuple):
    program: Program
    code: bytes

    @property
    def identity(self) -> bytes:
        return self.code + words([self.program.scratch_at({}), *self.program.prepared_bytes])


class CpuBench(Bench):
    def __init__(self, workload: Workload, target: Target, example: Example):
        super().__init__(workload, target, example)
        # In place, so that only one copy of each stays.
        for slot, tensor in enumerate(workload.inputs):
            if not tensor.constant:
                example.inputs[slot] = aligned_copy(example.inputs[slot], _USUAL_MISALIGNMENT)
        self._restorers: list[Restorer] = []
        for number, slot in workload.updated_slots.items():
            old = example.inputs[slot]
            self._outputs[number] = aligned_copy(old, _USUAL_MISALIGNMENT)
            self._restorers.append(Restorer(self._outputs[number], old))
        self._most_runs = runs_between_restores(workload)
        self._loaded: dict[int, tuple[Callable[[int], None], list[Array]]] = {}
        self._scratch_place = 0
        self._yardstick: float | None = None
        self._slowdowns = deque([1.0], maxlen=7)
        tensors = [*workload.inputs, *(t for each in workload.definitions for t in each.outputs)]
        allowance = _LEAST_ALLOWANCE + 8 * bytes_of(workload, tensors, example.dims)
        _limit_growth(min(allowance, machine_memory()) + target.threads * _ADDRESS_SPACE_PER_THREAD)

    def load(self, slot: int, built: Built) -> None:
        self._loaded.pop(slot, None)
        executable, dims = Executable(built.program, built.code), self._example.dims
        room_to_move = _SCRATCH_PLACES * _PLACE_BYTES
        scratch = executable.new_scratch(built.program.scratch_at(dims) + room_to_move)
        prepared = executable.new_prepared()
        for memory in (scratch, *prepared):  # As floats, these bytes are NaN.
            memory.fill(255)
        buffers = addresses([*self._example.inputs, *self._outputs, *prepared])
        executable.prepare(buffers, address_of(scratch))
        scratch.fill(255)
        run = partial(executable.run, buffers, words(list(dims.values())))
        self._loaded[slot] = run, [scratch, *prepared]

    def first_run(self, slot: int) -> float:
        self._example.expectation.poison(self._outputs)
        seconds = self._seconds_of(slot, 1)
        for each in self._restorers:
            each.note_changes()
        return seconds

    def time(self, slot: int, first: float, best: float | None) -> Timing:
        """An earlier kernel runs after each burst, as a yardstick of the machine's speed.

        A lasting change in that speed is taken out of the latency. A sudden loss voids the burst.
        """
        if min(first, self._yardstick or first) > _LONGEST_YARDSTICK:
            return super().time(slot, first, best)
        calm: list[Timing] = []
        void: list[Timing] = []
        for _ in range(_MOST_BURSTS):
            timing = super().time(slot, first, best)
            if best and timing.latency > _BEYOND_NOISE * best:
                return timing._replace(latency=timing.latency / self._lately)
            if slowdown := self._slowdown():
                calm.append(timing._replace(latency=timing.latency / slowdown))
                if best and min(calm).latency > _CONTENDER * best:
                    break
            else:
                void.append(timing)
                self._rest()
        timing = statistics.median_high(calm) if calm else min(void)
        # Each change of yardstick adds the error of one comparison to all later ones.
        if self._yardstick is None or timing.latency < _OUTCLASSED * self._yardstick:
            self._loaded[_YARDSTICK] = self._loaded[slot]
            self._yardstick = min(self._reading(), self._reading()) / self._lately
        return timing

    def _next_turn(self) -> None:
        self._scratch_place = (self._scratch_place + 1) % _SCRATCH_PLACES

    @property
    def _lately(self) -> float:
        return statistics.median_low(self._slowdowns)

    def _reading(self) -> float:
        return self._burst(_YARDSTICK, 0).latency

    def _slowdown(self) -> float | None:
        """Against the start of the search. None if it is sudden, or there is no yardstick yet."""
        if self._yardstick is None:
            return None
        now = self._reading() / self._yardstick
        self._slowdowns.append(now)
        return None if now > _SUDDEN * self._lately else min(now, self._lately * _GRADUAL)

    def _seconds_each(self, slot: int, repeats: int) -> float:
        batches = math.ceil(repeats / min(self._most_runs, repeats))
        runs, seconds = math.ceil(repeats / batches), 0.0
        for _ in range(batches):
            for each in self._restorers:
                each.restore()
            seconds += self._seconds_of(slot, runs)
        return seconds / (batches * runs)

    def _seconds_of(self, slot: int, repeats: int) -> float:
        run, (scratch, *_) = self._loaded[slot]
        address = address_of(scratch) + self._scratch_place * _PLACE_BYTES
        start = time.perf_counter()
        for _ in range(repeats):
            run(address)
        return time.perf_counter() - start


def _limit_growth(allowance: int) -> None:
    """A candidate that takes far more memory than its tensors then fails, and nothing else does."""
    if sys.platform == "linux":
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        present, hard = resource.getrlimit(resource.RLIMIT_AS)
        if present == resource.RLIM_INFINITY or mapped + allowance < present:
            resource.setrlimit(resource.RLIMIT_AS, (mapped + allowance, hard))
