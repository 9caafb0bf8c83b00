"""Taking turns with other tuners on this host, whose work would spoil each other's timings."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

QUIET = ".quiet"
"""Held while a CPU kernel is timed, and while a search thinks for a cluster, which may be here."""

_PATIENCE_SECONDS = 5
_TURN_SECONDS = 0.3
_POLL_SECONDS = 0.001


class HostLock:
    """Each GPU has a lock of its own, named by `suffix`."""

    def __init__(self, suffix: str = "") -> None:
        default = Path(tempfile.gettempdir(), f"metasched-{os.getuid()}.lock")
        self._lock = FileLock(f"{os.environ.get('METASCHED_LOCK') or default}{suffix}")
        self._waited_in_vain = False
        self._taken_at = 0.0

    def hold(self, deadline: float) -> bool:
        """Whether the host is ours. The wait is bounded: a stopped process keeps the lock.

        It stays ours from call to call, except that others get their chance after a while.
        """
        if self._lock.is_locked:
            if time.monotonic() < self._taken_at + _TURN_SECONDS:
                return True
            self.release()
            time.sleep(2 * _POLL_SECONDS)
        patience = min(_PATIENCE_SECONDS, max(deadline - time.monotonic(), 0) / 2)
        # It is held, or the folder cannot be written.
        with suppress(OSError):
            self._lock.acquire(0 if self._waited_in_vain else patience, _POLL_SECONDS)
        self._waited_in_vain, self._taken_at = not self._lock.is_locked, time.monotonic()
        return self._lock.is_locked

    def release(self) -> None:
        self._lock.release()

    @contextmanager
    def turn(self, deadline: float) -> Iterator[bool]:
        try:
            yield self.hold(deadline)
        finally:
            self.release()
