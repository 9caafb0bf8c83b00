"""A measuring or compiling process. It answers one request at a time, and dies with its parent."""

import ctypes
import gc
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from metasched.instructions import table
from metasched.runner.bench import Bench
from metasched.runner.data import make_example
from metasched.target.target import Target
from metasched.workload import Workload

_PR_SET_PDEATHSIG = 1
_WEAK_CHECK = 0.1


def main(descriptor: int, parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # If memory runs out, this is the process to lose.
            Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() != parent:
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection, server = Connection(descriptor), _Server()
    # Lowering makes many objects and few cycles, and the modules' own never become garbage.
    gc.freeze()
    gc.set_threshold(50_000)
    with suppress(EOFError, OSError):
        table.add(connection.recv())
        while True:
            method, arguments = connection.recv()
            try:
                owner = server if hasattr(server, method) else server.bench
                reply = True, getattr(owner, method)(*arguments)
            except Exception as error:  # The parent decides what each one means.
                error.add_note("".join(traceback.format_tb(error.__traceback__)))
                reply = False, error
            connection.send(reply)


class _Server:
    def __init__(self) -> None:
        self.bench: Bench | None = None
        self._job: Callable[[str], Any] | None = None
        self._address_space = resource.getrlimit(resource.RLIMIT_AS)

    def ping(self) -> None:
        """The reply shows that this process is alive."""

    def forget(self) -> None:
        self.bench = self._job = None
        gc.collect()
        # A bench lowers the limit, to suit its workload.
        resource.setrlimit(resource.RLIMIT_AS, self._address_space)

    def set_up(
        self, make: Callable[..., Bench], workload: Workload, target: Target, *data: Any
    ) -> bool:
        """Gives whether the check on this data is a weak one."""
        example = make_example(workload, *data)
        self.bench = make(workload, target, example)
        return bool(workload.steps) and example.sharpness < _WEAK_CHECK

    def work_on(self, trace: str, job: Callable[[str], Any] | None) -> Any:
        """The job comes only once, so that what is known of its workload stays known."""
        self._job = job or self._job
        assert self._job
        return self._job(trace)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
