"""Running and timing candidates on a GPU. Times come from its own clock, through events."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from metasched.codegen.cuda.program import CudaProgram
from metasched.runner.bench import Bench
from metasched.runner.data import Example, runs_between_restores
from metasched.runtime.cuda.device import Allocation, device_at, download, fill, upload, wait
from metasched.runtime.cuda.executable import CudaExecutable, Plan
from metasched.runtime.cuda.graphs import Graph, Stream
from metasched.target.devices import ordinal_for
from metasched.target.driver import call
from metasched.target.target import Target
from metasched.workload import Workload

# What events can tell apart. It also keeps a workload with nothing to do from taking no time.
_RESOLUTION_SECONDS = 5e-7
_MOST_LAUNCHES_IN_A_GRAPH = 1024
_SHORT_SECONDS = 0.005


@dataclass
class _Loaded:
    """`graphs` hold that many runs each."""

    executable: CudaExecutable
    plan: Plan
    scratch: Allocation
    prepared: list[Allocation]
    graphs: dict[int, Graph] = field(default_factory=dict)
    seconds: float = 0


class Built(NamedTuple):
    program: CudaProgram
    code: bytes

    @property
    def identity(self) -> bytes:
        launches = [(each.blocks({}), each.block) for each in self.program.run]
        return self.code + repr((launches, self.program.scratch_sizes({}))).encode()


class CudaBench(Bench):
    def __init__(self, workload: Workload, target: Target, example: Example) -> None:
        super().__init__(workload, target, example)
        self._device = device = device_at(ordinal_for(target.gpu))
        self._for_life = ExitStack()
        self._for_life.enter_context(device.current())
        self._own_stream = Stream(device)
        self._stream = self._own_stream.handle
        self._events = call("cuEventCreate", 0), call("cuEventCreate", 0)
        example.expectation.poison(self._outputs)
        self._inputs, self._poison, self._results = (
            [Allocation(device, array.nbytes) for array in arrays]
            for arrays in (example.inputs, self._outputs, self._outputs)
        )
        held = zip(self._inputs + self._poison, example.inputs + self._outputs, strict=True)
        for memory, array in held:
            upload(memory.address, array, self._stream)
        wait(self._stream)
        self._loaded: dict[int, _Loaded] = {}
        self._latest = 0
        self._most_runs = runs_between_restores(workload)

    def load(self, slot: int, built: Built) -> None:
        self._loaded.pop(slot, None)
        executable = CudaExecutable(built.program, built.code, self._device)
        plan = executable.plan(self._example.dims)
        sizes = [plan.scratch_bytes, *built.program.prepared_bytes]
        scratch, *prepared = memories = [Allocation(self._device, size) for size in sizes]
        for memory, size in zip(memories, sizes, strict=True):  # As floats, these bytes are NaN.
            fill(memory.address, 255, size, self._stream)
        self._loaded[slot] = loaded = _Loaded(executable, plan, scratch, prepared)
        executable.prepare(self._buffers(loaded), self._stream)
        wait(self._stream)

    def first_run(self, slot: int) -> float:
        self._reset(range(len(self._outputs)))
        self._latest, loaded = slot, self._loaded[slot]
        loaded.seconds = self._timed(lambda: self._run(loaded))
        return loaded.seconds

    def check(self, rounds_more: bool = False) -> None:
        loaded = self._loaded[self._latest]
        loaded.executable.raise_failure(loaded.scratch.address, loaded.plan, self._stream)
        for array, result in zip(self._outputs, self._results, strict=True):
            download(array, result.address, self._stream)
        super().check(rounds_more)

    def _seconds_each(self, slot: int, repeats: int) -> float:
        loaded = self._loaded[slot]
        fitting = _MOST_LAUNCHES_IN_A_GRAPH // (len(loaded.plan.grids) + 1)
        repeats = int(max(min(repeats, fitting, self._most_runs), 1))

        def runs() -> None:
            for _ in range(repeats):
                self._run(loaded)

        if repeats not in loaded.graphs:
            loaded.graphs[repeats] = Graph(self._device, self._stream, runs)
        graph = loaded.graphs[repeats]
        if loaded.seconds < _SHORT_SECONDS:
            self._reset(self._workload.updated_slots)
            graph.launch()  # The GPU is then still busy while the timed launch reaches it.
        self._reset(self._workload.updated_slots)
        return max(self._timed(graph.launch) / repeats, _RESOLUTION_SECONDS)

    def _reset(self, outputs: Iterable[int]) -> None:
        """To their poison, which for an update in place is the input's contents."""
        for number in outputs:
            ends = self._results[number].address, self._poison[number].address
            call("cuMemcpyDtoDAsync", *ends, self._outputs[number].nbytes, self._stream)

    def _timed(self, work: Callable[[], None]) -> float:
        start, end = self._events
        call("cuEventRecord", start, self._stream)
        work()
        call("cuEventRecord", end, self._stream)
        call("cuEventSynchronize", end)
        return max(float(call("cuEventElapsedTime", start, end)) / 1e3, _RESOLUTION_SECONDS)

    def _buffers(self, loaded: _Loaded) -> list[int]:
        return [memory.address for memory in self._inputs + self._results + loaded.prepared]

    def _run(self, loaded: _Loaded) -> None:
        buffers = self._buffers(loaded)
        loaded.executable.run(buffers, loaded.scratch.address, loaded.plan, self._stream)
