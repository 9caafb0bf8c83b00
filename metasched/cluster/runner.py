"""Measuring on a cluster's nodes, while the search goes on thinking."""

import math
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from metasched.cluster.agreement import Agreement
from metasched.cluster.connection import Cluster
from metasched.cluster.crew import Crew, Member
from metasched.cluster.requests import Measure, Measurement, Prepare, Reply, Retime
from metasched.record import Failure, FailureKind, Record
from metasched.runner.data import example_arrays
from metasched.runner.host_lock import QUIET, HostLock
from metasched.schedule.schedule import Trace
from metasched.target.target import Target
from metasched.workload import Workload

_MOST_LOSSES = 3
_TRIALS_BETWEEN_CONTROLS = 48
_CONTROL_SECONDS = 0.03


class ClusterRunner:
    """Each candidate goes to the slot with the least to do, and to another if that one is lost."""

    def __init__(
        self,
        cluster: Cluster,
        workload: Workload,
        target: Target,
        *,
        inputs: Sequence[Any] | None = None,
        seed: int = 0,
        deadline: float = math.inf,
    ) -> None:
        arrays = None if inputs is None else example_arrays(workload, inputs)[0]
        self._workload, self._key = workload, target.key
        self._deadline = deadline
        self._best: float | None = None
        self._unsent: deque[tuple[str, float]] = deque()
        self._done: deque[Measurement] = deque()
        self._losses: Counter[str] = Counter()
        self._agreement, self._quiet = Agreement(), HostLock(QUIET)
        self._control: Measurement | None = None
        self._trials, self._seconds = 0, 0.0

        def prepare(session: str) -> Prepare:
            return Prepare(session, self._seconds_left, workload, arrays, seed)

        self._crew = Crew(cluster, target.key, prepare, self._take_back)
        self._crew.muster()

    @property
    def lookahead(self) -> int:
        """One more for each slot than it needs, for the time that requests travel."""
        return sum(member.lookahead + 1 for member in self._crew.ready) or 1

    @property
    def width(self) -> int:
        return len(self._crew.ready) or 1

    @property
    def trial_seconds(self) -> float:
        return self._seconds / max(self._trials, 1)

    def thinking(self) -> AbstractContextManager[object]:
        return self._quiet.turn(self._deadline)

    def wait_ready(self, deadline: float) -> bool:
        while not self._crew.ready and time.monotonic() < deadline:
            self._exchange(deadline)
        return time.monotonic() < deadline

    def expect(self, estimates: Mapping[Trace, float]) -> None:
        self._unsent += [(trace.to_json(), estimate) for trace, estimate in estimates.items()]
        self._send()

    def next_record(self, best: float | None, deadline: float) -> Record | None:
        self._best = best
        while not self._done and time.monotonic() < deadline:
            self._exchange(deadline)
        return self._done.popleft().as_record(self._workload, self._key) if self._done else None

    def retime(
        self, traces: Sequence[Trace], best: float, seconds: float, deadline: float
    ) -> list[Record]:
        """All on one node, so that no difference between nodes decides."""
        self._unsent.clear()
        self._crew.withdraw_all()
        texts, judge = [trace.to_json() for trace in traces], None
        while time.monotonic() < deadline:
            self._crew.muster()
            if judge not in self._crew.ready and self._crew.ready:
                judge = min(self._crew.ready, key=self._agreement.is_suspect)
                request = Retime(judge.session, self._seconds_left, texts, best, seconds)
                self._crew.ask(judge, request)
            for _, answered, reply in self._crew.replies(deadline):
                if isinstance(answered, Retime):
                    return [x.as_record(self._workload, self._key) for x in reply.measurements]
        return []

    def close(self) -> None:
        self._crew.close()

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _exchange(self, deadline: float) -> None:
        self._crew.muster()
        self._send()
        controls = []
        for member, request, reply in self._crew.replies(deadline):
            if isinstance(request, Measure):
                self._note_trial(member, reply)
            elif isinstance(request, Retime):
                controls += [(member, each) for each in reply.measurements]
        for member, measurement in controls:
            self._note_control(member, measurement)
        if time.monotonic() >= deadline:  # A budget that ran out unused is no success.
            self._crew.require_somebody()

    def _send(self) -> None:
        ready = self._crew.ready
        for member in ready:
            self._control_if_due(member)
        while self._unsent and ready:
            member = min(ready, key=lambda each: len(each.asked) / each.lookahead)
            trace, estimate = self._unsent.popleft()
            request = Measure(member.session, self._seconds_left, trace, estimate, self._best)
            self._crew.ask(member, request)

    def _note_trial(self, member: Member, reply: Reply) -> None:
        self._done += reply.measurements
        self._trials, self._seconds = self._trials + 1, self._seconds + reply.seconds
        if member.trials_since_control is not None:
            member.trials_since_control += 1
        self._control = self._control or next((x for x in reply.measurements if x.latency), None)

    def _control_if_due(self, member: Member) -> None:
        control, since = self._control, member.trials_since_control
        if not control or not control.latency or self.width < 2:
            return
        interval = 1 if self._agreement.is_suspect(member) else _TRIALS_BETWEEN_CONTROLS
        is_asked = any(isinstance(request, Retime) for request in member.asked.values())
        if not is_asked and (since is None or since >= interval):
            member.trials_since_control = 0
            timing = [control.trace], control.latency, _CONTROL_SECONDS
            self._crew.ask(member, Retime(member.session, self._seconds_left, *timing))

    def _note_control(self, member: Member, control: Measurement) -> None:
        if member not in self._crew.ready:
            return
        self._agreement.note(member, control.latency or math.inf)
        if self._agreement.is_off(member):
            ratio = self._agreement.ratio(member)
            fault = f"takes {ratio:.2g} times as long" if control.latency else "fails"
            self._crew.set_aside(
                member, f"a schedule that the other nodes have timed {fault} there"
            )

    def _take_back(self, member: Member) -> None:
        """Its first candidate was being measured, and may be what kills machines."""
        self._agreement.forget(member)
        lost = [request for request in member.asked.values() if isinstance(request, Measure)]
        self._losses.update(request.trace for request in lost[:1])
        for request in lost:
            if self._losses[request.trace] < _MOST_LOSSES:
                self._unsent.append((request.trace, request.estimate))
            else:
                failure = Failure(FailureKind.CRASH, f"{_MOST_LOSSES} nodes were lost over it")
                self._done.append(Measurement(request.trace, None, failure, 0, False))
