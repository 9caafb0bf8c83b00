"""One GPU: its context, its memory, and code loaded on it. A stream is its handle, as an int."""

from __future__ import annotations

import ctypes
import struct
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import Any

from metasched.errors import Error
from metasched.lazy import cached_property
from metasched.runtime.arrays import Array, address_of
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


class Device:
    """It uses the primary context, as PyTorch and CuPy do, so that their pointers serve here.

    All but `current` must be called inside `current`.
    """

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._context = _Context(call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal)))
        self._due: deque[tuple[str, Any, bool]] = deque()
        self._releasing = threading.Lock()

    def current(self) -> AbstractContextManager[None]:
        return self._context

    def release_with(self, owner: object, function: str, handle: Any, *, waits: bool) -> None:
        """Call the driver's function on the handle once the owner has been collected.

        It `waits` for the whole GPU first, if work that is still queued may need the handle.
        """
        weakref.finalize(owner, self._release, function, handle, waits).atexit = False

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Releases are put off, since waiting for the GPU would ruin a stream's recording."""
        try:
            with self._releasing:
                yield
        finally:
            self._release_due()

    def _release(self, function: str, handle: Any, waits: bool) -> None:
        self._due.append((function, handle, waits))
        self._release_due()

    def _release_due(self) -> None:
        while self._due and self._releasing.acquire(blocking=False):
            try:
                # A ruined context has nothing left to release.
                with suppress(Error, IndexError):
                    function, handle, waits = self._due.popleft()
                    with self.current():
                        if waits:
                            call("cuCtxSynchronize")
                        call(function, handle)
            finally:
                self._releasing.release()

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
    """Memory that lasts until this is collected."""

    def __init__(self, device: Device, size: int) -> None:
        self.address = int(call("cuMemAlloc", max(size, 1)))
        device.release_with(self, "cuMemFree", self.address, waits=True)


class Milestone:
    """The end of the work that a stream holds now. It outlives the stream."""

    def __init__(self, device: Device, stream: int) -> None:
        self._event = call("cuEventCreate", driver().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        device.release_with(self, "cuEventDestroy", self._event, waits=False)
        call("cuEventRecord", self._event, stream)

    def hold_back(self, stream: int) -> None:
        """Later work on the stream waits for it. The host does not."""
        call("cuStreamWaitEvent", stream, self._event, 0)


def upload(address: int, array: Array, stream: int) -> None:
    """The array is dense, and must stay as it is until the stream has been waited for."""
    if array.size:
        call("cuMemcpyHtoDAsync", address, address_of(array), array.nbytes, stream)


def download(array: Array, address: int, stream: int) -> None:
    """Waits for the stream, and so raises what went wrong on it."""
    if array.size:
        call("cuMemcpyDtoHAsync", address_of(array), address, array.nbytes, stream)
    wait(stream)


def fill(address: int, byte: int, size: int, stream: int) -> None:
    if size:
        call("cuMemsetD8Async", address, byte, size, stream)


def wait(stream: int) -> None:
    call("cuStreamSynchronize", stream)


class Module:
    """Machine code on a device. `shared_bytes` names its kernels, and what each one takes."""

    def __init__(self, device: Device, code: bytes, shared_bytes: dict[str, int]) -> None:
        handle = call("cuModuleLoadData", code)
        device.release_with(self, "cuModuleUnload", handle, waits=True)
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
