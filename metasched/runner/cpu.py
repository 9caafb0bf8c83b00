"""Measuring on the CPU. Every core compiles, and none does while a kernel runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from metasched.codegen import pipeline
from metasched.codegen.program import Program
from metasched.ir.nodes import Const
from metasched.runner.cpu_bench import Built, CpuBench
from metasched.runner.host_lock import QUIET, HostLock
from metasched.runner.local import LocalRunner
from metasched.runtime.jit import loadable_object
from metasched.schedule.schedule import Schedule, Trace
from metasched.target.host import usable_cores
from metasched.target.target import Target
from metasched.workload import Workload

Generate = Callable[[Schedule, Target], Program]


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
        self._quiet = HostLock(QUIET)
        job = partial(_build, generate)
        super().__init__(workload, target, inputs, seed, CpuBench, HostLock(), job, usable_cores())

    @contextmanager
    def _exclusive_use(self, deadline: float) -> Iterator[bool]:
        """The lock is kept afterwards, since compiling would disturb another tuner's timing too."""
        with self._builders.paused():
            alone = self._lock.hold(deadline)
        # The builders go on while a search finishes its thought.
        with self._quiet.turn(deadline) as quiet, self._builders.paused():
            yield alone and quiet


def _build(
    generate: Generate, workload: Workload, target: Target, dims: Mapping[str, int], trace: str
) -> Built:
    program = generate(Trace.from_json(trace, workload).replay(), target)
    fixed = replace(program, source="", scratch_bytes=Const(program.scratch_at(dims)))
    return Built(fixed, loadable_object(program.source, target))
