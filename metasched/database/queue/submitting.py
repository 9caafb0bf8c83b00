"""How jobs come into the queue: submitted, or demanded by compiles that found nothing."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.queue.describing import Describer
from metasched.database.queue.models import add_members, check_layers, insert_model
from metasched.database.queue.rows import (
    IS_OPEN,
    IS_QUEUED,
    Policy,
    insert_job,
    job_row,
    update_job,
)
from metasched.database.records.rows import digest, storable
from metasched.database.records.sql import SqlDatabase
from metasched.database.records.writing import add_workload
from metasched.database.refusals import MismatchError, QueueFullError
from metasched.messages.base import specs_matching
from metasched.messages.jobs import MAX_TRIALS, Demand, JobInfo, Kind, NewJob, NewModelJob, State
from metasched.messages.models import Outline
from metasched.messages.tokens import TokenInfo
from metasched.workload import Workload

_SUBMISSIONS_LOCK = int.from_bytes(b"ms-queue")
# A demand whose job has ended, and left it untuned, is not tried again for this long.
_REST_SECONDS = 86_400
_job = schema.jobs.c
# Only a demand has a key and no request of its own.
_IS_DEMANDED = _job.idempotency_key.is_not(None) & (_job.request_digest == "")

_Insert = Callable[..., int]
"""Makes a job's row, with these values among others."""


class Submissions:
    def __init__(self, store: SqlDatabase, policy: Policy) -> None:
        self._store, self._policy = store, policy

    def submit(
        self,
        workloads: Sequence[Workload],
        wanted: NewJob | NewModelJob,
        token: TokenInfo,
        idempotency_key: str | None,
    ) -> JobInfo:
        """The same key from the same token gives the job that it made the first time."""
        outline = wanted.model if isinstance(wanted, NewModelJob) else None
        settings = wanted.model_dump(exclude={"workload", "model"})
        request = digest([_subject(workloads, outline), settings])
        key = digest([token.id, idempotency_key]) if idempotency_key else None
        with self._store.transaction(write=True) as connection:
            insert, _ = _stored(connection, workloads, outline)
            _wait_for_other_submissions(connection)
            id = _job_with(connection, key) if key else None
            if id is None:
                self._require_room(connection, ~_IS_DEMANDED)
                id = insert(
                    **settings, submitter=token.label, idempotency_key=key, request_digest=request
                )
            row = job_row(connection, id)
            if row["request_digest"] != request:
                raise MismatchError(f"this Idempotency-Key made job {id}, from another request")
            return Describer(connection, self._policy.lease_seconds)(row)

    def demand(
        self, workloads: Sequence[Workload], wanted: Demand, lacking: int, token: TokenInfo
    ) -> JobInfo:
        """One job serves all who ask, whatever their threads, and each ask moves it forward."""
        hardware = wanted.target_key.partition("/threads=")[0]
        key = digest(["demand", _subject(workloads, wanted.model), hardware])
        with self._store.transaction(write=True) as connection:
            insert, workload_id = _stored(connection, workloads, wanted.model)
            _wait_for_other_submissions(connection)
            rested = schema.jobs.update().where(
                _job.idempotency_key == key, _job.finished_at < NOW - _REST_SECONDS
            )
            connection.execute(rested.values(idempotency_key=None))
            id = _job_with(connection, key)
            if id is None and workload_id:
                id = _open_search(connection, workload_id, wanted.target_key)
            if id is None:
                self._make_room_for_demand(connection)
                trials = min(self._policy.demand_trials * lacking, MAX_TRIALS)
                id = insert(
                    target=hardware, trials=trials, submitter=token.label, idempotency_key=key
                )
            else:
                update_job(connection, id, asks=_job.asks + 1)
            return Describer(connection, self._policy.lease_seconds)(job_row(connection, id))

    def _make_room_for_demand(self, connection: Connection) -> None:
        """Demands for hardware that no worker offers would otherwise keep their places for good."""
        if self._is_full(connection, _IS_DEMANDED):
            is_old = _job.created_at < NOW - _REST_SECONDS
            expired = schema.jobs.update().where(IS_QUEUED, _IS_DEMANDED, is_old)
            ending = {"state": State.CANCELLED.value, "finished_at": NOW, "idempotency_key": None}
            connection.execute(expired.values(**ending, reason="no worker took it within a day"))
            self._require_room(connection, _IS_DEMANDED)

    def _is_full(self, connection: Connection, counts: ColumnElement[bool]) -> bool:
        queued = connection.scalars(select(func.count()).where(IS_QUEUED, counts)).one()
        return queued >= self._policy.max_queued

    def _require_room(self, connection: Connection, counts: ColumnElement[bool]) -> None:
        if self._is_full(connection, counts):
            raise QueueFullError(f"the queue is full, with {self._policy.max_queued} jobs waiting")


def _subject(workloads: Sequence[Workload], outline: Outline | None) -> object:
    return [each.key for each in workloads] if outline else workloads[0].key


def _stored(
    connection: Connection, workloads: Sequence[Workload], outline: Outline | None
) -> tuple[_Insert, int | None]:
    """Stores the workloads. Gives a way to make their job, and for a single one its id."""
    if outline is None:
        id = add_workload(connection, workloads[0])
        name = storable(workloads[0].name)
        return lambda **values: insert_job(connection, **values, workload_id=id, name=name), id
    check_layers(outline, workloads)
    ids = add_members(connection, workloads)

    def insert(**values: Any) -> int:
        return insert_model(
            connection, outline, workloads, ids, **values, name=storable(outline.name)
        )

    return insert, None


def _wait_for_other_submissions(connection: Connection) -> None:
    """Or two could take the queue's last place, and a resent one find its own job in the way."""
    if connection.dialect.name == "postgresql":  # SQLite has one writer at a time anyway.
        connection.execute(select(func.pg_advisory_xact_lock(_SUBMISSIONS_LOCK)))


def _job_with(connection: Connection, idempotency_key: str) -> int | None:
    id: int | None = connection.scalar(
        select(_job.id).where(_job.idempotency_key == idempotency_key)
    )
    return id


def _open_search(connection: Connection, workload_id: int, target_key: str) -> int | None:
    """One that someone has submitted for this hardware, and that has not ended."""
    _, _, hardware = specs_matching(target_key)
    is_for_it = _job.target.in_([target_key, hardware]) | (_job.target_key == target_key)
    query = select(_job.id).where(
        IS_OPEN, is_for_it, _job.workload_id == workload_id, _job.kind == Kind.SEARCH.value
    )
    id: int | None = connection.scalar(query.limit(1))
    return id
