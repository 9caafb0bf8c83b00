"""A GPU's timers: an event before and after each launch."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from metasched.codegen.cuda.program import KernelCall
from metasched.errors import DeviceError
from metasched.runtime.cuda.device import DEFAULT_STREAM, is_capturing, wait
from metasched.runtime.cuda.executable import CudaExecutable, Plan
from metasched.runtime.cuda.graphs import Graph, Stream
from metasched.runtime.roofline import Roofline
from metasched.schedule.gpu.teams import Block
from metasched.target.devices import gpu_at
from metasched.target.driver import call, driver


class TimedCudaExecutable(CudaExecutable):
    """It launches the plain executable's own code.

    Python launches more slowly than short kernels run, and events would count the GPU's wait. So
    the launches and the events go into a graph first, which the GPU then runs without pauses.
    """

    def __init__(self, plain: CudaExecutable) -> None:
        self.program, self.device, self._module = plain.program, plain.device, plain._module
        self._callers_stream = DEFAULT_STREAM
        self._graphs: list[Graph] = []
        self._launched: list[KernelCall] = []
        with self.device.current():
            self._recording = Stream(self.device)
            kernels = self.program.prepare + self.program.run
            self._events = {each.name: (self._new_event(), self._new_event()) for each in kernels}

    def prepare(self, buffers: Sequence[int], stream: int) -> None:
        if self.program.prepare:
            self._as_graph(partial(super().prepare, buffers), stream)

    def run(self, buffers: Sequence[int], scratch: int, plan: Plan, stream: int) -> None:
        self._as_graph(partial(super().run, buffers, scratch, plan), stream)

    def take(self) -> dict[int, float]:
        self.wait()
        seconds: dict[int, float] = defaultdict(float)
        with self.device.current():
            for kernel in self._launched:
                milliseconds = call("cuEventElapsedTime", *self._events[kernel.name])
                seconds[kernel.stage] += milliseconds / 1e3
        self._graphs, self._launched = [], []
        return seconds

    def wait(self) -> None:
        with self.device.current():
            wait(self._callers_stream)

    def roofline(self, moved_bytes: int, itemsize: int) -> Roofline:
        """The GPU's description has no rate for float64, and none for its caches."""
        gpu = gpu_at(self.device.ordinal)  # The target may describe another product of its kind.
        return Roofline(2 * gpu.float_lanes * gpu.multiprocessors * gpu.hertz, gpu.bandwidth)

    def _new_event(self) -> Any:
        event = call("cuEventCreate", 0)
        self.device.release_with(self, "cuEventDestroy", event)
        return event

    def _as_graph(self, queue_on: Callable[[int], None], stream: int) -> None:
        if is_capturing(stream):
            raise DeviceError(
                "a profile cannot be captured in a CUDA graph, since it waits for the GPU; "
                "take it outside the graph"
            )
        own = self._recording.handle
        self._graphs.append(graph := Graph(self.device, own, partial(queue_on, own)))
        graph.launch_on(stream)
        self._callers_stream = stream

    def _launch(
        self,
        kernel: KernelCall,
        grid: Block,
        addresses: Sequence[int],
        dims: Mapping[str, int],
        stream: int,
    ) -> None:
        # Without this flag, a captured event only orders work, and holds no time.
        external = driver().CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
        start, end = self._events[kernel.name]
        call("cuEventRecordWithFlags", start, stream, external)
        super()._launch(kernel, grid, addresses, dims, stream)
        call("cuEventRecordWithFlags", end, stream, external)
        self._launched.append(kernel)
