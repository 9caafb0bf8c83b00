"""Another library's arrays on the GPU, with any strides, made without the product's own."""

import ctypes
from types import SimpleNamespace

import numpy as np

from metasched.runtime.arrays import address_of
from metasched.runtime.cuda.device import Allocation, device_at, download, upload, wait

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Foreign:
    """A copy of the whole of `base`, seen as `view(base)` sees it."""

    def __init__(self, base, view=lambda array: array, device=0):
        self._base, self._view, self._device = np.array(base, order="C"), view, device
        self.streams = []
        with device_at(0).current():
            self._memory = Allocation(device_at(0), self._base.nbytes)
            self.address = self._memory.address
            upload(self.address, self._base, 0)
            wait(0)

    def numpy(self, stream=0):
        with device_at(0).current():
            download(self._base, self.address, stream)
        return self._view(self._base).copy()

    def __dlpack_device__(self):
        return 2, self._device

    def __dlpack__(self, stream):
        self.streams.append(stream)
        seen = self._view(self._base)
        address = self.address + address_of(seen) - address_of(self._base)
        described = seen.__array_interface__ | {"data": (address, False)}
        capsule = np.asarray(SimpleNamespace(__array_interface__=described)).__dlpack__()
        ctypes.c_int32.from_address(_pointer_in(capsule, b"dltensor") + 8).value = 2
        return capsule
