"""The measuring process. It answers one request at a time, and dies with its parent."""

import ctypes
import os
import resource
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from metasched.ir.workload import Workload
from metasched.runner.bench import Bench, Generate
from metasched.runner.data import make_example
from metasched.runtime.memory import bytes_of, machine_memory
from metasched.target.target import Target

_PR_SET_PDEATHSIG = 1
_LEAST_ALLOWANCE = 2 << 30
_ADDRESS_SPACE_PER_THREAD = 16 << 20


def main(descriptor: int, parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # If memory runs out, this is the process to lose.
            Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() != parent:
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection, server = Connection(descriptor), _Server()
    with suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            try:
                reply = True, getattr(server.bench or server, method)(*arguments)
            except Exception as error:  # The parent decides what each one means.
                error.add_note("".join(traceback.format_tb(error.__traceback__)))
                reply = False, error
            connection.send(reply)


class _Server:
    bench: Bench | None = None

    def set_up(self, workload: Workload, target: Target, generate: Generate, *data: Any) -> None:
        example = make_example(workload, *data)
        self.bench = Bench(workload, target, example, generate)
        tensors = [*workload.inputs, *(t for each in workload.definitions for t in each.outputs)]
        allowance = _LEAST_ALLOWANCE + 8 * bytes_of(workload, tensors, example.dims)
        _limit_growth(min(allowance, machine_memory()) + target.threads * _ADDRESS_SPACE_PER_THREAD)


def _limit_growth(allowance: int) -> None:
    """A candidate that takes far more memory than its tensors then fails, and nothing else does."""
    if sys.platform == "linux":
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        with suppress(ValueError):  # A lower limit is in force already.
            resource.setrlimit(resource.RLIMIT_AS, (mapped + allowance,) * 2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
