"""`emulate`: a GPU's kernel, run on the CPU."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from metasched.codegen.cuda.program import CudaProgram
from metasched.errors import ArgumentError, BoundsError, TargetError, out_of_memory
from metasched.ir.nodes import ONE
from metasched.ir.sizes import tensor_shape
from metasched.lazy import cached_property
from metasched.runtime import arrays as exchange
from metasched.runtime.arrays import Array, address_of, aligned_empty
from metasched.runtime.bounds import located
from metasched.runtime.cuda.device import argument_table
from metasched.runtime.cuda.generated import GeneratedKernel
from metasched.runtime.kernel import Kernel
from metasched.runtime.memory import bytes_of, require_memory
from metasched.schedule.schedule import Schedule
from metasched.schedule.variants import Ranges, checked_variants
from metasched.target.target import Target, as_target
from metasched.testing.emulator import EmulatedModule, Region
from metasched.testing.traffic import Traffic
from metasched.workload import typical_dims

# So that an access that strays from one buffer does not land in the next.
_GAP_BYTES = 1 << 20
_BYTES = np.dtype(np.uint8)
# For each unit of a buffer that is written, the emulator notes who touched it last.
_HISTORY_BYTES = 16


def emulate(
    schedule: Schedule,
    target: str | Target = "cuda/sm_90",
    *,
    variants: Sequence[tuple[Schedule, Ranges]] = (),
) -> Kernel:
    """A kernel that runs the schedule's CUDA source on the CPU. It needs g++, and no GPU.

    A call raises `EmulationError` at a race, an access that is out of bounds or misaligned, a read
    of shared memory that is unwritten or still being copied to, a divergent barrier, shuffle or
    instruction of a warp, or undefined arithmetic.
    """
    if not isinstance(schedule, Schedule):
        raise ArgumentError(f"emulate takes a Schedule, not {type(schedule).__name__}")
    if (target := as_target(target)).kind != "cuda":
        raise TargetError(f"only GPUs are emulated, not {target}; use one such as 'cuda/sm_90'")
    return EmulatedKernel.of(checked_variants(schedule, variants), target)


def count_traffic(
    schedule: Schedule, target: str | Target = "cuda/sm_90", dims: Mapping[str, int] | None = None
) -> list[Traffic]:
    """For each kernel, the bank conflicts and uncoalesced accesses of its first block.

    Only that block runs, on inputs of zeros. Dims are by default the typical ones.
    """
    kernel, workload = emulate(schedule, target), schedule.workload
    assert isinstance(kernel, EmulatedKernel)
    sizes, traffic = typical_dims(workload) | dict(dims or {}), list[Traffic]()
    inputs = [np.zeros(tensor_shape(workload, x, sizes), x.dtype.numpy) for x in workload.inputs]
    outputs = [_poisoned(tensor_shape(workload, x, sizes), x.dtype.numpy) for x in workload.outputs]
    program = kernel._program
    launched = [replace(x, grid=(ONE, ONE, ONE)) for x in program.run if 0 not in x.blocks(sizes)]
    first_blocks = replace(program, prepare=(), run=tuple(launched))
    run_emulated(first_blocks, kernel._module, inputs, outputs, sizes, traffic)
    return traffic


class EmulatedKernel(GeneratedKernel):
    def __call__(
        self, /, *arrays: Any, out: Any = None, dims: Mapping[str, int] | None = None, **named: Any
    ) -> Any:
        if named:
            arrays = self._by_position(arrays, named)
        try:
            return self._call(arrays, out, dims)
        except MemoryError as error:
            raise out_of_memory(error, "emulating", self.workload.name) from None

    def _call(self, arrays: tuple[Any, ...], out: Any, dims: Mapping[str, int] | None) -> Any:
        given = self._with_bound(arrays, self._bound)
        inputs = list(map(self._on_host, given, range(len(given))))
        sizes = self._sizes_for(inputs, dims)
        results = self._results.chosen(arrays, out, lambda n: aligned_empty(*sizes.outputs[n]))
        destinations = self._results.views(results, sizes.outputs)
        outputs = [_poisoned(*each) for each in sizes.outputs]
        for number, slot in self.workload.updated_slots.items():
            outputs[number][...] = inputs[slot]
        try:
            run_emulated(self._program, self._module, inputs, outputs, sizes.dims)
        except BoundsError as error:
            raise located(error, self.workload, sizes.dims, inputs.__getitem__) from None
        for destination, output in zip(destinations, outputs, strict=True):
            destination[...] = output
        if out is None and any(map(exchange.is_torch, arrays)):
            results = self._results.for_torch(results)
        return results[0] if len(results) == 1 else tuple(results)

    @cached_property
    def _module(self) -> EmulatedModule:
        return EmulatedModule(self.source)

    def _compile(self) -> None:
        _ = self._module

    def _with_timers(self) -> NoReturn:
        raise TargetError("an emulated kernel's times say nothing; profile it on the target 'cuda'")

    def _take_bound(self, *, complete: bool) -> None:
        """Each call packs the constants again, so that this code is checked too."""

    def _plan(self, dims: dict[str, int]) -> None:
        workload, program = self.workload, self._program
        written = bytes_of(workload, workload.outputs, dims) + sum(program.scratch_sizes(dims))
        needed = bytes_of(workload, workload.inputs, dims) + (2 + _HISTORY_BYTES) * written
        require_memory(workload, "emulating", needed)


def run_emulated(
    program: CudaProgram,
    module: EmulatedModule,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    dims: Mapping[str, int],
    traffic: list[Traffic] | None = None,
) -> None:
    """The outputs are dense, and written in place."""
    buffers = [_poisoned(array.shape, array.dtype.newbyteorder("=")) for array in inputs]
    for buffer, array in zip(buffers, inputs, strict=True):
        buffer[...] = array
    sizes = [*program.prepared_bytes, *program.scratch_sizes(dims)]
    buffers += [*outputs, *(_poisoned((size,), _BYTES) for size in sizes)]
    if program.failures:
        buffers[-1].fill(0)
    regions = [
        Region(address_of(array), array.nbytes, array.itemsize, slot >= len(inputs))
        for slot, array in enumerate(buffers)
    ]
    for kernel in program.prepare + program.run:
        used = [regions[slot] for slot in kernel.buffers]
        table = argument_table([*(each.address for each in used), *(dims[n] for n in kernel.dims)])
        shape = kernel.blocks(dims), kernel.block, kernel.shared_bytes
        module.launch(kernel.name, *shape, ctypes.addressof(table), used, traffic)
    if program.failures and (status := buffers[-1].view(np.int32)[0]):
        raise BoundsError(program.failures[status - 1])


def _poisoned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """As floats, these bytes are NaN, so that an element left unwritten shows."""
    size = math.prod(shape) * dtype.itemsize
    memory = aligned_empty((size + 2 * _GAP_BYTES,), _BYTES)
    memory[_GAP_BYTES : _GAP_BYTES + size] = 255
    return np.ndarray(shape, dtype, memory, _GAP_BYTES)
