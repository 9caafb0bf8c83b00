"""Processes that lower and compile candidates ahead of their turn."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from metasched.runner.failures import OutOfTimeError, reply_within
from metasched.runner.process import MeasuringProcess
from metasched.runner.spares import current_spares

_Built = TypeVar("_Built")

# The finalists are mostly among these, and then need no second build.
_MOST_KEPT = 512
_POLL_SECONDS = 0.5
_STARTED_AT_ONCE = 2


class Builders(Generic[_Built]):
    """`count` processes, each served by a thread. `job` takes a trace's text, and must pickle."""

    def __init__(self, job: Callable[[str], _Built], count: int, limit: float) -> None:
        self.count, self._job, self._limit = count, job, limit
        self._results: dict[str, Future[_Built]] = {}
        self._threads = ThreadPoolExecutor(count, "metasched-builder")
        self._processes: set[MeasuringProcess] = set()
        self._idle: SimpleQueue[MeasuringProcess | None] = SimpleQueue()
        # Held during a pause, so that no process starts in one.
        self._lock = threading.Lock()
        self._paused_seconds = 0.0
        self._closed = False
        self._spares = current_spares()
        # The first ones start now, while the caller has other things to prepare. So do those that
        # are to be kept, which would otherwise die with the thread that starts them.
        for number in range(count):
            starts_now = number < _STARTED_AT_ONCE or self._spares.keeps
            self._idle.put(self._new_process() if starts_now else None)

    def start(self, traces: Sequence[str]) -> None:
        for trace in traces:
            if trace not in self._results:
                self._results[trace] = self._threads.submit(self._build, trace)
        while len(self._results) > _MOST_KEPT:
            del self._results[next(iter(self._results))]

    def take(self, trace: str, deadline: float) -> _Built:
        self.start([trace])
        result = self._results[trace]
        if wait([result], None if math.isinf(deadline) else deadline - time.monotonic()).not_done:
            raise OutOfTimeError
        return result.result()

    def drop_waiting(self) -> None:
        """Forget the traces whose building has not begun."""
        self._results = {trace: each for trace, each in self._results.items() if not each.cancel()}

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The processes stand still, and their time limits with them."""
        with self._lock:
            started = time.monotonic()
            try:
                self._signal(signal.SIGSTOP)
                yield
            finally:
                self._signal(signal.SIGCONT)
                self._paused_seconds += time.monotonic() - started

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle = self._taken_out_of_use()
            self._signal(signal.SIGKILL)
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.close()
        for process in idle:
            self._spares.give_back("building", process)

    def _taken_out_of_use(self) -> list[MeasuringProcess]:
        """The idle processes. A thread that comes for one finds None, and that it is too late."""
        places: list[MeasuringProcess | None] = []
        with suppress(Empty):
            while True:
                places.append(self._idle.get_nowait())
        for _ in places:
            self._idle.put(None)
        self._processes.difference_update(places)
        return [process for process in places if process]

    def _signal(self, number: int) -> None:
        for process in self._processes:
            process.signal(number)

    def _new_process(self) -> MeasuringProcess:
        with self._lock:
            if self._closed:
                raise OutOfTimeError
            self._processes.add(process := self._spares.take("building"))
        return process

    def _running_seconds(self) -> float:
        with self._lock:
            return time.monotonic() - self._paused_seconds

    def _build(self, trace: str) -> _Built:
        process: MeasuringProcess | None = self._idle.get()

        def end() -> None:
            nonlocal process
            assert process
            with self._lock:
                self._processes.remove(process)
            process.close()
            process = None

        try:
            process = process or self._new_process()
            cutoff = self._running_seconds() + self._limit
            process.send("work_on", trace, None if process.has_been_asked else self._job)
            while not process.has_reply(_POLL_SECONDS) and self._running_seconds() < cutoff:
                pass
            built: _Built = reply_within(process, "building it", self._limit, math.inf, end, 0)
            return built
        finally:
            self._idle.put(process)
