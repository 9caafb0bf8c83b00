"""Standard output and error, whose failures become errors that say which of them failed."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from metasched.errors import Error


class OutputError(Error):
    """The disk is full, say."""


class ReaderGoneError(OutputError):
    """The pipe's reader has all that it wants, as `head` does. That deserves no message."""


def guard_streams() -> None:
    # With `>&-` Python has no stream, and the next file to be opened would take its number.
    sys.stdout = _guarded(sys.stdout or _stand_in(1, os.O_RDONLY), "standard output")
    sys.stderr = _guarded(sys.stderr or _stand_in(2, os.O_WRONLY), "standard error")


def _stand_in(descriptor: int, flags: int) -> TextIO:
    """Opened for reading it refuses what is written, and for writing it discards it."""
    _point_at_null(descriptor, flags)
    return open(descriptor, "w", closefd=False)


def _point_at_null(descriptor: int, flags: int) -> None:
    if (null := os.open(os.devnull, flags)) != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


def _guarded(stream: TextIO, title: str) -> TextIO:
    # A name that the terminal's encoding lacks is shown escaped, instead of ending the command.
    errors = "backslashreplace" if stream.errors == "strict" else stream.errors
    guard: Any = _Guard(stream, title)
    return io.TextIOWrapper(
        guard,
        stream.encoding,
        errors,
        line_buffering=bool(stream.line_buffering),
        write_through=True,
    )


class _Guard(io.BufferedIOBase):
    def __init__(self, stream: TextIO, title: str) -> None:
        self._stream, self.name = stream, title

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, data: Any) -> int:
        with self._explaining():
            left = memoryview(data)
            while left:  # Under `python -u` one call may write only a part.
                left = left[self._stream.buffer.write(left) or 0 :]
        return len(data)

    def flush(self) -> None:
        with self._explaining():
            self._stream.flush()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python flushes again as it exits, and would print that failure too.
            _point_at_null(self.fileno(), os.O_WRONLY)
            kind = ReaderGoneError if isinstance(error, BrokenPipeError) else OutputError
            raise kind(f"cannot write to {self.name}: {error.strerror}") from None
