"""The queue as workers see it. Each claim raises a job's attempt, which fences all later writes.

Each request locks the worker's row first, and only then a job's. So a request that is sent again
waits for the first and sees what it did, and no two requests of a worker can deadlock.
"""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, RowMapping, select

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.queue import workers
from metasched.database.queue.jobs import Policy, job_row
from metasched.database.records.rows import Row, storable
from metasched.database.records.sql import SqlDatabase
from metasched.database.records.writing import add_rows, round_key
from metasched.database.refusals import ConflictError, MismatchError
from metasched.messages.base import specs_matching
from metasched.messages.jobs import (
    Announcement,
    Ending,
    HeldBatch,
    Hold,
    Identity,
    JobInfo,
    Lease,
    Outcome,
    State,
    why_no_result,
)
from metasched.messages.tokens import TokenInfo

_job, _workload = schema.jobs.c, schema.workloads.c
_RUNNING = _job.state == State.RUNNING.value


class Leases:
    def __init__(self, store: SqlDatabase, policy: Policy) -> None:
        self._store, self._policy = store, policy
        self._renewed = NOW + policy.lease_seconds

    def claim(self, worker: Announcement, token: TokenInfo) -> Lease | None:
        """A worker that asks while it holds a job missed the reply, and gets the same again."""
        key = workers.worker_key(worker, token)
        renewal = schema.jobs.update().where(_RUNNING, _job.worker_key == key)
        with self._store.transaction(write=True) as connection:
            workers.announce(connection, key, worker)
            id = connection.scalar(renewal.values(lease_until=self._renewed).returning(_job.id))
            id = id or self._take_next(connection, key, worker)
            if id is None:
                return None
            row = job_row(connection, id)
            stored = select(_workload.document).where(_workload.id == row["workload_id"])
            return Lease(
                job=JobInfo.model_validate(row),
                workload=json.loads(connection.scalars(stored).one()),
                lease_seconds=self._policy.lease_seconds,
            )

    def renew(self, id: int, hold: Hold, token: TokenInfo) -> None:
        with self._store.transaction(write=True) as connection:
            self._held(connection, id, hold, token)

    def add(self, id: int, batch: HeldBatch, rows: Sequence[Row], token: TokenInfo) -> int:
        with self._store.transaction(write=True) as connection:
            job = self._held(connection, id, batch, token)
            if any(row["target_key"] != job["target_key"] for row in rows):
                raise MismatchError(f"job {id} takes records of {job['target_key']} only")
            round = round_key(job["workload_key"], rows) if batch.round else None
            sender = f"{token.label} on {job['worker']}"
            added = add_rows(connection, job["workload_id"], rows, round, sender, id)
            done = job["trials_done"] + (0 if round else added)
            if job["trials"] and done > job["trials"]:
                raise MismatchError(f"job {id} has a budget of {job['trials']} trials")
            # A job's latency is that at its workload's typical dims.
            latencies = [job["latency"], *(row["latency"] for row in rows if "dims" not in row)]
            _update(
                connection, id, trials_done=done, latency=min(filter(None, latencies), default=None)
            )
        return added

    def end(self, id: int, ending: Ending, token: TokenInfo) -> JobInfo:
        reason = ending.reason and storable(ending.reason)
        with self._store.transaction(write=True) as connection:
            job = self._held(connection, id, ending, token)
            match ending.outcome:
                case Outcome.SUCCEEDED:
                    _conclude(connection, job, ending.latency or job["latency"], reason)
                case Outcome.FAILED:
                    _finish(connection, id, State.FAILED, reason or "the worker gave no reason")
                case Outcome.CRASHED:
                    self._requeue(connection, job, f"worker {job['worker']} met an error: {reason}")
                case Outcome.RETURNED:
                    self._requeue(connection, job, None)
            return JobInfo.model_validate(job_row(connection, id))

    def leave(self, worker: Identity, token: TokenInfo) -> None:
        """A job that it still holds is one whose lease it never received."""
        key = workers.worker_key(worker, token)
        held = select(schema.jobs).where(_RUNNING, _job.worker_key == key).with_for_update()
        with self._store.transaction(write=True) as connection:
            workers.forget(connection, key)
            for job in connection.execute(held).mappings().all():
                self._requeue(connection, job, None)

    def reap(self) -> list[int]:
        """Take their jobs from workers that have gone silent."""
        lapsed = select(schema.jobs).where(_RUNNING, _job.lease_until < NOW)
        with self._store.transaction(write=True) as connection:
            jobs = connection.execute(lapsed.with_for_update(skip_locked=True)).mappings().all()
            for job in jobs:
                self._requeue(connection, job, f"worker {job['worker']} went silent")
            workers.forget_silent(connection)
        return [job["id"] for job in jobs]

    def _take_next(self, connection: Connection, key: str, worker: Announcement) -> int | None:
        specs = {spec for each in worker.targets for spec in specs_matching(each)}
        query = (
            select(schema.jobs)
            .where(_job.state == State.QUEUED.value, _job.target.in_(specs))
            .where(workers.readable_by(worker.version))
            .order_by(_job.priority.desc(), _job.id)
            .limit(1)
            .with_for_update(skip_locked=True)
        )
        if not (job := connection.execute(query).mappings().first()):
            return None
        goes_on = job["target_key"] in worker.targets
        suiting = [each for each in worker.targets if job["target"] in specs_matching(each)]
        _update(
            connection,
            job["id"],
            state=State.RUNNING.value,
            reason=None,
            attempt=job["attempt"] + 1,
            worker_key=key,
            worker=storable(worker.name),
            lease_until=self._renewed,
            target_key=job["target_key"] if goes_on else suiting[0],
            latency=job["latency"] if goes_on else None,
        )
        return int(job["id"])

    def _held(self, connection: Connection, id: int, hold: Hold, token: TokenInfo) -> RowMapping:
        """The job, locked and with its lease renewed, if this attempt is the running one."""
        key = workers.worker_key(hold, token)
        workers.note_sign_of_life(connection, key)
        fenced = schema.jobs.update().where(
            _job.id == id, _RUNNING, _job.worker_key == key, _job.attempt == hold.attempt
        )
        renewal = fenced.values(lease_until=self._renewed, seconds_used=hold.seconds_used)
        is_held = connection.execute(renewal).rowcount
        job = job_row(connection, id)
        if not is_held:
            raise ConflictError(
                f"this worker does not hold job {id}, which is {job['state']} "
                f"at attempt {job['attempt']}"
            )
        return job

    def _requeue(self, connection: Connection, job: RowMapping, loss: str | None) -> None:
        """`loss` says what went wrong, if the attempt counts against the limit."""
        id, lost = job["id"], job["lost_attempts"] + (loss is not None)
        budgets = (job["trials"], job["trials_done"]), (job["seconds"], job["seconds_used"])
        if any(budget and used >= budget for budget, used in budgets):
            _conclude(connection, job, job["latency"], loss)
        elif lost >= self._policy.max_attempts:
            _finish(connection, id, State.FAILED, f"{lost} attempts were lost; in the last, {loss}")
        else:
            waiting = {"state": State.QUEUED.value, "worker": None, "worker_key": None}
            _update(connection, id, **waiting, reason=loss, lost_attempts=lost)


def _update(connection: Connection, id: int, **values: Any) -> None:
    connection.execute(schema.jobs.update().where(_job.id == id).values(values))


def _conclude(
    connection: Connection, job: RowMapping, latency: float | None, note: str | None
) -> None:
    """The only way to succeed, whatever a worker says. `note` is how the last attempt ended."""
    lack = why_no_result(job["trials_done"], latency, job["seconds"], job["seconds_used"])
    if lack is None:
        _finish(connection, job["id"], State.SUCCEEDED, note, latency=latency)
    else:
        _finish(connection, job["id"], State.FAILED, f"{note}; {lack}" if note else lack)


def _finish(
    connection: Connection, id: int, state: State, reason: str | None = None, **values: Any
) -> None:
    _update(connection, id, state=state.value, reason=reason, finished_at=NOW, **values)
