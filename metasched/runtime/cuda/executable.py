"""A CUDA program, loaded and ready to be launched with addresses."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from metasched.codegen.cuda.program import CudaProgram, KernelCall
from metasched.errors import BoundsError
from metasched.integers import round_up
from metasched.ir.algebra import index
from metasched.ir.nodes import Const, Node
from metasched.lazy import cached_property
from metasched.runtime.bounds import copying_inputs, located
from metasched.runtime.cuda.device import Device, Module, download, fill
from metasched.schedule.gpu.teams import Block
from metasched.workload import Workload

ALIGNMENT = 256


class Plan(NamedTuple):
    """For one set of dims. `scratch_offsets` lie in one allocation of `scratch_bytes`."""

    dims: Mapping[str, int]
    grids: list[Block]
    scratch_offsets: list[int]
    scratch_bytes: int


class CudaExecutable:
    """Use it inside `device.current()`. `buffers` are the inputs, outputs and prepared buffers."""

    def __init__(self, program: CudaProgram, code: bytes, device: Device) -> None:
        self.program, self.device = program, device
        kernels = {each.name: each.shared_bytes for each in program.prepare + program.run}
        self._module = Module(device, code, kernels)

    @cached_property
    def scratch_bytes(self) -> Node:
        """A plan's, as an expression of the dims."""
        lines = [index.ceildiv(size, Const(ALIGNMENT)) for size in self.program.scratch_bytes]
        return index.weighted_sum((each, ALIGNMENT) for each in lines)

    def plan(self, dims: Mapping[str, int]) -> Plan:
        sizes = [round_up(size, ALIGNMENT) for size in self.program.scratch_sizes(dims)]
        *offsets, total = itertools.accumulate(sizes, initial=0)
        return Plan(dims, [each.blocks(dims) for each in self.program.run], offsets, total)

    def prepare(self, buffers: Sequence[int], stream: int) -> None:
        for kernel in self.program.prepare:
            self._launch(kernel, kernel.blocks({}), buffers, {}, stream)

    def run(self, buffers: Sequence[int], scratch: int, plan: Plan, stream: int) -> None:
        """It only queues the work. `raise_failure` must follow."""
        addresses = [*buffers, *(scratch + offset for offset in plan.scratch_offsets)]
        if self.program.failures:
            fill(addresses[-1], 0, 4, stream)
        for kernel, grid in zip(self.program.run, plan.grids, strict=True):
            self._launch(kernel, grid, addresses, plan.dims, stream)

    def raise_failure(self, scratch: int, plan: Plan, stream: int) -> None:
        """It waits for the stream only if the workload has bounds checks."""
        if self.program.failures:
            status = np.zeros(1, np.int32)
            download(status, scratch + plan.scratch_offsets[-1], stream)
            if status[0]:
                raise BoundsError(self.program.failures[status[0] - 1])

    def _launch(
        self,
        kernel: KernelCall,
        grid: Block,
        addresses: Sequence[int],
        dims: Mapping[str, int],
        stream: int,
    ) -> None:
        arguments = [*(addresses[n] for n in kernel.buffers), *(dims[n] for n in kernel.dims)]
        self._module.launch(kernel.name, grid, kernel.block, arguments, stream)


def located_on_gpu(
    error: BoundsError, workload: Workload, plan: Plan, buffers: Sequence[int], stream: int
) -> BoundsError:
    """Only the inputs that decide the index are downloaded."""
    read = copying_inputs(
        workload, plan.dims, lambda array, slot: download(array, buffers[slot], stream)
    )
    return located(error, workload, plan.dims, read)
