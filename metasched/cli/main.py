"""The entry point, which turns errors into one line and an exit status.

It imports little, so that it is ready for Ctrl-C before the slow imports begin.
"""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from metasched.cli.statuses import FAILED, INTERRUPTED, WRONG_USE
from metasched.cli.streams import OutputError, ReaderGoneError, guard_streams
from metasched.errors import ArgumentError, Error, TargetError, WorkloadError
from metasched.figures import plain


def main() -> None:
    try:
        _run()
    except (Exception, KeyboardInterrupt) as error:
        if _stems_from_ctrl_c(error):
            sys.exit(INTERRUPTED)
        match error:
            case ReaderGoneError():
                sys.exit(FAILED)
            case WorkloadError() | TargetError() | ArgumentError():
                _fail(str(error), WRONG_USE)
            case Error():
                _fail(str(error), FAILED)
            case MemoryError():
                cause = f" ({error})" if str(error) else ""
                _fail(f"out of memory{cause}; free some, or use smaller sizes", FAILED)
            case _:
                pass
        raise


def _run() -> None:
    guard_streams()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {plain(str(message))}\n"
    atexit.register(gc.freeze)  # Collecting the search's caches at exit would take a second.
    with _exiting_on_ctrl_c():
        from metasched.cli.commands import app
    try:
        app(prog_name="metasched")
    finally:
        sys.stdout.flush()


@contextmanager
def _exiting_on_ctrl_c() -> Iterator[None]:
    """For imports, which may swallow a `KeyboardInterrupt`. There is nothing to save yet."""
    usual = signal.getsignal(signal.SIGINT)
    if usual != signal.SIG_IGN:  # A shell's background jobs ignore it.
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _stems_from_ctrl_c(error: BaseException | None) -> bool:
    """A library that is interrupted while it loads may raise an error of its own instead."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        if isinstance(error, Error):
            return False
        error = error.__context__
    return error is not None


def _fail(message: str, status: int) -> NoReturn:
    with suppress(OutputError):
        print(f"error: {plain(message)}", file=sys.stderr)
    sys.exit(status)


def __getattr__(name: str) -> Any:
    """`app`, for programs that embed the commands."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from metasched.cli.commands import app

    return app
