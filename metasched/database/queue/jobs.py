"""The queue as its users see it: submitting, watching and cancelling jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from sqlalchemy import Connection, RowMapping, func, select

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.paging import Window, page_of
from metasched.database.queue import workers
from metasched.database.records.rows import digest
from metasched.database.records.sql import SqlDatabase
from metasched.database.records.writing import add_workload
from metasched.database.refusals import ConflictError, MismatchError, NotFoundError, QueueFullError
from metasched.messages.additions import unreadable_marks
from metasched.messages.base import Page, specs_matching
from metasched.messages.jobs import Improvement, JobInfo, NewJob, State, WorkerInfo
from metasched.messages.tokens import TokenInfo
from metasched.workload import Workload

_SUBMISSIONS_LOCK = int.from_bytes(b"ms-queue")
_job, _record, _workload = schema.jobs.c, schema.records.c, schema.workloads.c
_JOBS = select(
    schema.jobs, _workload.key.label("workload_key"), _workload.name.label("workload_name")
).join_from(schema.jobs, schema.workloads)


@dataclass(frozen=True, slots=True)
class Policy:
    """A worker that is silent for `lease_seconds` loses its job, and no longer counts as live."""

    lease_seconds: float
    max_attempts: int
    max_queued: int


def job_row(connection: Connection, id: int) -> RowMapping:
    if row := connection.execute(_JOBS.where(_job.id == id)).mappings().first():
        return row
    raise NotFoundError(f"there is no job {id}")


def _wait_for_other_submissions(connection: Connection) -> None:
    """Or two could take the queue's last place, and a resent one find its own job in the way."""
    if connection.dialect.name == "postgresql":  # SQLite has one writer at a time anyway.
        connection.execute(select(func.pg_advisory_xact_lock(_SUBMISSIONS_LOCK)))


class Jobs:
    def __init__(self, store: SqlDatabase, policy: Policy) -> None:
        self._store, self._policy = store, policy

    def submit(
        self, workload: Workload, wanted: NewJob, token: TokenInfo, idempotency_key: str | None
    ) -> JobInfo:
        """The same key from the same token gives the job that it made the first time."""
        settings = wanted.model_dump(exclude={"workload"})
        request = digest([workload.key, settings])
        key = digest([token.id, idempotency_key]) if idempotency_key else None
        earlier = select(_job.id).where(_job.idempotency_key == key)
        with self._store.transaction(write=True) as connection:
            workload_id = add_workload(connection, workload)
            _wait_for_other_submissions(connection)
            id = connection.scalar(earlier) if key else None
            if id is None:
                self._require_room(connection)
                insert = schema.jobs.insert().values(
                    **settings,
                    workload_id=workload_id,
                    submitter=token.label,
                    idempotency_key=key,
                    request_digest=request,
                    state=State.QUEUED.value,
                    created_at=NOW,
                )
                id = connection.scalars(insert.returning(_job.id)).one()
            row = job_row(connection, id)
            if row["request_digest"] != request:
                raise MismatchError(f"this Idempotency-Key made job {id}, from another request")
            return self._describer(connection)(row)

    def get(self, id: int) -> JobInfo:
        with self._store.transaction() as connection:
            return self._describer(connection)(job_row(connection, id))

    def page(self, state: State | None, window: Window) -> Page[JobInfo]:
        query = _JOBS.where(_job.state == state.value) if state else _JOBS
        with self._store.transaction() as connection:
            return page_of(connection, query, _job.id, window, self._describer(connection))

    def cancel(self, id: int) -> JobInfo:
        unfinished = _job.state.in_([State.QUEUED.value, State.RUNNING.value])
        update = schema.jobs.update().where(_job.id == id, unfinished)
        with self._store.transaction(write=True) as connection:
            connection.execute(
                update.values(state=State.CANCELLED.value, reason=None, finished_at=NOW)
            )
            job = JobInfo.model_validate(job_row(connection, id))
        if job.state is not State.CANCELLED:
            raise ConflictError(f"job {id} has {job.state} already")
        return job

    def improvements(self, id: int) -> list[Improvement]:
        """The trials that beat all of the job's earlier ones, on the hardware that has it now."""
        trials = select(_record.target_key, _record.latency, _record.dims).where(
            _record.job_id == id, _record.round_id.is_(None)
        )
        found: list[Improvement] = []
        with self._store.transaction() as connection:
            own = job_row(connection, id)["target_key"]
            rows = connection.execute(trials.order_by(_record.id))
            for n, (key, latency, other_dims) in enumerate(rows, 1):
                counts = key == own and latency and not other_dims
                if counts and (not found or latency < found[-1].latency):
                    found.append(Improvement(trial=n, latency=latency))
        return found

    def counts(self) -> dict[str, int]:
        query = select(_job.state, func.count()).group_by(_job.state)
        with self._store.transaction() as connection:
            return dict.fromkeys(map(str, State), 0) | dict(connection.execute(query).all())

    def workers(self, window: Window) -> Page[WorkerInfo]:
        with self._store.transaction() as connection:
            return workers.worker_page(connection, self._policy.lease_seconds, window)

    def live_workers(self) -> int:
        with self._store.transaction() as connection:
            return len(workers.live_offers(connection, self._policy.lease_seconds))

    def _require_room(self, connection: Connection) -> None:
        queued = connection.scalars(select(func.count()).where(_job.state == State.QUEUED.value))
        if queued.one() >= self._policy.max_queued:
            raise QueueFullError(f"the queue is full, with {self._policy.max_queued} jobs waiting")

    def _describer(self, connection: Connection) -> Callable[[RowMapping], JobInfo]:
        @cache
        def offered() -> set[tuple[str, str]]:
            live = workers.live_offers(connection, self._policy.lease_seconds)
            return {(key, version) for keys, version in live for key in keys}

        def can_read(version: str, job: JobInfo) -> bool:
            readable = select(_job.id).where(_job.id == job.id, workers.readable_by(version))
            return not unreadable_marks(version) or connection.scalar(readable) is not None

        def why_waiting(job: JobInfo) -> str | None:
            versions = {version for key, version in offered() if job.target in specs_matching(key)}
            if not versions:
                keys = sorted({key for key, _ in offered()})
                others = f", only {', '.join(keys[:5])}" if keys else ""
                return f"no live worker offers the target {job.target}{others}"
            if any(can_read(version, job) for version in versions):
                return job.reason
            return (
                f"the live workers for {job.target} are too old to read its workload; upgrade one"
            )

        def describe(row: RowMapping) -> JobInfo:
            job = JobInfo.model_validate(row)
            if job.state is State.QUEUED:
                job.reason = why_waiting(job)
            return job

        return describe
