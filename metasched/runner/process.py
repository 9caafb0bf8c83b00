"""The parent's end of the measuring process."""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from metasched.instructions import table
from metasched.target.affinity import allowed_cores, openmp_may_pin


class ProcessDiedError(Exception):
    pass


class MeasuringProcess:
    """A fresh interpreter, so that it runs nothing of the user's script or notebook."""

    def __init__(self) -> None:
        self.has_been_asked = self._is_at_work = False
        self._starter = threading.current_thread()
        self._connection, theirs = Pipe()
        with theirs:
            arguments = map(str, (theirs.fileno(), os.getpid()))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "metasched.runner.child", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # The reference's BLAS threads must not go on spinning while kernels are timed.
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_THREAD_TIMEOUT": "10"},
                # Ctrl-C is for the parent, which then ends this process.
                start_new_session=True,
            )
        with suppress(OSError):  # Traces only name the user's instructions.
            self._connection.send(table.added())
        if openmp_may_pin():
            with suppress(OSError):  # If it has died already, `receive` says how.
                os.sched_setaffinity(self._process.pid, allowed_cores())

    @property
    def may_serve_again(self) -> bool:
        """A process dies with the thread that started it, so one of another thread may not last."""
        return not self._is_at_work and self._starter is threading.current_thread()

    def forget(self, deadline: float) -> None:
        """It is then as new, but for the modules that it has loaded."""
        if self.has_been_asked:
            self.send("forget")
            self.receive(deadline)
            self.has_been_asked = False

    def ping(self, deadline: float) -> None:
        """Raises unless the idle process answers."""
        self.send("ping")
        self.receive(deadline)
        self.has_been_asked = False

    def send(self, method: str, *arguments: Any) -> None:
        self.has_been_asked = self._is_at_work = True
        with suppress(OSError):  # `receive` says how it died.
            self._connection.send((method, arguments))

    def has_reply(self, timeout: float) -> bool:
        """A process that has died has one too."""
        return self._connection.poll(timeout)

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def receive(self, deadline: float) -> Any:
        """The reply, or what the request raised. `TimeoutError` leaves the process running."""
        try:
            ready = self._connection.poll(
                None if math.isinf(deadline) else deadline - time.monotonic()
            )
            succeeded, reply = self._connection.recv() if ready else (False, TimeoutError())
            self._is_at_work = not ready
        except (EOFError, OSError):
            status = self._process.wait()
            cause = (
                f"signal {-status} ({signal.strsignal(-status)})"
                if status < 0
                else f"status {status}"
            )
            raise ProcessDiedError(f"the measuring process ended with {cause}") from None
        if succeeded:
            return reply
        raise reply

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
