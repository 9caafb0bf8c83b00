"""A model's kernels on a GPU. The weights stay there; a run copies its inputs and outputs."""

import itertools
import threading
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from metasched.errors import ArgumentError, BoundsError
from metasched.ir.nodes import Const
from metasched.runtime.arrays import Array
from metasched.runtime.cuda.device import DEFAULT_STREAM, Allocation, Device, download, upload, wait
from metasched.runtime.cuda.executable import CudaExecutable, located_on_gpu
from metasched.runtime.cuda.graphs import Graph, Stream
from metasched.runtime.cuda.kernel import executable_of
from metasched.runtime.engine.blocks import Memory
from metasched.runtime.engine.layer import Layer
from metasched.runtime.engine.network import Network
from metasched.runtime.engine.plan import plan_network


class _Workspace(NamedTuple):
    """`places` are by buffer, `scratch` by layer, and `graphs` by their last layer."""

    memory: list[Allocation]
    places: dict[int, int]
    scratch: list[int]
    stream: Stream
    graphs: dict[int, Graph]


class OnGpu:
    """Runs take turns, since each has the whole GPU to work for it."""

    def __init__(self, network: Network) -> None:
        if network.states:
            raise ArgumentError("a model with state runs only on a CPU")
        layers = network.layers
        self._names, self._inputs = [layer.name for layer in layers], len(network.inputs)
        self._workloads = [layer.workload for layer in layers]
        self._executables = list(map(executable_of, network.layer_kernels))
        self._plans = [each.plan({}) for each in self._executables]
        self._memory = plan_network(network, [Const(each.scratch_bytes) for each in self._plans])
        self._values = self._memory.table.values(())
        self._arguments = list(map(_arguments, layers, self._executables))
        self._lock = threading.Lock()
        self._workspace: _Workspace | None = None

    def run(
        self, ends: Sequence[Array], dims: tuple[int, ...] = (), seconds: list[float] | None = None
    ) -> None:
        if not self._executables:
            return
        device = self._executables[0].device
        with self._lock, device.current():
            self._workspace = space = self._workspace or self._new_workspace(device, ends)
            stream = space.stream.handle
            for number, array in enumerate(ends[: self._inputs]):
                upload(space.places[number], array, stream)
            if seconds is None:
                for last, graph in space.graphs.items():
                    graph.launch()
                    self._raise_failure(space, last)
            else:
                seconds += [self._timed(space, step) for step in range(len(self._names))]
            for number in range(self._inputs, len(ends)):
                download(ends[number], space.places[number], stream)

    @property
    def memory(self) -> Memory:
        raise ArgumentError("a model with state runs only on a CPU")

    def run_at(self, ends: Array, dims: tuple[int, ...] = ()) -> None:
        raise ArgumentError("a model with state runs only on a CPU")

    def _new_workspace(self, device: Device, ends: Sequence[Array]) -> _Workspace:
        *own, shared = held = [
            Allocation(device, size)
            for size in (*(x.nbytes for x in ends), self._values[self._memory.size])
        ]
        places = {number: each.address for number, each in enumerate(own)}
        places |= {
            number: shared.address + self._values[at] for number, at in self._memory.buffers.items()
        }
        scratch = [shared.address + self._values[offset] for offset in self._memory.scratch]
        space = _Workspace(held, places, scratch, Stream(device), {})
        # A graph ends at each layer that checks bounds, since later ones may reuse its status.
        checked = [step for step, each in enumerate(self._executables) if each.program.failures]
        for before, last in itertools.pairwise(sorted({-1, *checked, len(self._names) - 1})):
            work = partial(self._queue, space, range(before + 1, last + 1))
            space.graphs[last] = Graph(device, space.stream.handle, work)
        return space

    def _queue(self, space: _Workspace, steps: Iterable[int]) -> None:
        for step in steps:
            buffers, stream = self._buffers(space, step), space.stream.handle
            self._executables[step].run(buffers, space.scratch[step], self._plans[step], stream)

    def _buffers(self, space: _Workspace, step: int) -> list[int]:
        return [space.places[x] if isinstance(x, int) else x.address for x in self._arguments[step]]

    def _timed(self, space: _Workspace, step: int) -> float:
        started = time.perf_counter()
        self._queue(space, [step])
        self._raise_failure(space, step)
        wait(space.stream.handle)
        return time.perf_counter() - started

    def _raise_failure(self, space: _Workspace, step: int) -> None:
        executable, plan = self._executables[step], self._plans[step]
        try:
            executable.raise_failure(space.scratch[step], plan, space.stream.handle)
        except BoundsError as error:
            named = BoundsError(f"in layer {self._names[step]!r}, {error}")
            workload, buffers = self._workloads[step], self._buffers(space, step)
            raise located_on_gpu(named, workload, plan, buffers, space.stream.handle) from None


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
        arguments: list[int | Allocation] = [*inputs, *layer.outputs, *prepared]
        executable.prepare(
            [0 if isinstance(x, int) else x.address for x in arguments], DEFAULT_STREAM
        )
        wait(DEFAULT_STREAM)  # The model runs on a stream of its own.
    return arguments
