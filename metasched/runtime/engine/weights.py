"""Large weights wait in a nameless temporary file, so that memory holds only packed copies."""

import mmap
import tempfile
from collections.abc import Sequence

import numpy as np

from metasched.errors import ModelError
from metasched.runtime.arrays import Array

_SMALLEST_MOVED_BYTES = 256 << 10


def moved_to_disk(arrays: Sequence[Array]) -> dict[int, Array]:
    """Dense, read-only stand-ins for the large ones, by the `id` of each."""
    large = {id(each): each for each in arrays if each.nbytes >= _SMALLEST_MOVED_BYTES}
    if not large:
        return {}
    offsets = {}
    try:
        with tempfile.TemporaryFile() as file:
            for key, array in large.items():
                offsets[key] = file.seek(-file.tell() % mmap.PAGESIZE, 1)
                file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        cause = f"{error.strerror}; set TMPDIR to a folder with room"
        raise ModelError(f"cannot keep the weights in a temporary file: {cause}") from None
    return {key: np.ndarray(x.shape, x.dtype, mapped, offsets[key]) for key, x in large.items()}


def release_pages(array: Array) -> None:
    """After a read that will not come again soon."""
    if isinstance(array.base, mmap.mmap):
        array.base.madvise(mmap.MADV_DONTNEED)
