"""Arrays on a GPU: a view of anyone's, and our own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from metasched.ir.dtypes import DType
from metasched.runtime.arrays import Array, address_of, aligned_empty
from metasched.runtime.cuda import dlpack
from metasched.runtime.cuda.device import DEFAULT_STREAM, Allocation, Device, Milestone, download
from metasched.target.driver import call
from metasched.target.gpus import VECTOR_BYTES


@dataclass(frozen=True, slots=True)
class DeviceView:
    """`strides` are in elements. `owner` keeps the memory alive.

    The owner of a `borrowed` view must be kept until the work on it has run. `lenders_stream` is
    where the array's library goes on using it, if it has said so.
    """

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    owner: object = None
    borrowed: bool = False
    read_only: bool = False
    lenders_stream: int | None = None

    @classmethod
    def dense(
        cls, address: int, shape: tuple[int, ...], dtype: DType, owner: object = None
    ) -> DeviceView:
        return cls(address, shape, dlpack.dense_strides(shape), dtype, owner)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def writable(self) -> bool:
        """A broadcast array is not."""
        if self.read_only:
            return False
        return not self.nbytes or all(
            stride or size < 2 for size, stride in zip(self.shape, self.strides, strict=True)
        )

    @property
    def suits_kernels(self) -> bool:
        steps = zip(self.shape, self.strides, dlpack.dense_strides(self.shape), strict=True)
        dense = all(size == 1 or stride == wanted for size, stride, wanted in steps)
        return not self.nbytes or (dense and self.address % VECTOR_BYTES == 0)

    def may_overlap(self, other: DeviceView) -> bool:
        (start, stop), (other_start, other_stop) = self._span(), other._span()
        return start < other_stop and other_start < stop

    def _span(self) -> tuple[int, int]:
        width = self.dtype.itemsize
        reaches = [(n - 1) * step * width for n, step in zip(self.shape, self.strides, strict=True)]
        start = self.address + sum(reach for reach in reaches if reach < 0)
        return start, start + sum(map(abs, reaches)) + width if self.nbytes else start


class DeviceArray:
    """A result on the GPU, for inputs that are not PyTorch's. Other libraries share it."""

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype.numpy
        memory = Allocation(device, math.prod(shape) * dtype.itemsize)
        self._view = DeviceView.dense(memory.address, shape, dtype, memory)
        self._device = device
        self.written: Milestone | None = None

    def numpy(self) -> Array:
        """A copy on the host."""
        array = aligned_empty(self.shape, self.dtype)
        with self._device.current():
            self._hold_back(DEFAULT_STREAM)
            download(array, self._view.address, DEFAULT_STREAM)
        return array

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """As the array API standard describes. `dl_device` may be this GPU, or the CPU."""
        home = self.__dlpack_device__()
        device = home if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        owner: object
        if device == home:
            view = self._ready_on(stream, copy=bool(copy))
            address, owner = view.address, view.owner
        elif device != (dlpack.CPU, 0):
            raise BufferError(f"{self} goes only to its GPU or to the CPU, not to device {device}")
        elif copy is False:
            raise BufferError(f"{self} reaches the CPU only as a copy, which copy=False forbids")
        else:
            owner = array = self.numpy()
            address = address_of(array)
        copied, dtype = bool(copy) or device != home, self._view.dtype
        return dlpack.capsule_of(
            address, self.shape, dtype, owner, device, max_version=max_version, copied=copied
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """It waits for the elements, since a consumer of version 2 would ignore a stream."""
        if self.written:
            with self._device.current():
                self.written.wait()
        address = self._view.address if self._view.nbytes else 0
        layout = {"shape": self.shape, "strides": None, "typestr": self.dtype.str}
        return layout | {"data": (address, False), "stream": None, "version": 3}

    def _ready_on(self, stream: int | None, *, copy: bool) -> DeviceView:
        """The elements or a copy of them, which later work on a consumer's stream can read."""
        view, unordered = self._view, stream == dlpack.NO_STREAM
        queue = DEFAULT_STREAM if stream is None or unordered else stream
        with self._device.current():
            if copy or not unordered:
                self._hold_back(queue)
            if copy:
                view = DeviceArray(self._device, view.shape, view.dtype)._view
                call("cuMemcpyDtoDAsync", view.address, self._view.address, view.nbytes, queue)
                if unordered:  # The consumer cannot know on which stream the copy is made.
                    call("cuStreamSynchronize", queue)
        return view

    def _hold_back(self, stream: int) -> None:
        if self.written:
            self.written.hold_back(stream)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on cuda:{self._device.ordinal}>"
