"""The queue as workers see it. Each claim raises a job's attempt, which fences all later writes.

Each request locks the worker's row first, and only then a job's. So a request that is sent again
waits for the first and sees what it did, and no two requests of a worker can deadlock.
"""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, RowMapping, Select, select

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.queue import workers
from metasched.database.queue.checks import queue_a_check
from metasched.database.queue.describing import job_info
from metasched.database.queue.endings import end_attempt, lose_attempt
from metasched.database.queue.models import ModelJob
from metasched.database.queue.rows import IS_QUEUED, IS_RUNNING, Policy, job_row, update_job
from metasched.database.records.rows import Row, storable
from metasched.database.records.sql import SqlDatabase
from metasched.database.records.writing import add_rows, round_key
from metasched.database.refusals import ConflictError, MismatchError
from metasched.messages.additions import KINDS, known_additions
from metasched.messages.base import specs_matching
from metasched.messages.jobs import (
    Announcement,
    Ending,
    HeldBatch,
    Hold,
    Identity,
    JobInfo,
    Kind,
    Lease,
    State,
)
from metasched.messages.tokens import TokenInfo

# Of a lease. A search that runs elsewhere sends its records more often than this.
_QUIET_SHARE = 0.25
_job, _workload = schema.jobs.c, schema.workloads.c
_IS_MODEL = _job.kind == Kind.MODEL.value


class Leases:
    def __init__(self, store: SqlDatabase, policy: Policy) -> None:
        self._store, self._policy = store, policy
        self._renewed = NOW + policy.lease_seconds

    def claim(self, worker: Announcement, token: TokenInfo) -> Lease | None:
        """A worker that asks while it holds a job missed the reply, and gets the same again."""
        key = workers.worker_key(worker, token)
        if KINDS in known_additions(worker.version):
            with self._store.transaction(write=True) as connection:
                queue_a_check(connection, worker.targets, _QUIET_SHARE * self._policy.lease_seconds)
        renewal = schema.jobs.update().where(IS_RUNNING, _job.worker_key == key)
        renewal = renewal.values(lease_until=self._renewed)
        passed_over: list[int] = []
        while True:
            # One transaction for each job that is tried, so that none waits with a job locked.
            with self._store.transaction(write=True) as connection:
                workers.announce(connection, key, worker)
                if id := connection.scalar(renewal.returning(_job.id)):
                    return self._lease(connection, id)
                suitable = _suitable_jobs(worker).where(_job.id.not_in(passed_over))
                if not (urgent := connection.execute(suitable.limit(1)).first()):
                    return None
                # To skip a locked model would give its workers to less urgent jobs.
                locked = suitable.where(_job.id == urgent.id).with_for_update()
                job = connection.execute(locked).mappings().first()
                if job and (id := self._take(connection, job, key, worker)):
                    return self._lease(connection, id)
            passed_over.append(urgent.id)

    def renew(self, id: int, hold: Hold, token: TokenInfo) -> None:
        with self._store.transaction(write=True) as connection:
            self._held(connection, id, hold, token)

    def add(
        self, id: int, batch: HeldBatch, rows: Sequence[Row], token: TokenInfo, key: str | None
    ) -> int:
        """`key` is the workload's, which for a round in a model need not be the job's own."""
        with self._store.transaction(write=True) as connection:
            job = self._held(connection, id, batch, token)
            if any(row["target_key"] != job["target_key"] for row in rows):
                raise MismatchError(f"job {id} takes records of {job['target_key']} only")
            key, workload_id = key or job["workload_key"], job["workload_id"]
            if key != job["workload_key"]:
                if not (batch.round and (model := _model_of(connection, job))):
                    raise MismatchError(f"job {id} takes records of its own workload only")
                workload_id = model.id_of_member(key)
            round = round_key(key, rows) if batch.round else None
            sender = f"{token.label} on {job['worker']}"
            added = add_rows(connection, workload_id, rows, round, sender, job["model_id"] or id)
            done = job["trials_done"] + (0 if round else added)
            if job["trials"] and done > job["trials"]:
                raise MismatchError(f"job {id} has a budget of {job['trials']} trials")
            # A job's latency is that at its workload's typical dims.
            latencies = [job["latency"], *(row["latency"] for row in rows if "dims" not in row)]
            least = min(filter(None, latencies), default=None)
            update_job(connection, id, trials_done=done, latency=least)
        return added

    def end(self, id: int, ending: Ending, token: TokenInfo) -> JobInfo:
        with self._store.transaction(write=True) as connection:
            end_attempt(connection, self._held(connection, id, ending, token), ending, self._policy)
            return job_info(job_row(connection, id))

    def leave(self, worker: Identity, token: TokenInfo) -> None:
        """A job that it still holds is one whose lease it never received."""
        key = workers.worker_key(worker, token)
        held = select(schema.jobs).where(IS_RUNNING, _job.worker_key == key).with_for_update()
        with self._store.transaction(write=True) as connection:
            workers.forget(connection, key)
            for job in connection.execute(held).mappings().all():
                lose_attempt(connection, job, None, self._policy)

    def reap(self) -> list[int]:
        """Take their jobs from workers that have gone silent."""
        lapsed = select(schema.jobs).where(IS_RUNNING, _job.lease_until < NOW)
        # Two servers then lock the models of lapsed slices in one order.
        lapsed = lapsed.order_by(_job.model_id).with_for_update(skip_locked=True)
        with self._store.transaction(write=True) as connection:
            jobs = connection.execute(lapsed).mappings().all()
            for job in jobs:
                lose_attempt(connection, job, f"worker {job['worker']} went silent", self._policy)
            workers.forget_silent(connection)
        return [job["model_id"] or job["id"] for job in jobs]

    def _take(
        self, connection: Connection, job: RowMapping, key: str, worker: Announcement
    ) -> int | None:
        """None if it is a model that has no slice for this worker just now."""
        holder = {"worker_key": key, "worker": storable(worker.name), "lease_until": self._renewed}
        goes_on = job["target_key"] in worker.targets
        suiting = [each for each in worker.targets if job["target"] in specs_matching(each)]
        target_key = job["target_key"] if goes_on else suiting[0]
        if job["kind"] == Kind.MODEL:
            may_take = workers.may_take_model(worker.version, job)
            return ModelJob(connection, job).cut_slice(target_key, **holder) if may_take else None
        update_job(
            connection,
            job["id"],
            **holder,
            state=State.RUNNING.value,
            reason=None,
            attempt=job["attempt"] + 1,
            target_key=target_key,
            latency=job["latency"] if goes_on else None,
        )
        return int(job["id"])

    def _lease(self, connection: Connection, id: int) -> Lease:
        row = job_row(connection, id)
        stored = select(_workload.document).where(_workload.id == row["workload_id"])
        model = _model_of(connection, row)
        return Lease(
            job=job_info(row),
            workload=json.loads(connection.scalars(stored).one()),
            lease_seconds=self._policy.lease_seconds,
            slice=model.instructions(row) if model else None,
        )

    def _held(self, connection: Connection, id: int, hold: Hold, token: TokenInfo) -> RowMapping:
        """The job, locked and with its lease renewed, if this attempt is the running one."""
        key = workers.worker_key(hold, token)
        workers.note_sign_of_life(connection, key)
        fenced = schema.jobs.update().where(
            _job.id == id, IS_RUNNING, _job.worker_key == key, _job.attempt == hold.attempt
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


def _suitable_jobs(worker: Announcement) -> Select[Any]:
    """The most urgent first. A model stays on the hardware that began it, for all its workers."""
    specs = {spec for each in worker.targets for spec in specs_matching(each)}
    suits_model = _job.target_key.is_(None) | _job.target_key.in_(worker.targets)
    return (
        select(schema.jobs)
        .where(IS_QUEUED | (IS_RUNNING & _IS_MODEL), ~_IS_MODEL | suits_model)
        .where(_job.target.in_(specs), workers.readable_by(worker.version))
        .order_by(_job.priority.desc(), _job.asks.desc(), _job.id)
    )


def _model_of(connection: Connection, job: RowMapping) -> ModelJob | None:
    """For reading."""
    return ModelJob(connection, job_row(connection, job["model_id"])) if job["model_id"] else None
