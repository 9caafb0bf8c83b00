"""The runner for this machine's own hardware."""

from collections.abc import Sequence
from typing import Any

from metasched.ir.workload import Workload
from metasched.runner.cpu import CpuRunner
from metasched.runner.local import LocalRunner
from metasched.target.target import Target


def local_runner(
    workload: Workload, target: Target, *, inputs: Sequence[Any] | None = None, seed: int
) -> LocalRunner:
    if target.kind == "cpu":
        return CpuRunner(workload, target, inputs=inputs, seed=seed)
    from metasched.runner.cuda import CudaRunner  # Most programs never need it.

    return CudaRunner(workload, target, inputs=inputs, seed=seed)
