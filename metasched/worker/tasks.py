"""What a worker does for each kind of job."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple, Protocol

from metasched.errors import ScheduleError, TuningError
from metasched.figures import duration
from metasched.messages.jobs import Kind, Lease, SliceFindings, SliceInfo, why_no_result
from metasched.messages.records import read_workload
from metasched.model.finals import finalist_count, hold_finals
from metasched.model.outline import stand_in
from metasched.model.slicing import search_slice
from metasched.planning.plan import Task
from metasched.record import Record
from metasched.rules.space import seeded
from metasched.schedule.schedule import Trace
from metasched.search.budget import Budget
from metasched.search.candidate import as_candidate
from metasched.search.hardware import hardware_for
from metasched.search.retiming import retime
from metasched.search.slices import Slices
from metasched.search.tune import tune
from metasched.target.target import Target
from metasched.worker.store import JobStore
from metasched.workload import Workload

_LEAST_SECONDS_TO_GO_ON = 1
_NO_ROUND = SliceFindings(is_exhausted=True)
_NOTHING_NEW = "the search made no trial of a new schedule, so it timed the best again"


class Turn(Protocol):
    """A worker's hold on a job. The counts include the job's earlier attempts."""

    lease: Lease
    cluster: object
    trials_done: int

    @property
    def waited_seconds(self) -> float: ...

    @property
    def seconds_used(self) -> float: ...

    @property
    def seconds_left(self) -> float: ...

    def store(self) -> JobStore: ...


class Result(NamedTuple):
    latency: float | None = None
    note: str = ""
    findings: SliceFindings | None = None


def carry_out(turn: Turn, target: Target) -> Result:
    workload, part = Workload.from_json(json.dumps(turn.lease.workload)), turn.lease.slice
    if turn.lease.job.kind == Kind.CHECK:
        return _check(turn, workload, target)
    if part is None:
        return _search(turn, workload, target)
    if part.task is Task.FINALS:
        return Result(findings=_finals(turn, part, target))
    return _slice(turn, part, workload, target)


def _search(turn: Turn, workload: Workload, target: Target) -> Result:
    """Stored records alone are no result of this job's."""
    best, note = _tune(turn, workload, target), ""
    if best and not turn.trials_done:
        best, note = _time_again(turn, best, target), _NOTHING_NEW
    latency = best.latency if best else None
    if lack := why_no_result(turn.trials_done, latency, turn.lease.job.seconds, turn.seconds_used):
        raise TuningError(lack)
    return Result(latency, note)


def _tune(turn: Turn, workload: Workload, target: Target) -> Record | None:
    """It begins again if waiting for the service has taken a part of its time."""
    job = turn.lease.job
    while True:
        waited, (trials, seconds) = turn.waited_seconds, _limits(turn)
        with turn.store() as store:
            result = tune(
                workload,
                target,
                trials=trials,
                seconds=seconds,
                database=store,
                seed=job.seed,
                cluster=turn.cluster,
            )
        lost = turn.waited_seconds - waited
        if not (job.seconds and lost > _LEAST_SECONDS_TO_GO_ON and trials != len(result.records)):
            return result.best


def _time_again(turn: Turn, best: Record, target: Target) -> Record | None:
    """The one trial that is left when the search has made none. None if time runs out."""
    if (seconds := turn.seconds_left) <= 0:
        return None
    deadline = time.monotonic() + seconds
    with (
        hardware_for(target, turn.cluster, deadline) as hardware,
        closing(hardware.make_runner(best.trace.workload, hardware.target, seed=0)) as runner,
    ):
        runner.expect({best.trace: best.latency or 0})
        record: Record | None = runner.next_record(None, deadline)
    if record:
        with turn.store() as store:
            store.add(record)
    return record


def _slice(turn: Turn, part: SliceInfo, workload: Workload, target: Target) -> Result:
    with _slices(turn, target, budget := Budget(*_limits(turn))) as slices:
        if trace := _trace_in(part.untuned.get(workload.key), workload):
            slices.untuned[workload] = as_candidate(trace.replay(), slices.hardware.target)
        found = search_slice(slices, part.task, workload, budget, lambda _: None)
    chosen = slices.untuned.get(workload)
    untuned = json.loads(chosen.trace.to_json()) if chosen and not trace else None
    findings = SliceFindings(first=found.first, is_exhausted=found.is_exhausted, untuned=untuned)
    return Result(found.best, findings=findings)


def _finals(turn: Turn, part: SliceInfo, target: Target) -> SliceFindings:
    if turn.cluster or not part.model:
        return _NO_ROUND
    budget = Budget(*_limits(turn))
    workloads = [read_workload(each.workload) for each in part.model.workloads]
    try:
        model = stand_in(part.model, workloads)
    except MemoryError:
        return _NO_ROUND
    if finalist_count(model, target) < 2:
        return _NO_ROUND
    untuned = {x: trace for x in workloads if (trace := _trace_in(part.untuned.get(x.key), x))}
    with turn.store() as store:
        seconds = min(part.aim, budget.seconds_left)
        gain = hold_finals(model, target, store, budget.deadline, seconds, untuned)
    return SliceFindings(gain=gain)


def _check(turn: Turn, workload: Workload, target: Target) -> Result:
    with _slices(turn, target, Budget(None, None)) as slices:
        rounds = retime(slices, workload)
    if not rounds:
        raise TuningError("no stored schedule is left to time")
    before, after = rounds[0]
    if after is None:
        raise TuningError("every stored schedule failed its check; tune the workload again")
    verdict = "was confirmed at" if after.trace == before.trace else "lost to one that takes"
    note = f"the best, stored as {duration(before.latency)}, {verdict} {duration(after.latency)}"
    return Result(after.latency, note)


@contextmanager
def _slices(turn: Turn, target: Target, budget: Budget) -> Iterator[Slices]:
    with hardware_for(target, turn.cluster, budget.deadline) as hardware, turn.store() as store:
        yield Slices(hardware, store, seeded(turn.lease.job.seed))


def _limits(turn: Turn) -> tuple[int | None, float | None]:
    job = turn.lease.job
    return job.trials and job.trials - turn.trials_done, job.seconds and max(
        turn.seconds_left, 1e-3
    )


def _trace_in(sent: dict[str, Any] | None, workload: Workload) -> Trace | None:
    """None unless it replays. It may come from a worker of a later release."""
    if sent:
        with suppress(ScheduleError):
            (trace := Trace.from_json(json.dumps(sent), workload)).replay()
            return trace
    return None
