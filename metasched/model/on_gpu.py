"""A model's kernels on a GPU. The weights stay there; a run copies its inputs and outputs."""

import time
from collections.abc import Sequence

import numpy as np

from metasched.errors import BoundsError
from metasched.model.memory import plan_memory
from metasched.model.model import Layer
from metasched.runtime.arrays import Array
from metasched.runtime.cuda.device import DEFAULT_STREAM, Allocation, download, upload, wait
from metasched.runtime.cuda.executable import CudaExecutable
from metasched.runtime.cuda.kernel import executable_of
from metasched.runtime.kernel import Kernel


class OnGpu:
    """The first `inputs` of the `ends` are the model's inputs, and the rest its outputs."""

    def __init__(
        self, layers: Sequence[Layer], kernels: Sequence[Kernel], inputs: int, ends: int
    ) -> None:
        self._names, self._inputs = [layer.name for layer in layers], inputs
        self._executables = list(map(executable_of, kernels))
        self._plans = [each.plan({}) for each in self._executables]
        self._memory = plan_memory(layers, ends, [each.scratch_bytes for each in self._plans])
        self._arguments = list(map(_arguments, layers, self._executables))

    def run(self, ends: Sequence[Array], seconds: list[float] | None = None) -> None:
        """The arrays are dense. Each layer's time is added to the list `seconds`, if given."""
        if not self._executables:
            return
        device = self._executables[0].device
        with device.current(), device.temporaries(DEFAULT_STREAM) as memory:
            base = memory.take(self._memory.size)
            places = {number: memory.take(array.nbytes) for number, array in enumerate(ends)}
            places |= {number: base + offset for number, offset in self._memory.buffers.items()}
            for number, array in enumerate(ends[: self._inputs]):
                upload(places[number], array, DEFAULT_STREAM)
            for step, arguments in enumerate(self._arguments):
                buffers = [places[x] if isinstance(x, int) else x.address for x in arguments]
                started = time.perf_counter()
                self._run(step, buffers, base + self._memory.scratch[step])
                if seconds is not None:
                    wait(DEFAULT_STREAM)
                    seconds.append(time.perf_counter() - started)
            for number in range(self._inputs, len(ends)):
                download(ends[number], places[number], DEFAULT_STREAM)

    def _run(self, step: int, buffers: list[int], scratch: int) -> None:
        executable, plan = self._executables[step], self._plans[step]
        executable.run(buffers, scratch, plan, DEFAULT_STREAM)
        try:
            executable.raise_failure(scratch, plan, DEFAULT_STREAM)
        except BoundsError as error:
            raise BoundsError(f"in layer {self._names[step]!r}, {error}") from None


def _arguments(layer: Layer, executable: CudaExecutable) -> list[int | Allocation]:
    device = executable.device

    def resident(array: Array) -> Allocation:
        memory, dense = Allocation(device, array.nbytes), np.ascontiguousarray(array)
        upload(memory.address, dense, DEFAULT_STREAM)
        wait(DEFAULT_STREAM)
        return memory

    with device.current():
        inputs = [each if isinstance(each, int) else resident(each) for each in layer.inputs]
        prepared = [Allocation(device, size) for size in executable.program.prepared_bytes]
        arguments: list[int | Allocation] = [*inputs, layer.output, *prepared]
        executable.prepare(
            [0 if isinstance(x, int) else x.address for x in arguments], DEFAULT_STREAM
        )
    return arguments
