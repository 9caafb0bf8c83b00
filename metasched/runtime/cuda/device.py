"""One GPU: its context, its memory, and code loaded on it. A stream is its handle, as an int."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import Any

from metasched.errors import Error
from metasched.lazy import cached_property
from metasched.runtime.arrays import Array, address_of
from metasched.runtime.cuda.loans import Loans
from metasched.schedule.gpu.teams import Block
from metasched.target.driver import call, driver

DEFAULT_STREAM = 0
_SHARED_WITHOUT_ASKING = 48 << 10
_BYTES_KEPT_IN_POOL = 1 << 30


class _Context:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *_: object) -> None:
        driver().cuCtxPopCurrent()


class _RelaxedContext:
    """While a graph is captured, calls such as `cuMemFree` ruin it, even from another thread.

    In the relaxed mode this thread is exempt. The exception is `cuCtxSynchronize`, which ruins
    every capture in any mode, and so is never called.
    """

    def __init__(self, context: _Context) -> None:
        self._context = context

    def __enter__(self) -> None:
        relaxed = driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._callers_mode = call("cuThreadExchangeStreamCaptureMode", relaxed)
        self._context.__enter__()

    def __exit__(self, *_: object) -> None:
        self._context.__exit__()
        driver().cuThreadExchangeStreamCaptureMode(self._callers_mode)


class _Use(_RelaxedContext):
    """Each use of a device begins and ends by returning what its streams are done with."""

    def __init__(self, context: _Context, loans: Loans) -> None:
        super().__init__(context)
        self._loans = loans

    def __enter__(self) -> None:
        super().__enter__()
        self._loans.return_finished()

    def __exit__(self, *_: object) -> None:
        self._loans.return_finished()
        super().__exit__()


class Device:
    """It uses the primary context, as PyTorch and CuPy do, so that their pointers serve here.

    Its other methods must be called inside `current`. The cheaper `context` is for launches alone.
    """

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.context = _Context(call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal)))
        self.loans = Loans()
        self.results_of_graphs: list[object] = []
        self._unused_modules: deque[Any] = deque()

    def current(self) -> AbstractContextManager[None]:
        return _Use(self.context, self.loans)

    def release_with(self, owner: object, function: str, handle: Any) -> None:
        """Call the driver's function on the handle once the owner has been collected.

        That may happen on any thread and at any time, even while another library captures a graph.
        """
        weakref.finalize(owner, self._release, function, handle).atexit = False

    def load_module(self, owner: object, code: bytes) -> Any:
        """It is unloaded by the first load after its owner has been collected."""
        self._unload_unused_modules()
        handle = call("cuModuleLoadData", code)
        weakref.finalize(owner, self._unused_modules.append, handle).atexit = False
        return handle

    def _unload_unused_modules(self) -> None:
        unused = []
        with suppress(IndexError):  # Another thread may be emptying it too.
            while True:
                unused.append(self._unused_modules.popleft())
        if unused:
            # Their launches may still be queued. Freeing memory waits for every running stream.
            call("cuMemFree", call("cuMemAlloc", 1))
        for handle in unused:
            call("cuModuleUnload", handle)

    def _release(self, function: str, handle: Any) -> None:
        # A ruined context has nothing left to release.
        with suppress(Error), _RelaxedContext(self.context):
            call(function, handle)

    @cached_property
    def _pool(self) -> Any:
        """Ours, since the default one gives its memory back at every synchronization."""
        api = driver()
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = call("cuMemPoolCreate", properties)
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call("cuMemPoolSetAttribute", pool, threshold, api.cuuint64_t(_BYTES_KEPT_IN_POOL))
        return pool

    @contextmanager
    def temporaries(self, stream: int) -> Iterator[Temporaries]:
        held = Temporaries(self._pool, stream)
        try:
            yield held
        finally:
            for address in held.addresses:
                driver().cuMemFreeAsync(address, stream)


@cache
def device_at(ordinal: int) -> Device:
    return Device(ordinal)


class Temporaries:
    """Memory for the work of one call. The stream frees it when it has done that work."""

    def __init__(self, pool: Any, stream: int) -> None:
        self.addresses: list[int] = []
        self._pool, self._stream = pool, stream

    def take(self, size: int) -> int:
        address = int(call("cuMemAllocFromPoolAsync", max(size, 1), self._pool, self._stream))
        self.addresses.append(address)
        return address


class Allocation:
    """Memory that lasts until this is collected. The driver then waits for all running streams."""

    def __init__(self, device: Device, size: int) -> None:
        self.address = int(call("cuMemAlloc", max(size, 1)))
        device.release_with(self, "cuMemFree", self.address)


class Milestone:
    """The end of the work that a stream holds now. It outlives the stream."""

    def __init__(self, device: Device, stream: int) -> None:
        self._event = call("cuEventCreate", driver().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        device.release_with(self, "cuEventDestroy", self._event)
        call("cuEventRecord", self._event, stream)

    def hold_back(self, stream: int) -> None:
        """Later work on the stream waits for it."""
        if is_capturing(stream):  # A graph cannot depend on work outside it, so the host waits.
            self.wait()
        else:
            call("cuStreamWaitEvent", stream, self._event, 0)

    def wait(self) -> None:
        call("cuEventSynchronize", self._event)

    def is_reached(self) -> bool:
        """After a fault nothing more will run, so that counts too."""
        (status,) = driver().cuEventQuery(self._event)
        return bool(status != driver().CUresult.CUDA_ERROR_NOT_READY)


def is_capturing(stream: int) -> bool:
    """Whether its work goes into a graph, and does not run. Such a stream cannot be waited for."""
    return bool(call("cuStreamIsCapturing", stream))


def upload(address: int, array: Array, stream: int) -> None:
    """The array is dense, and must stay as it is until the stream has been waited for."""
    if array.size:
        call("cuMemcpyHtoDAsync", address, address_of(array), array.nbytes, stream)


def download(array: Array, address: int, stream: int) -> None:
    """Waits for the stream, and so raises what went wrong on it."""
    if array.size:
        call("cuMemcpyDtoHAsync", address_of(array), address, array.nbytes, stream)
    wait(stream)


def move(address: int, source: int, size: int, stream: int) -> None:
    """Within the device."""
    if size:
        call("cuMemcpyDtoDAsync", address, source, size, stream)


def fill(address: int, byte: int, size: int, stream: int) -> None:
    if size:
        call("cuMemsetD8Async", address, byte, size, stream)


def wait(stream: int) -> None:
    call("cuStreamSynchronize", stream)


class Module:
    """Machine code on a device. `shared_bytes` names its kernels, and what each one takes."""

    def __init__(self, device: Device, code: bytes, shared_bytes: dict[str, int]) -> None:
        handle = device.load_module(self, code)
        self._kernels = {}
        for name, size in shared_bytes.items():
            function = call("cuModuleGetFunction", handle, name.encode())
            if size > _SHARED_WITHOUT_ASKING:
                limit = (
                    driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                )
                call("cuFuncSetAttribute", function, limit, size)
            self._kernels[name] = function, size

    def launch(
        self, name: str, grid: Block, block: Block, arguments: Sequence[int], stream: int
    ) -> None:
        """Each argument is a pointer or an int64."""
        if 0 not in grid:
            function, shared_bytes = self._kernels[name]
            table = argument_table(arguments)
            address = ctypes.addressof(table)
            call("cuLaunchKernel", function, *grid, *block, shared_bytes, stream, address, 0)


def argument_table(arguments: Sequence[int]) -> ctypes.Array[ctypes.c_char]:
    """A pointer to each argument, as the driver takes them, followed by the arguments."""
    count = len(arguments)
    table = ctypes.create_string_buffer(16 * count + 8)
    first = ctypes.addressof(table) + 8 * count
    struct.pack_into(f"{2 * count}q", table, 0, *range(first, first + 8 * count, 8), *arguments)
    return table
