"""Other libraries' arrays on a GPU, by DLPack or else by the CUDA array interface."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from metasched.errors import ArgumentError
from metasched.ir.dtypes import DType
from metasched.runtime.arrays import is_torch
from metasched.runtime.cuda import dlpack
from metasched.runtime.cuda.arrays import DeviceView
from metasched.runtime.cuda.device import DEFAULT_STREAM, Device, Milestone
from metasched.target.driver import call, driver


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return False
    if _has_dlpack(value):
        return value.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    return hasattr(value, "__cuda_array_interface__")


def callers_stream(arrays: Sequence[Any], ordinal: int) -> int:
    """The stream on which the library of one of these arrays on the GPU works, if it is known."""
    for array in arrays:
        if is_torch(array):
            return int(sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream)
        if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
            return int(cupy.cuda.get_current_stream(ordinal).ptr)
        if not _has_dlpack(array) and (stream := array.__cuda_array_interface__.get("stream")):
            return int(stream)
    return DEFAULT_STREAM


def as_device_view(value: Any, dtype: DType, name: str, device: Device, stream: int) -> DeviceView:
    """The stream will wait for whatever is still writing the array. Call it inside `current`."""
    borrow = _by_dlpack if _has_dlpack(value) else _by_interface
    try:
        return borrow(value, dtype, name, device, stream)
    except ArgumentError:
        raise
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"argument {name!r} cannot be read as an array of {dtype}: {error}"
        ) from None


def _has_dlpack(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__")


def _by_dlpack(value: Any, dtype: DType, name: str, device: Device, stream: int) -> DeviceView:
    _require_device(name, value.__dlpack_device__()[1], device)
    if is_torch(value):
        value = value.detach().resolve_neg()
        if callers_stream([value], device.ordinal) == stream:
            # This takes a fraction of DLPack's time. Nothing need be kept either, since PyTorch
            # gives freed memory only to later work of the same stream.
            _require_dtype(name, str(value.dtype).removeprefix("torch."), dtype)
            return DeviceView(value.data_ptr(), tuple(value.shape), value.stride(), dtype, value)
    capsule = value.__dlpack__(stream=stream or dlpack.LEGACY_STREAM)
    address, shape, strides, found = dlpack.layout_of(capsule)
    _require_dtype(name, found, dtype)
    return DeviceView(address, shape, strides, dtype, capsule, borrowed=True)


def _by_interface(value: Any, dtype: DType, name: str, device: Device, stream: int) -> DeviceView:
    described = value.__cuda_array_interface__
    (address, read_only), shape = described["data"], tuple(described["shape"])
    if described["typestr"] != dtype.numpy.str:
        _require_dtype(name, str(np.dtype(described["typestr"])), dtype)
    if described.get("mask") is not None:
        raise ValueError("it has a mask")
    strides = dlpack.dense_strides(shape)
    if in_bytes := described.get("strides"):
        if any(stride % dtype.itemsize for stride in in_bytes):
            raise ValueError(f"its strides, {in_bytes} bytes, are not whole elements")
        strides = tuple(stride // dtype.itemsize for stride in in_bytes)
    if 0 not in shape:  # An empty array has no address.
        ordinal = driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        _require_device(name, call("cuPointerGetAttribute", ordinal, address), device)
    lenders_stream = None if described.get("stream") == stream else described.get("stream")
    if lenders_stream:
        Milestone(device, lenders_stream).hold_back(stream)
    return DeviceView(
        address,
        shape,
        strides,
        dtype,
        value,
        borrowed=True,
        read_only=read_only,
        lenders_stream=lenders_stream,
    )


def _require_device(name: str, found: int, device: Device) -> None:
    if found != device.ordinal:
        raise ArgumentError(
            f"argument {name!r} is on cuda:{found}, and the kernel on cuda:{device.ordinal}"
        )


def _require_dtype(name: str, found: str, dtype: DType) -> None:
    if found != dtype:
        raise ArgumentError(f"argument {name!r} has dtype {found}, but must have {dtype}")
