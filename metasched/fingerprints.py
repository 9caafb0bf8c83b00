"""Telling that a file is as it was, without reading it."""

import hashlib
import os
import stat
import time
from pathlib import Path

from metasched.cache import recalled, remember

_SECOND = 1_000_000_000
# Two writes within one tick of a file system's clock leave the same time.
_FINE_TICK, _COARSE_TICK = _SECOND // 20, 3 * _SECOND


def stamp_of(path: Path) -> str | None:
    """Text that any later change of the file changes. None if the last was too recent for that.

    The time of the status changes even if a writer sets the other times back.
    """
    now, status = time.time_ns(), path.stat()
    tick = _FINE_TICK if status.st_ctime_ns % _SECOND else _COARSE_TICK
    if now - status.st_ctime_ns < tick:
        return None
    times = status.st_mtime_ns, status.st_ctime_ns
    return repr((os.path.realpath(path), status.st_ino, status.st_size, *times))


def digest_of_file(path: Path) -> str | None:
    """A hash of its contents, which are read once for each stamp. None if it is no plain file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for ever.
            return None
        with path.open("rb", buffering=0) as file:
            stamp = stamp_of(path)
            if stamp and (known := recalled(["file", stamp])):
                return known.decode()
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            is_same_file = os.path.samestat(os.fstat(file.fileno()), path.stat())
        if stamp and is_same_file and stamp == stamp_of(path):
            remember(["file", stamp], digest.encode())
    except (OSError, ValueError):
        return None
    return digest
