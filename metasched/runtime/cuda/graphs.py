"""Launches that are recorded once, since Python makes them more slowly than short kernels run."""

from collections.abc import Callable

from metasched.runtime.cuda.device import Device
from metasched.target.driver import call, driver


class Stream:
    """It waits for no other stream, and can be recorded."""

    def __init__(self, device: Device) -> None:
        self.handle = int(call("cuStreamCreate", driver().CUstream_flags.CU_STREAM_NON_BLOCKING))
        device.release_with(self, "cuStreamDestroy", self.handle)


class Graph:
    """What `work` queues on the stream. Nothing runs before `launch`."""

    def __init__(self, device: Device, stream: int, work: Callable[[], object]) -> None:
        mode = driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call("cuStreamBeginCapture", stream, mode)
        try:
            work()
        finally:
            recorded = call("cuStreamEndCapture", stream)
        self._ready, self._stream = call("cuGraphInstantiate", recorded, 0), stream
        call("cuGraphDestroy", recorded)
        device.release_with(self, "cuGraphExecDestroy", self._ready)

    def launch(self) -> None:
        self.launch_on(self._stream)

    def launch_on(self, stream: int) -> None:
        call("cuGraphLaunch", self._ready, stream)
