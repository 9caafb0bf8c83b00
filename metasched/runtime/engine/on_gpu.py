"""A model's kernels on a GPU. The weights stay there, and arrays on the host are copied."""

import ctypes
import itertools
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from metasched.errors import BoundsError, DeviceMemoryError
from metasched.integers import round_up
from metasched.lazy import cached_property
from metasched.runtime.arrays import Array
from metasched.runtime.cuda.borrowing import is_on_gpu
from metasched.runtime.cuda.device import (
    DEFAULT_STREAM,
    Allocation,
    Device,
    download,
    move,
    upload,
    wait,
)
from metasched.runtime.cuda.executable import ALIGNMENT, CudaExecutable, Plan, located_on_gpu
from metasched.runtime.cuda.graphs import Graph, Stream
from metasched.runtime.cuda.kernel import executable_of
from metasched.runtime.cuda.memory import DeviceMemory
from metasched.runtime.engine.blocks import HostMemory, Memory
from metasched.runtime.engine.device_call import call_on_device
from metasched.runtime.engine.layer import Layer
from metasched.runtime.engine.network import Network, ResidentRun
from metasched.runtime.engine.plan import plan_network
from metasched.runtime.engine.signature import Signature, SizesOf, UnfitSizesError
from metasched.runtime.size_table import LARGEST_WORD, OVERFLOW, Slot
from metasched.workload import Workload

_MOST_REMEMBERED_SIZES = 16
_GROWTH = 1.5
_KERNELS_ALIGNMENT = 16


class _Key(NamedTuple):
    """`resident` has the numbers and addresses of the ends that stay on the device."""

    dims: tuple[int, ...]
    resident: tuple[tuple[int, int], ...]


class _State(NamedTuple):
    ends: tuple[int, int]
    appends: Slot


class _Move(NamedTuple):
    """New rows that a kernel cannot store behind the old ones, since that is not aligned."""

    to: int
    source: int
    size: int


@dataclass(slots=True)
class _Layout:
    """`places` and `moves` are by buffer, and `graphs` by their last layer.

    Only the layers that run have `launches`.
    """

    places: dict[int, int]
    scratch: list[int]
    launches: dict[int, Plan]
    moves: dict[int, _Move]
    was_run: bool = False
    graphs: dict[int, Graph] = field(default_factory=dict)


class OnGpu:
    """Runs take turns, since each has the whole GPU to work for it.

    The launches are recorded as graphs for dims that come again. Those of a decoder never do.
    """

    def __init__(self, network: Network) -> None:
        layers = network.layers
        self._names, self._inputs = [layer.name for layer in layers], len(network.inputs)
        self._workloads = [layer.workload for layer in layers]
        self._executables = list(map(executable_of, network.layer_kernels))
        self._plan = plan_network(network, [each.scratch_bytes for each in self._executables])
        self._states = [
            _State((x.input, self._inputs + x.output), self._plan.table.of_size(x.appends))
            for x in network.states
        ]
        self._outputs = [layer.outputs for layer in layers]
        self._arguments = list(map(_arguments, layers, self._executables))
        # A stretch ends at each layer that checks bounds, since later ones may reuse its status.
        checked = [step for step, each in enumerate(self._executables) if each.program.failures]
        stops = sorted({0, *(step + 1 for step in checked), len(layers)})
        self._stretches = list(itertools.starmap(range, itertools.pairwise(stops)))
        self._lock = threading.Lock()
        self._layouts: dict[_Key, _Layout] = {}
        self._memory: Allocation | None = None
        self._memory_bytes = 0
        self._busy_stream: int | None = None

    def run(
        self, ends: Sequence[Array], dims: tuple[int, ...] = (), seconds: list[float] | None = None
    ) -> None:
        self._run(dict(enumerate(ends)), _Key(dims, ()), seconds)

    def run_at(self, ends: Array, dims: tuple[int, ...] = ()) -> None:
        places, values = dict(enumerate(ends.tolist())), self._plan.table.values(dims)
        resident = tuple((n, places.pop(n)) for state in self._states for n in state.ends)
        arrays = {n: _bytes_at(at, values[self._plan.end_bytes[n]]) for n, at in places.items()}
        self._run(arrays, _Key(dims, resident), None)

    def run_on_device(
        self, signature: Signature, inputs: Mapping[str, Any], sizes_of: SizesOf, run: ResidentRun
    ) -> list[Any] | None:
        if not self._executables or not any(map(is_on_gpu, inputs.values())):
            return None
        return call_on_device(self._device, signature, inputs, sizes_of, run)

    def run_resident(self, ends: Sequence[int], dims: tuple[int, ...], stream: int) -> None:
        if not self._executables:
            return
        with self._lock, self._device.current():
            layout = self._layout_on(_Key(dims, tuple(enumerate(ends))), stream)
            for stretch in self._stretches:
                if steps := [step for step in stretch if step in layout.launches]:
                    self._queue(layout, steps, stream)
                    self._raise_failure(layout, steps[-1], stream)
            self._busy_stream = stream

    @property
    def memory(self) -> Memory:
        return DeviceMemory(self._device) if self._executables else HostMemory()

    def _run(self, copied: Mapping[int, Array], key: _Key, seconds: list[float] | None) -> None:
        if not self._executables:
            return
        with self._lock, self._device.current():
            layout = self._layout_on(key, stream := self._stream.handle)
            for number, array in copied.items():
                if number < self._inputs:
                    upload(layout.places[number], array, stream)
            if seconds is None:
                self._run_layers(layout, as_graphs=layout.was_run or not any(key))
            else:
                seconds += [self._timed(layout, step) for step in range(len(self._names))]
            for number, array in copied.items():
                if number >= self._inputs:
                    download(array, layout.places[number], stream)
            wait(stream)

    @property
    def _device(self) -> Device:
        return self._executables[0].device

    @cached_property
    def _stream(self) -> Stream:
        return Stream(self._device)

    def _layout_on(self, key: _Key, stream: int) -> _Layout:
        """All runs share one block of memory, so a run on another stream must have ended."""
        if self._busy_stream not in (None, stream):
            self._wait_for_last_run()
        layout = self._layouts.pop(key, None) or self._new_layout(key)
        self._layouts[key] = layout  # The latest is the last.
        if len(self._layouts) > _MOST_REMEMBERED_SIZES:
            del self._layouts[next(iter(self._layouts))]
        return layout

    def _wait_for_last_run(self) -> None:
        if self._busy_stream is not None:
            wait(self._busy_stream)
        self._busy_stream = None

    def _new_layout(self, key: _Key) -> _Layout:
        """The ends lie first in the block of memory, and the plan's buffers after them."""
        plan, values, resident = self._plan, self._plan.table.values(key.dims), dict(key.resident)
        if plan.table.violation(values):
            raise plan.unfit(key.dims)
        end_bytes = [values[slot] for slot in plan.end_bytes]
        room = [0 if n in resident else size for n, size in enumerate(end_bytes)]
        appended = [each.ends for each in self._states if values[each.appends]]
        for old, new in appended:  # The input must have room for the new rows behind it.
            room[old], room[new] = room[new], end_bytes[new] - end_bytes[old]
        *ends, between = itertools.accumulate((round_up(x, ALIGNMENT) for x in room), initial=0)
        base = self._room_for(between + values[plan.size])
        places = {number: base + offset for number, offset in enumerate(ends)} | resident
        places |= {number: base + between + values[at] for number, at in plan.buffers.items()}
        scratch = [base + between + values[at] for at in plan.scratch]
        moves = {}
        for old, new in appended:
            places[new] = behind = places[old] + end_bytes[old]
            if behind % _KERNELS_ALIGNMENT:
                places[new] = base + ends[new]
                moves[new] = _Move(behind, places[new], room[new])

        @cache
        def launches(executable: CudaExecutable, workload: Workload, *slots: Slot) -> Plan:
            return executable.plan(
                dict(zip(workload.dims, [values[x] for x in slots], strict=True))
            )

        layers = enumerate(zip(self._executables, self._workloads, plan.dims, strict=True))
        taken = {n: launches(x, own, *dims) for n, (x, own, dims) in layers if values[plan.when[n]]}
        return _Layout(places, scratch, taken, moves)

    def _room_for(self, needed: int) -> int:
        """A new block ends all layouts, which point into the old one."""
        if self._memory is None or needed > self._memory_bytes:
            if needed > LARGEST_WORD:
                raise UnfitSizesError(OVERFLOW)
            ample = max(needed, int(_GROWTH * self._memory_bytes))
            self._wait_for_last_run()
            self._layouts.clear()
            self._memory, self._memory_bytes = None, 0
            try:
                self._memory, self._memory_bytes = Allocation(self._device, ample), ample
            except DeviceMemoryError:
                self._memory, self._memory_bytes = Allocation(self._device, needed), needed
        return self._memory.address

    def _run_layers(self, layout: _Layout, *, as_graphs: bool) -> None:
        layout.was_run = True
        for stretch in self._stretches:
            if not (steps := [step for step in stretch if step in layout.launches]):
                continue
            work, last = partial(self._queue, layout, steps, self._stream.handle), steps[-1]
            if as_graphs and last not in layout.graphs:
                layout.graphs[last] = Graph(self._device, self._stream.handle, work)
            if as_graphs:
                layout.graphs[last].launch()
            else:
                work()
            self._raise_failure(layout, last, self._stream.handle)

    def _queue(self, layout: _Layout, steps: Iterable[int], stream: int) -> None:
        for step in steps:
            buffers, launches = self._buffers(layout, step), layout.launches[step]
            self._executables[step].run(buffers, layout.scratch[step], launches, stream)
            for number in layout.moves.keys() & self._outputs[step]:
                move(*layout.moves[number], stream)

    def _buffers(self, layout: _Layout, step: int) -> list[int]:
        arguments = self._arguments[step]
        return [layout.places[x] if isinstance(x, int) else x.address for x in arguments]

    def _timed(self, layout: _Layout, step: int) -> float:
        if step not in layout.launches:
            return 0
        started = time.perf_counter()
        self._queue(layout, [step], self._stream.handle)
        self._raise_failure(layout, step, self._stream.handle)
        wait(self._stream.handle)
        return time.perf_counter() - started

    def _raise_failure(self, layout: _Layout, step: int, stream: int) -> None:
        launches = layout.launches[step]
        try:
            self._executables[step].raise_failure(layout.scratch[step], launches, stream)
        except BoundsError as error:
            named = BoundsError(f"in layer {self._names[step]!r}, {error}")
            workload, buffers = self._workloads[step], self._buffers(layout, step)
            raise located_on_gpu(named, workload, launches, buffers, stream) from None


def _bytes_at(address: int, size: int) -> Array:
    """Of the host."""
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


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
