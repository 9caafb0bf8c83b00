"""DLPack's structures, by which libraries lend each other arrays on a GPU."""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from metasched.ir.dtypes import DType

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
LEGACY_STREAM = 1
"""DLPack's number for the default stream, and the driver's other name for it."""
NO_STREAM = -1
"""By this a consumer asks the producer not to synchronize."""

_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_NAME, _VERSIONED_NAME = b"dltensor", b"dltensor_versioned"
_IS_COPIED = 2


class Layout(NamedTuple):
    """`strides` are in elements. `dtype` is a name, which need not be one of our types."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str


class _Tensor(ctypes.Structure):
    """A capsule without a version begins with one."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return tuple(strides)


def layout_of(capsule: Any) -> Layout:
    """The capsule stays its maker's, and keeps the memory alive for as long as it is held."""
    tensor = _Tensor.from_address(_capsule_pointer(capsule, _NAME))
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    kind = next((name for name, code in _CODES.items() if code == tensor.code), "other")
    dtype = kind if kind == DType.BOOL else f"{kind}{tensor.bits * tensor.lanes}"
    return Layout((tensor.data or 0) + tensor.byte_offset, shape, strides, dtype)


def capsule_of(
    address: int,
    shape: tuple[int, ...],
    dtype: DType,
    owner: object,
    device: tuple[int, int],
    *,
    max_version: tuple[int, int] | None,
    copied: bool,
) -> Any:
    """For a dense array, which `owner` keeps alive until the consumer lets go of it."""
    # NumPy makes the capsule and its deleter, and never touches the elements.
    described = {"shape": shape, "typestr": f"<u{dtype.itemsize}", "version": 3}
    described["data"] = address, False
    lender = SimpleNamespace(__array_interface__=described, owner=owner)
    if max_version and max_version[0] >= 1:
        capsule = np.asarray(lender).__dlpack__(max_version=max_version)
        versioned = _Versioned.from_address(_capsule_pointer(capsule, _VERSIONED_NAME))
        versioned.flags = _IS_COPIED if copied else 0
        tensor = versioned.tensor
    else:
        capsule = np.asarray(lender).__dlpack__()
        tensor = _Tensor.from_address(_capsule_pointer(capsule, _NAME))
    tensor.device_type, tensor.device_id = device
    tensor.code = _CODES[dtype.value.rstrip("0123456789")]
    return capsule
