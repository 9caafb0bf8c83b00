"""Large weights wait in a file, so that memory holds only packed copies. Equal ones are one."""

import hashlib
import mmap
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import BinaryIO, TypeVar

import numpy as np

from metasched.errors import ModelError
from metasched.runtime.arrays import Array

_SMALLEST_MOVED_BYTES = 256 << 10
_PIECE_BYTES = 4 << 20

_Key = TypeVar("_Key")

# By the `id` of each array that is in a file, for as long as it lives.
_digests: dict[int, str] = {}


def is_large(array: Array) -> bool:
    return array.nbytes >= _SMALLEST_MOVED_BYTES


def moved_to_disk(arrays: Sequence[Array]) -> dict[int, Array]:
    """A stand-in for each, by its `id`."""
    return kept_on_disk({id(each): each for each in arrays}.items())


def kept_on_disk(arrays: Iterable[tuple[_Key, Array]]) -> dict[_Key, Array]:
    """Large ones become dense and read-only. Each may be made just before it is written.

    The file is a nameless temporary one. Those that are in a file already stay there.
    """
    import tempfile

    staying, places, offsets, file = {}, {}, dict[str, int](), None
    try:
        with ExitStack() as stack:
            for key, array in arrays:
                if id(array) in _digests:
                    staying[key] = array
                elif not is_large(array):
                    staying[key] = array.copy() if _mapping_of(array) else array
                else:
                    file = file or stack.enter_context(tempfile.TemporaryFile())
                    places[key] = array.shape, array.dtype, _append(file, array, offsets)
            if not file:
                return staying
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        cause = f"{error.strerror}; set TMPDIR to a folder with room"
        raise ModelError(f"cannot keep the weights in a temporary file: {cause}") from None
    return staying | {
        key: with_digest(np.ndarray(shape, dtype, mapped, offsets[digest]), digest)
        for key, (shape, dtype, digest) in places.items()
    }


def _append(file: BinaryIO, array: Array, offsets: dict[str, int]) -> str:
    """Gives its digest. It is taken back if the file has the same bytes already."""
    end, hashed = file.tell(), hashlib.sha256()
    start = file.seek(-end % mmap.PAGESIZE, 1)
    for piece in pieces_of(array):
        hashed.update(piece.data)
        file.write(piece.data)
    if offsets.setdefault(hashed.hexdigest(), start) != start:
        file.truncate(file.seek(end))
    return hashed.hexdigest()


def digest_of(array: Array) -> str:
    """A hash of its elements' bytes, in row-major order."""
    if known := _digests.get(id(array)):
        return known
    hashed = hashlib.sha256()
    for piece in pieces_of(array):
        hashed.update(piece.data)
    return hashed.hexdigest()


def with_digest(array: Array, digest: str) -> Array:
    """For a dense one that is mapped from a file which nothing changes."""
    _digests[id(array)] = digest
    weakref.finalize(array, _digests.pop, id(array)).atexit = False
    return array


def as_bytes(array: Array) -> Array:
    """Flat, and copied only if it is not dense."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def pieces_of(array: Array) -> Iterator[Array]:
    """Its bytes, with few of them in memory at a time."""
    if array.nbytes <= _PIECE_BYTES:
        yield as_bytes(array)
        release_pages(array)
    elif (rows := _PIECE_BYTES // array[0].nbytes) == 0:
        for row in array:
            yield from pieces_of(row)
    else:
        for first in range(0, len(array), rows):
            yield from pieces_of(array[first : first + rows])


def release_pages(array: Array) -> None:
    """After a read that will not come again soon."""
    if mapping := _mapping_of(array):
        mapping.madvise(mmap.MADV_DONTNEED)


def _mapping_of(array: Array) -> mmap.mmap | None:
    owner = array.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, mmap.mmap) else None
