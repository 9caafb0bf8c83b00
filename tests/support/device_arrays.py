"""Another library's arrays and graphs on the GPU, made with the driver and not the product."""

import ctypes
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from metasched.runtime.arrays import address_of
from metasched.runtime.cuda.device import Allocation, device_at, download, upload, wait
from metasched.target.driver import call, driver

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class OnDevice:
    """A copy of the whole of `base`, seen as `view(base)` sees it."""

    def __init__(self, base, view=lambda array: array):
        self._base, self._view = np.array(base, order="C"), view
        with device_at(0).current():
            self.memory = Allocation(device_at(0), self._base.nbytes)
            self.address = self.memory.address
            upload(self.address, self._base, 0)
            wait(0)

    def numpy(self, stream=0):
        with device_at(0).current():
            download(self._base, self.address, stream)
        return self._view(self._base).copy()

    def _described(self):
        seen = self._view(self._base)
        address = self.address + address_of(seen) - address_of(self._base)
        return seen.__array_interface__ | {"data": (address if seen.size else 0, False)}


class Foreign(OnDevice):
    """It is lent by DLPack."""

    def __init__(self, base, view=lambda array: array, device=0):
        super().__init__(base, view)
        self._device, self.streams = device, []

    def __dlpack_device__(self):
        return 2, self._device

    def __dlpack__(self, stream):
        self.streams.append(stream)
        lender = SimpleNamespace(__array_interface__=self._described(), owner=self)
        capsule = np.asarray(lender).__dlpack__()
        ctypes.c_int32.from_address(_pointer_in(capsule, b"dltensor") + 8).value = 2
        return capsule


class Described(OnDevice):
    """It has only the CUDA array interface, as Numba's arrays do. `entries` replace its own."""

    def __init__(self, base, view=lambda array: array, **entries):
        super().__init__(base, view)
        self.__cuda_array_interface__ = self._described() | entries


def recycled(array, pool):
    """When the array is freed, its memory goes to the pool at once, as in a caching allocator."""
    weakref.finalize(array, pool.append, array.memory)
    return array


def driver_call(function, *arguments):
    """As another library makes it: in the thread's own capture mode."""
    call("cuCtxPushCurrent", call("cuDevicePrimaryCtxRetain", 0))
    try:
        return call(function, *arguments)
    finally:
        call("cuCtxPopCurrent")


def new_stream():
    """It does not wait for the default stream."""
    return int(driver_call("cuStreamCreate", 1))


@contextmanager
def capturing(stream, mode="GLOBAL"):
    """It gives a function that launches the graph. Leaving raises if the capture was ruined."""
    chosen = getattr(driver().CUstreamCaptureMode, f"CU_STREAM_CAPTURE_MODE_{mode}")
    driver_call("cuStreamBeginCapture", stream, chosen)
    try:
        yield lambda: driver_call("cuGraphLaunch", ready, stream)
    finally:
        ready = driver_call("cuGraphInstantiate", driver_call("cuStreamEndCapture", stream), 0)
