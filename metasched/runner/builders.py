"""Processes that lower and compile CUDA candidates ahead of their turn."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from metasched.codegen.cuda.nvrtc import compile_cubin
from metasched.codegen.cuda.program import CudaProgram
from metasched.errors import ScheduleError
from metasched.ir.workload import Workload
from metasched.runner.failures import reply_within
from metasched.runner.process import MeasuringProcess
from metasched.schedule.schedule import Schedule
from metasched.schedule.trace import Trace
from metasched.target.target import Target

Generate = Callable[[Schedule, Target], CudaProgram]

_MOST_SPILLED_BYTES = 1024


class Built(NamedTuple):
    program: CudaProgram
    code: bytes


def build(
    generate: Generate, workload: Workload, target: Target, dims: Mapping[str, int], trace: str
) -> Built:
    program = generate(Trace.from_json(trace, workload).replay(), target)
    cubin = compile_cubin(program.source, target.gpu.sm)
    spilled = max((usage.spilled_bytes for usage in cubin.usage.values()), default=0)
    if spilled > _MOST_SPILLED_BYTES:
        raise ScheduleError(f"a thread runs out of registers, and spills {spilled} bytes")
    return Built(program.fixed_at(dims), cubin.code)


class Builders:
    """Up to `count` processes, started as they are needed. Each works on one trace at a time."""

    def __init__(self, job: Callable[[str], Built], count: int, limit: float) -> None:
        self._job, self._count, self._limit = job, count, limit
        self._waiting: list[str] = []
        self._busy: dict[str, MeasuringProcess] = {}
        self._idle: list[MeasuringProcess] = []

    def start(self, traces: Sequence[str]) -> None:
        """They take the place of all earlier ones, which will not be asked for."""
        for trace in self._busy.keys() - set(traces):
            self._busy.pop(trace).close()
        self._waiting = [trace for trace in traces if trace not in self._busy]
        self._hand_out()

    def take(self, trace: str, deadline: float) -> Built:
        if trace not in self._busy:
            with suppress(ValueError):
                self._waiting.remove(trace)
            self._assign(trace)
        process = self._busy.pop(trace)
        self._idle.append(process)
        try:
            built: Built = reply_within(
                process, "building it", self._limit, deadline, lambda: self._idle.pop().close()
            )
        finally:
            self._hand_out()
        return built

    def close(self) -> None:
        for process in [*self._busy.values(), *self._idle]:
            process.close()
        self._waiting, self._busy, self._idle = [], {}, []

    def _hand_out(self) -> None:
        while self._waiting and len(self._busy) < self._count:
            self._assign(self._waiting.pop(0))

    def _assign(self, trace: str) -> None:
        self._busy[trace] = self._idle.pop() if self._idle else MeasuringProcess()
        self._busy[trace].send("call", self._job, trace)
