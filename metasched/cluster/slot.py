"""A node's processor, or one of its GPUs: one thread serves its requests, in order."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from itertools import takewhile
from typing import NamedTuple

from metasched.backends.table import backend_for
from metasched.cluster.requests import (
    Measure,
    Measurement,
    Prepare,
    Reply,
    Request,
    UnknownSessionError,
)
from metasched.errors import ClusterError
from metasched.logs import surviving
from metasched.record import Record
from metasched.runner.local import LocalRunner
from metasched.schedule.schedule import Trace
from metasched.target.target import Target
from metasched.workload import Workload

# A search that was killed cannot say that it has gone.
_FORGET_AFTER_SECONDS = 300


class _Session(NamedTuple):
    workload: Workload
    runner: LocalRunner


class Slot:
    """`make_runner` stands in for `Backend.runner`. Its processes live as long as the thread."""

    def __init__(
        self, target: Target, make_runner: Callable[..., LocalRunner] | None = None
    ) -> None:
        self.target, self._make_runner = target, make_runner or backend_for(target).runner
        self._waiting: deque[tuple[Request, Future[Reply]]] = deque()
        self._changed = threading.Condition()
        self._sessions: dict[str, _Session] = {}
        self._expiry: dict[str, float] = {}
        threading.Thread(target=self._serve, name="metasched-slot", daemon=True).start()

    def ask(self, request: Request) -> Future[Reply]:
        with self._changed:
            self._waiting.append((request, reply := Future[Reply]()))
            self._expiry[request.session] = time.monotonic() + _FORGET_AFTER_SECONDS
            self._changed.notify()
        return reply

    def withdraw(self, session: str, *, for_good: bool) -> None:
        """Its candidates that still wait get a reply without a measurement."""
        with self._changed:
            for request, reply in list(self._waiting):
                if request.session == session and (for_good or isinstance(request, Measure)):
                    self._waiting.remove((request, reply))
                    reply.set_result(Reply([], 0, 1))
            if for_good:
                self._expiry[session] = 0
                self._changed.notify()

    def _serve(self) -> None:
        while True:
            self._close_expired()
            with self._changed:
                if not self._waiting:
                    if 0 not in self._expiry.values():
                        self._changed.wait(_FORGET_AFTER_SECONDS)
                    continue
                request, reply = self._waiting.popleft()
                ahead = [each for each, _ in self._waiting]
            try:
                reply.set_result(self._answer(request, ahead))
            except OSError as error:  # It would pass for a broken connection, and be tried again.
                reply.set_exception(ClusterError(str(error) or type(error).__name__))
            except Exception as error:  # The search decides what it means.
                reply.set_exception(error)
            with surviving("a runner could not rest"):
                self._after(request.session)

    def _answer(self, request: Request, ahead: list[Request]) -> Reply:
        started = time.monotonic()
        deadline = started + request.seconds_left
        if isinstance(request, Prepare):
            made = self._make_runner(
                request.workload, self.target, inputs=request.inputs, seed=request.seed
            )
            self._sessions[request.session] = _Session(request.workload, made)
        if request.session not in self._sessions:
            raise UnknownSessionError
        workload, runner = self._sessions[request.session]
        records: list[Record | None] = []
        if isinstance(request, Prepare):
            runner.wait_ready(deadline)
        elif isinstance(request, Measure):
            # Another search's candidates must not be compiled while this one's are timed.
            own = takewhile(lambda each: each.session == request.session, [request, *ahead])
            runner.build_ahead([each.trace for each in own if isinstance(each, Measure)])
            trace = Trace.from_json(request.trace, workload)
            records.append(runner.measure(trace, request.estimate, request.best, deadline))
        else:
            traces = [Trace.from_json(text, workload) for text in request.traces]
            records += runner.retime(traces, request.best, request.seconds, deadline)
        measurements = [Measurement.of(record) for record in records if record]
        return Reply(measurements, time.monotonic() - started, runner.lookahead)

    def _after(self, session: str) -> None:
        with self._changed:
            goes_on = self._waiting and self._waiting[0][0].session == session
            if self._expiry.get(session):
                self._expiry[session] = time.monotonic() + _FORGET_AFTER_SECONDS
        if not goes_on and session in self._sessions:
            self._sessions[session].runner.rest()

    def _close_expired(self) -> None:
        with self._changed:
            wanted = {request.session for request, _ in self._waiting}
            now = time.monotonic()
            expired = [s for s, end in self._expiry.items() if end < now and s not in wanted]
            for session in expired:
                del self._expiry[session]
        for session in expired:
            if session in self._sessions:
                with surviving("a runner could not be closed"):
                    self._sessions.pop(session).runner.close()
