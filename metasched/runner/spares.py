"""Child processes that serve one search after another, since a start costs several trials."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Literal

from metasched.runner.process import MeasuringProcess, ProcessDiedError

Job = Literal["measuring", "building"]

_SECONDS_TO_FORGET = 2
# One that was never needed may still be starting, as a new one would have to.
_SECONDS_TO_ANSWER = 20


class Spares:
    """Unless it `keeps` them, each process is new, and ends when it is given back."""

    def __init__(self, *, keeps: bool) -> None:
        self.keeps = keeps
        self._waiting: defaultdict[Job, list[MeasuringProcess]] = defaultdict(list)

    def take(self, job: Job) -> MeasuringProcess:
        while self._waiting[job]:
            process = self._waiting[job].pop()
            # Only an answer tells: a killed process's pipe stays open while its threads end.
            with suppress(TimeoutError, ProcessDiedError):
                process.ping(time.monotonic() + _SECONDS_TO_ANSWER)
                return process
            process.close()
        return MeasuringProcess()

    def give_back(self, job: Job, process: MeasuringProcess) -> None:
        """It first drops its workload and data. One that is still at work is ended."""
        if self.keeps and process.may_serve_again:
            with suppress(TimeoutError, ProcessDiedError):
                process.forget(time.monotonic() + _SECONDS_TO_FORGET)
                return self._waiting[job].append(process)
        process.close()

    def close(self) -> None:
        for waiting in self._waiting.values():
            while waiting:
                waiting.pop().close()


_current: ContextVar[Spares | None] = ContextVar("spares", default=None)


def current_spares() -> Spares:
    return _current.get() or Spares(keeps=False)


@contextmanager
def keeping_processes() -> Iterator[None]:
    """The runners that this thread makes meanwhile pass their processes on."""
    if _current.get():  # An outer one keeps them for longer.
        yield
        return
    token = _current.set(spares := Spares(keeps=True))
    try:
        yield
    finally:
        _current.reset(token)
        spares.keeps = False
        spares.close()
