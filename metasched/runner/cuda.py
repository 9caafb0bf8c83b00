"""Measuring on a GPU, while other processes compile the candidates that come next."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from metasched.codegen.cuda import pipeline
from metasched.codegen.cuda.nvrtc import compile_cubin, require_nvrtc
from metasched.codegen.cuda.program import CudaProgram
from metasched.errors import ScheduleError
from metasched.runner.cuda_bench import Built, CudaBench
from metasched.runner.host_lock import HostLock
from metasched.runner.local import LocalRunner
from metasched.schedule.schedule import Schedule, Trace
from metasched.target.devices import bus_address, ordinal_for
from metasched.target.host import usable_cores
from metasched.target.target import Target
from metasched.workload import Workload

Generate = Callable[[Schedule, Target], CudaProgram]

_MOST_SPILLED_BYTES = 1024


class CudaRunner(LocalRunner):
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
        lock = HostLock(f".{bus_address(ordinal_for(target.gpu))}")
        require_nvrtc()
        # One core is left to the process that feeds the GPU.
        builders = max(usable_cores() - 1, 1)
        job = partial(_build, generate)
        super().__init__(workload, target, inputs, seed, CudaBench, lock, job, builders)

    def _exclusive_use(self, deadline: float) -> AbstractContextManager[bool]:
        return self._lock.turn(deadline)


def _build(
    generate: Generate, workload: Workload, target: Target, dims: Mapping[str, int], trace: str
) -> Built:
    program = generate(Trace.from_json(trace, workload).replay(), target)
    cubin = compile_cubin(program.source, target.gpu.sm)
    spilled = max((usage.spilled_bytes for usage in cubin.usage.values()), default=0)
    if spilled > _MOST_SPILLED_BYTES:
        raise ScheduleError(f"a thread runs out of registers, and spills {spilled} bytes")
    return Built(program.fixed_at(dims), cubin.code)
