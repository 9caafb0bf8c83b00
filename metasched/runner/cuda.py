"""Measuring on a GPU, while other processes compile the candidates that come next."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from metasched.codegen.cuda import pipeline
from metasched.codegen.cuda.nvrtc import require_nvrtc
from metasched.ir.workload import Workload
from metasched.runner.builders import Builders, Built, Generate, build
from metasched.runner.cuda_bench import CudaBench
from metasched.runner.host_lock import HostLock
from metasched.runner.local import LocalRunner
from metasched.schedule.trace import Trace
from metasched.target.devices import bus_address, ordinal_for
from metasched.target.host import usable_cores
from metasched.target.target import Target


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
        super().__init__(workload, target, inputs, seed, CudaBench, lock)
        job = partial(build, generate, workload, target, self._dims)
        # One core is left to the process that feeds the GPU.
        self._builders = Builders(job, max(usable_cores() - 1, 1), self._build_limit)

    def expect(self, traces: Sequence[Trace]) -> None:
        self._builders.start([trace.to_json() for trace in traces])

    def close(self) -> None:
        self._builders.close()
        super().close()

    def _built(self, trace: Trace, deadline: float) -> Built:
        return self._builders.take(trace.to_json(), deadline)
