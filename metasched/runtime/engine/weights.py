"""Large weights wait in a nameless temporary file, so that memory holds only packed copies."""

import mmap
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TypeVar

import numpy as np

from metasched.errors import ModelError
from metasched.runtime.arrays import Array

_SMALLEST_MOVED_BYTES = 256 << 10

_Key = TypeVar("_Key")


def moved_to_disk(arrays: Sequence[Array]) -> dict[int, Array]:
    """A stand-in for each, by its `id`."""
    return kept_on_disk({id(each): each for each in arrays}.items())


def kept_on_disk(arrays: Iterable[tuple[_Key, Array]]) -> dict[_Key, Array]:
    """Large ones become dense and read-only. Each may be made just before it is written."""
    small, places, file = {}, {}, None
    try:
        with ExitStack() as stack:
            for key, array in arrays:
                if array.nbytes < _SMALLEST_MOVED_BYTES:
                    small[key] = array
                    continue
                file = file or stack.enter_context(tempfile.TemporaryFile())
                places[key] = array.shape, array.dtype, file.seek(-file.tell() % mmap.PAGESIZE, 1)
                file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
                release_pages(array)
            if not file:
                return small
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        cause = f"{error.strerror}; set TMPDIR to a folder with room"
        raise ModelError(f"cannot keep the weights in a temporary file: {cause}") from None
    return small | {
        key: np.ndarray(shape, dtype, mapped, offset)
        for key, (shape, dtype, offset) in places.items()
    }


def release_pages(array: Array) -> None:
    """After a read that will not come again soon."""
    owner = array.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        owner.madvise(mmap.MADV_DONTNEED)
