"""Arrays on a GPU: other libraries', and our own."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from metasched.errors import ArgumentError
from metasched.ir.dtypes import DType
from metasched.runtime.arrays import Array, aligned_empty, is_torch
from metasched.runtime.cuda import dlpack
from metasched.runtime.cuda.device import DEFAULT_STREAM, Allocation, Device, Milestone, download
from metasched.schedule.gpu.launch import VECTOR_BYTES


@dataclass(frozen=True, slots=True)
class DeviceView:
    """`strides` are in elements. `owner` keeps the memory alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    owner: object = None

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
    """A result on the GPU, for inputs that are not PyTorch's. Any library takes it by DLPack."""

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

    def __dlpack__(self, *, stream: int | None = None, copy: bool | None = None, **_: Any) -> Any:
        if copy:
            raise BufferError("a DeviceArray is only lent, never copied")
        if stream != -1:
            with self._device.current():
                self._hold_back(stream or DEFAULT_STREAM)
        # NumPy never touches the elements here, and its capsule keeps the memory alive.
        view = self._view
        described = {"shape": view.shape, "typestr": f"<u{view.dtype.itemsize}", "version": 3}
        stand = SimpleNamespace(
            __array_interface__=described | {"data": (view.address, False)}, memory=view.owner
        )
        capsule = np.asarray(stand).__dlpack__()
        dlpack.relabel(capsule, view.dtype, self._device.ordinal)
        return capsule

    def _hold_back(self, stream: int) -> None:
        if self.written:
            self.written.hold_back(stream)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on cuda:{self._device.ordinal}>"


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)


def as_device_view(value: Any, dtype: DType, name: str, ordinal: int, stream: int) -> DeviceView:
    """The array's library makes the stream wait for whatever is still writing it."""
    if (home := value.__dlpack_device__()[1]) != ordinal:
        raise ArgumentError(
            f"argument {name!r} is on cuda:{home}, and the kernel on cuda:{ordinal}"
        )
    try:
        owner, (address, shape, strides, found) = _borrowed(value, ordinal, stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"argument {name!r} cannot be read as an array of {dtype}: {error}"
        ) from None
    if found != dtype:
        raise ArgumentError(f"argument {name!r} has dtype {found}, but must have {dtype}")
    return DeviceView(address, shape, strides, dtype, owner)


def _borrowed(value: Any, ordinal: int, stream: int) -> tuple[object, dlpack.Layout]:
    if is_torch(value):
        value = value.detach().resolve_neg()
        if callers_stream([value], ordinal) == stream:  # This takes a fraction of DLPack's time.
            dtype = str(value.dtype).removeprefix("torch.")
            return value, dlpack.Layout(value.data_ptr(), tuple(value.shape), value.stride(), dtype)
    capsule = value.__dlpack__(stream=stream or dlpack.LEGACY_STREAM)
    return capsule, dlpack.layout_of(capsule)


def callers_stream(arrays: Sequence[Any], ordinal: int) -> int:
    """The current stream of PyTorch or CuPy, if one of these arrays on the GPU is theirs."""
    for array in arrays:
        if is_torch(array):
            return int(sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream)
        if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
            return int(cupy.cuda.get_current_stream(ordinal).ptr)
    return DEFAULT_STREAM
