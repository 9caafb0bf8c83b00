"""Taking turns with other tuners on this host, whose work would spoil each other's timings."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

_PATIENCE_SECONDS = 5


class HostLock:
    """Each GPU has a lock of its own, named by `device`."""

    def __init__(self, device: str = "") -> None:
        default = Path(tempfile.gettempdir(), f"metasched-{os.getuid()}.lock")
        self._lock = FileLock(f"{os.environ.get('METASCHED_LOCK') or default}{device}")
        self._waited_in_vain = False

    @contextmanager
    def turn(self, deadline: float) -> Iterator[bool]:
        """Yields whether the host is ours. The wait is bounded: a stopped process keeps it."""
        patience = min(_PATIENCE_SECONDS, max(deadline - time.monotonic(), 0) / 2)
        try:
            self._lock.acquire(0 if self._waited_in_vain else patience, poll_interval=0.002)
        except OSError:  # It is held, or the folder cannot be written.
            self._waited_in_vain = True
        else:
            self._waited_in_vain = False
        try:
            yield self._lock.is_locked
        finally:
            self._lock.release()
