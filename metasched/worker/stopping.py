"""Stopping at once on a signal, except while a measurement is on its way to the service."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Stopped(BaseException):
    pass


class Stop:
    """A second signal ends the process without handing anything back."""

    def __init__(self) -> None:
        self.is_asked = False
        self._is_welcome = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    @contextmanager
    def welcome(self, now: bool = True) -> Iterator[None]:
        """Within this, a signal raises `Stopped`, or if not `now` is put off."""
        before, self._is_welcome = self._is_welcome, now
        try:
            self._raise_if_due()
            yield
        finally:
            self._is_welcome = before
        self._raise_if_due()

    def when_input_ends(self) -> None:
        def watch() -> None:
            while os.read(sys.stdin.fileno(), 4096):
                pass
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

        threading.Thread(target=watch, daemon=True).start()

    def _on_signal(self, number: int, _: object) -> None:
        self.is_asked = True
        signal.signal(number, signal.SIG_DFL)
        self._raise_if_due()

    def _raise_if_due(self) -> None:
        if self.is_asked and self._is_welcome:
            raise Stopped
