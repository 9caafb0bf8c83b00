"""The cache's large entries: lists of arrays, which are mapped from their file.

So processes share them, and a page that is never read takes no memory. An entry is never changed
in place, so one that is dropped or replaced lasts for those who have mapped it.

A file holds the arrays, a table of their places in JSON, the table's length, and a checksum.
"""

import errno
import hashlib
import json
import math
import mmap
import os
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from metasched.cache import drafting, drop_oldest, name_of, note_use, usable_folder
from metasched.errors import ArgumentError
from metasched.integers import round_up

Bytes = np.ndarray[Any, np.dtype[np.uint8]]

_DEFAULT_GIGABYTES = "8"
_ALIGNMENT = 64
_LENGTH_BYTES, _CHECKSUM_BYTES = 8, hashlib.sha256().digest_size
_BLOCK_BYTES = 512 << 10  # It stays in a core's cache between being read and being summed.
# Linux may keep what one write brings in one large page, which it then maps whole. That speeds up
# packed weights, but would charge a process for rows of a table that it never looks up.
_HUGE_PAGE_BYTES, _FEW_PAGES_BYTES = 2 << 20, 16 << 10
_BLOCKS_FOR_A_THREAD, _MOST_THREADS = 16, 8


def recalled_arrays(key: Sequence[str]) -> list[Bytes] | None:
    """They are read-only, and each starts on a cache line. Every byte has been checked."""
    if (entry := _entry_of(key)) is None:
        return None
    try:
        with entry.open("rb") as file:
            size = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
            stated = os.pread(file.fileno(), _CHECKSUM_BYTES, max(size, 0))
            if size < _LENGTH_BYTES or stated != _checksum(entry, file, size):
                return None
            note_use(entry)
            return _mapped(file)
    except OSError:
        return None


def remember_arrays(
    key: Sequence[str], arrays: Iterable[Iterable[Bytes]], size: int, *, read_whole: bool = False
) -> list[Bytes] | None:
    """As `recalled_arrays` gives them from now on, or None if they cannot be kept.

    Each comes in pieces, which may be made just before they are written. `size` is about the
    sum of their lengths, and `read_whole` says that a process will use all of them.
    """
    if (entry := _entry_of(key)) is None:
        return None
    # A model needs its plain weights and its packed ones, which must not drive each other out.
    if size > (room := _most_bytes()) // 2:
        return None
    drop_oldest(entry.parent, room - size)
    try:
        with drafting(entry) as file:
            _require_spare_disk(entry.parent, size)
            _write(file, _contents(arrays), _HUGE_PAGE_BYTES if read_whole else _FEW_PAGES_BYTES)
            file.write(_checksum(entry, file, file.tell()))
            file.flush()
            mapped = _mapped(file)
    except OSError:
        return None
    drop_oldest(entry.parent, room)
    return mapped


def _entry_of(key: Sequence[str]) -> Path | None:
    return (root := usable_folder()) and root / "arrays" / name_of(key)


def _most_bytes() -> int:
    text = os.environ.get("METASCHED_CACHE_GB", "").strip() or _DEFAULT_GIGABYTES
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes < 1e9:
        raise ArgumentError(f"METASCHED_CACHE_GB must be a number, 0 or more, not {text!r:.80}")
    return int(gigabytes * 1e9)


def _require_spare_disk(folder: Path, size: int) -> None:
    """A cache must not be what fills a disk."""
    disk = os.statvfs(folder)
    if size > disk.f_bavail * disk.f_frsize // 2:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _contents(arrays: Iterable[Iterable[Bytes]]) -> Iterator[bytes | memoryview]:
    places, end = [], 0
    for pieces in arrays:
        yield bytes(-end % _ALIGNMENT)
        start = end = round_up(end, _ALIGNMENT)
        for piece in pieces:
            yield piece.data
            end += piece.size
        places.append((start, end - start))
    table = json.dumps(places).encode()
    yield table + len(table).to_bytes(_LENGTH_BYTES)


def _write(file: BinaryIO, contents: Iterable[bytes | memoryview], block_bytes: int) -> None:
    block, filled = memoryview(bytearray(block_bytes)), 0
    for piece in contents:
        rest = memoryview(piece)
        while count := min(len(rest), block_bytes - filled):
            block[filled : filled + count], rest = rest[:count], rest[count:]
            if (filled := (filled + count) % block_bytes) == 0:
                file.write(block)
    file.write(block[:filled])
    file.flush()


def _mapped(file: BinaryIO) -> list[Bytes]:
    whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    table_end = len(whole) - _CHECKSUM_BYTES - _LENGTH_BYTES
    length = int.from_bytes(os.pread(file.fileno(), _LENGTH_BYTES, table_end))
    places = json.loads(os.pread(file.fileno(), length, table_end - length))
    return [np.ndarray((size,), np.uint8, whole, offset) for offset, size in places]


def _checksum(entry: Path, file: BinaryIO, size: int) -> bytes:
    """Of the file's first bytes. They are read, and not mapped, so that they take no memory."""
    starts = range(0, size, _BLOCK_BYTES)
    sums: list[int | None] = [None] * len(starts)
    count = min(len(starts) // _BLOCKS_FOR_A_THREAD + 1, os.cpu_count() or 1, _MOST_THREADS)
    waiting, failures = enumerate(starts), list[OSError]()

    def work() -> None:
        block = memoryview(bytearray(min(size, _BLOCK_BYTES)))
        try:
            for number, start in waiting:
                length = os.preadv(file.fileno(), [block[: size - start]], start)
                sums[number] = zlib.crc32(block[:length])
        except OSError as error:
            failures.append(error)

    helpers = [threading.Thread(target=work, daemon=True) for _ in range(count - 1)]
    started = list(filter(_start, helpers))
    work()
    for each in started:
        each.join()
    if failures:
        raise failures[0]
    return hashlib.sha256(repr((entry.name, size, sums)).encode()).digest()


def _start(thread: threading.Thread) -> bool:
    try:
        thread.start()
    except RuntimeError:  # The process may have no more threads.
        return False
    return True
