"""Measuring on the CPU. Each candidate is compiled in its turn, so nothing else runs meanwhile."""

import resource
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from metasched.codegen import pipeline
from metasched.codegen.program import Program
from metasched.ir.workload import Workload
from metasched.runner.bench import Bench
from metasched.runner.data import Example
from metasched.runner.host_lock import HostLock
from metasched.runner.local import LocalRunner
from metasched.runtime.arrays import address_of
from metasched.runtime.executable import Executable, addresses, words
from metasched.runtime.memory import bytes_of, machine_memory
from metasched.schedule.schedule import Schedule
from metasched.schedule.trace import Trace
from metasched.target.target import Target

Generate = Callable[[Schedule, Target], Program]

_LEAST_ALLOWANCE = 2 << 30
_ADDRESS_SPACE_PER_THREAD = 16 << 20


class CpuRunner(LocalRunner):
    """`generate` makes a schedule's code. It must pickle."""

    def __init__(
        self,
        workload: Workload,
        target: Target,
        *,
        inputs: Sequence[Any] | None = None,
        seed: int = 0,
        generate: Generate = pipeline.generate,
    ) -> None:
        target.require_runs_here()
        super().__init__(workload, target, inputs, seed, partial(CpuBench, generate), HostLock())

    def expect(self, traces: Sequence[Trace]) -> None:
        """Compiling ahead would take a core from the kernel that is being timed."""

    def _built(self, trace: Trace, deadline: float) -> str:
        return trace.to_json()


class CpuBench(Bench):
    def __init__(self, generate: Generate, workload: Workload, target: Target, example: Example):
        super().__init__(workload, target, example)
        self._generate = generate
        self._loaded: dict[int, tuple[Callable[[], None], object]] = {}
        tensors = [*workload.inputs, *(t for each in workload.definitions for t in each.outputs)]
        allowance = _LEAST_ALLOWANCE + 8 * bytes_of(workload, tensors, example.dims)
        _limit_growth(min(allowance, machine_memory()) + target.threads * _ADDRESS_SPACE_PER_THREAD)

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

    def _seconds_each(self, slot: int, repeats: int) -> float:
        run, _ = self._loaded[slot]
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        return (time.perf_counter() - start) / repeats


def _limit_growth(allowance: int) -> None:
    """A candidate that takes far more memory than its tensors then fails, and nothing else does."""
    if sys.platform == "linux":
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        with suppress(ValueError):  # A lower limit is in force already.
            resource.setrlimit(resource.RLIMIT_AS, (mapped + allowance,) * 2)
