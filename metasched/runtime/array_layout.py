"""Where a NumPy array's C struct holds its fields. Reading them there saves a call's time."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

# Bits of the field `flags`.
C_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400


class Offsets(NamedTuple):
    """In bytes. `rank` and `flags` take four, and the others are pointers."""

    type: int
    data: int
    rank: int
    shape: int
    strides: int
    dtype: int
    flags: int


_HEADER = object.__basicsize__  # An object's header ends in its type.
OFFSETS = Offsets(
    type=_HEADER - 8,
    data=_HEADER,
    rank=_HEADER + 8,
    shape=_HEADER + 16,
    strides=_HEADER + 24,
    dtype=_HEADER + 40,
    flags=_HEADER + 48,
)
"""As in NumPy's `PyArrayObject_fields`. Trust them only if they `fit_numpy`."""


def fit_numpy(offsets: Offsets) -> bool:
    """Whether they find the fields of real arrays. Wrong ones are never followed as pointers."""
    if not all(0 <= offset <= np.ndarray.__basicsize__ - 8 for offset in offsets):
        return False
    dense = np.zeros((2, 3, 5), np.float32)
    unaligned = np.zeros(29, np.uint8)[1:].view(np.float32)
    read_only = np.frombuffer(bytes(16), np.int16)
    return all(_fit(offsets, array) for array in (dense, dense.T, unaligned, read_only))


def _fit(offsets: Offsets, array: np.ndarray[Any, Any]) -> bool:
    def pointer(offset: int) -> int:
        return ctypes.c_size_t.from_address(id(array) + offset).value

    def integer(offset: int) -> int:
        return ctypes.c_int32.from_address(id(array) + offset).value

    flags, shape_address = integer(offsets.flags), pointer(offsets.shape)
    return (
        pointer(offsets.type) == id(np.ndarray)
        and pointer(offsets.data) == array.ctypes.data
        and pointer(offsets.dtype) == id(array.dtype)
        and integer(offsets.rank) == array.ndim
        and bool(flags & C_CONTIGUOUS) == array.flags.c_contiguous
        and bool(flags & ALIGNED) == array.flags.aligned
        and bool(flags & WRITEABLE) == array.flags.writeable
        # The strides follow the shape in one block, which shows that these two are its pointers.
        and pointer(offsets.strides) == shape_address + 8 * array.ndim
        and tuple((ctypes.c_int64 * array.ndim).from_address(shape_address)) == array.shape
    )
