"""DLPack's structures, by which libraries lend each other arrays on a GPU."""

import ctypes
from typing import Any, NamedTuple

from metasched.ir.dtypes import DType

CUDA, CUDA_MANAGED = 2, 13
LEGACY_STREAM = 1
"""DLPack's number for the default stream, and the driver's other name for it."""

_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_NAME = b"dltensor"


class Layout(NamedTuple):
    """`strides` are in elements. `dtype` is a name, which need not be one of our types."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str


class _Managed(ctypes.Structure):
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
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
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
    tensor = _Managed.from_address(_capsule_pointer(capsule, _NAME))
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    kind = next((name for name, code in _CODES.items() if code == tensor.code), "other")
    dtype = kind if kind == DType.BOOL else f"{kind}{tensor.bits * tensor.lanes}"
    return Layout((tensor.data or 0) + tensor.byte_offset, shape, strides, dtype)


def relabel(capsule: Any, dtype: DType, ordinal: int) -> None:
    """Mark a capsule of NumPy's as this type, on this GPU."""
    tensor = _Managed.from_address(_capsule_pointer(capsule, _NAME))
    tensor.device_type, tensor.device_id = CUDA, ordinal
    tensor.code = _CODES[dtype.value.rstrip("0123456789")]
