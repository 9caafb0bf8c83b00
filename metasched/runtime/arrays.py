"""Arrays as kernels need them: dense, row-major, native and aligned."""

import ctypes
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from metasched.errors import ArgumentError
from metasched.ir.dtypes import DType
from metasched.runtime.array_layout import OFFSETS, fit_numpy

Array = np.ndarray[Any, np.dtype[Any]]

_ALIGNMENT = 64
LAYOUT_IS_KNOWN = fit_numpy(OFFSETS)
"""If not, arrays are read through NumPy's Python interface only, and a call takes longer."""
_DATA_FIELD = OFFSETS.data
_pointer_at = ctypes.c_size_t.from_address


def address_of(array: Array) -> int:
    if LAYOUT_IS_KNOWN:  # Reading the field takes a tenth of the time of `.ctypes.data`.
        return _pointer_at(id(array) + _DATA_FIELD).value
    return array.ctypes.data


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any], offset: int = 0) -> Array:
    """It starts `offset` bytes into a cache line."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, (offset - address_of(memory)) % _ALIGNMENT)


def aligned_copy(array: Array, offset: int = 0) -> Array:
    copy = aligned_empty(array.shape, array.dtype.newbyteorder("="), offset)
    copy[...] = array
    return copy


def is_dense(array: Array) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def as_dense(array: Array) -> Array:
    return array if is_dense(array) else aligned_copy(array)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(value: Any, dtype: DType, name: str) -> Array:
    """A view of the value, whatever its strides. Numbers are converted; nothing else is."""
    try:
        array = _view(value, dtype)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"argument {name!r} cannot be read as an array of {dtype}: {error}"
        ) from None
    if array.dtype != dtype.numpy and array.dtype.newbyteorder("=") != dtype.numpy:
        raise ArgumentError(f"argument {name!r} has dtype {array.dtype}, but must have {dtype}")
    return array


def _view(value: Any, dtype: DType) -> Array:
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if isinstance(value, bool | int | float):
        if not dtype.is_float and (isinstance(value, float) or dtype.convert(value) != value):
            raise ValueError(f"{value} is not of that type")
        return np.array(float(value) if dtype.is_float else value, dtype.numpy)
    if isinstance(value, np.generic):
        return np.asarray(value)
    if is_torch(value):
        torch, value = sys.modules["torch"], value.detach().resolve_neg()
        if value.dtype == torch.bfloat16:  # NumPy's DLPack reader does not know the type.
            return np.from_dlpack(value.view(torch.int16)).view(DType.BFLOAT16.numpy)
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"its type is {type(value).__name__}")
    return np.from_dlpack(value)


def as_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.name == DType.BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def note_written(tensor: Any, name: str) -> None:
    """Autograd must learn of the change, or it would compute gradients from the new values."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(f"argument {name!r} requires a gradient, which a kernel cannot give")
    torch.autograd.graph.increment_version(tensor)


def are_being_traced(values: Iterable[object]) -> bool:
    """By `torch.compile`, whose tensors have no contents."""
    torch = sys.modules.get("torch")
    return bool(torch and any(map(is_torch, values)) and torch.compiler.is_dynamo_compiling())


def untraced(function: Callable[..., Any]) -> Any:
    return sys.modules["torch"].compiler.disable(function)
