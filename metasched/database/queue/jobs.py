"""The queue as its users see it: watching and cancelling jobs."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection, RowMapping, false, func, select

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.paging import Window, page_of
from metasched.database.queue import workers
from metasched.database.queue.checks import want_all_checked
from metasched.database.queue.describing import Describer, job_info
from metasched.database.queue.models import ModelJob
from metasched.database.queue.rows import IS_OPEN, JOBS, Policy, job_row
from metasched.database.records.descriptions import is_found_by
from metasched.database.records.sql import SqlDatabase
from metasched.database.refusals import ConflictError
from metasched.messages.base import MAX_ID, Page
from metasched.messages.jobs import Curve, Improvement, JobInfo, Kind, State, WorkerInfo
from metasched.messages.models import LayerInfo

_job, _record = schema.jobs.c, schema.records.c
_ASKED_FOR = _job.kind.in_([Kind.SEARCH.value, Kind.MODEL.value])


class Filter(NamedTuple):
    """Without a `kind`, the jobs that people have asked for: searches and models."""

    state: State | None = None
    kind: Kind | None = None
    text: str = ""


class Jobs:
    def __init__(self, store: SqlDatabase, policy: Policy) -> None:
        self._store, self._lease_seconds = store, policy.lease_seconds

    def get(self, id: int) -> JobInfo:
        with self._store.transaction() as connection:
            return Describer(connection, self._lease_seconds)(job_row(connection, id))

    def page(self, wanted: Filter, window: Window) -> Page[JobInfo]:
        query = JOBS.where(_job.kind == wanted.kind.value if wanted.kind else _ASKED_FOR)
        query = query.where(_job.state == wanted.state.value) if wanted.state else query
        if text := wanted.text.strip():
            number = text.removeprefix("#")
            is_id = number.isascii() and number.isdecimal() and int(number) <= MAX_ID
            has_id = _job.id == int(number) if is_id else false()
            query = query.where(has_id | is_found_by(text, _job.name, _job.submitter))
        with self._store.transaction() as connection:
            describe = Describer(connection, self._lease_seconds)
            return page_of(connection, query, _job.id, window, describe)

    def cancel(self, id: int) -> JobInfo:
        """A model's slices end in a second transaction, since they are locked before the model."""
        cancelling = schema.jobs.update().where(IS_OPEN)
        cancelling = cancelling.values(state=State.CANCELLED.value, reason=None, finished_at=NOW)
        with self._store.transaction(write=True) as connection:
            if model_id := job_row(connection, id)["model_id"]:
                raise ConflictError(f"job {id} is a slice of job {model_id}; cancel that one")
            connection.execute(cancelling.where(_job.id == id))
            job = job_info(job_row(connection, id))
        if job.state is not State.CANCELLED:
            raise ConflictError(f"job {id} has {job.state} already")
        if job.kind != Kind.MODEL:
            return job
        with self._store.transaction(write=True) as connection:
            connection.execute(cancelling.where(_job.model_id == id))
            ModelJob.locked(connection, id).note_totals()
            return job_info(job_row(connection, id))

    def curve(self, id: int) -> Curve:
        with self._store.transaction() as connection:
            job = job_row(connection, id)
            if job["kind"] == Kind.MODEL:
                points = ModelJob(connection, job).curve
                return Curve(points=points, latency=job["latency"], source="layers")
            return _curve_of_search(connection, job)

    def layers(self, id: int) -> list[LayerInfo]:
        with self._store.transaction() as connection:
            job = job_row(connection, id)
            return ModelJob(connection, job).layers() if job["kind"] == Kind.MODEL else []

    def retime(self, target: str | None) -> int:
        with self._store.transaction(write=True) as connection:
            return want_all_checked(connection, target)

    def counts(self) -> dict[str, int]:
        query = select(_job.state, func.count()).where(_ASKED_FOR).group_by(_job.state)
        with self._store.transaction() as connection:
            return dict.fromkeys(map(str, State), 0) | dict(connection.execute(query).all())

    def workers(self, window: Window) -> Page[WorkerInfo]:
        with self._store.transaction() as connection:
            return workers.worker_page(connection, self._lease_seconds, window)

    def live_workers(self) -> int:
        with self._store.transaction() as connection:
            return len(workers.live_offers(connection, self._lease_seconds))


def _curve_of_search(connection: Connection, job: RowMapping) -> Curve:
    """The points are the trials that beat all earlier ones, on the hardware that has it now."""
    query = select(_record.target_key, _record.latency, _record.dims, _record.round_id)
    rows = connection.execute(query.where(_record.job_id == job["id"]).order_by(_record.id)).all()
    points: list[Improvement] = []
    for number, row in enumerate((row for row in rows if not row.round_id), 1):
        counts = row.target_key == job["target_key"] and row.latency and not row.dims
        if counts and (not points or row.latency < points[-1].latency):
            points.append(Improvement(trial=number, latency=row.latency))
    source: Literal["trial", "round", "stored"] | None = "stored" if job["latency"] else None
    if own := next((row for row in rows if row.latency and row.latency == job["latency"]), None):
        source = "round" if own.round_id else "trial"
    return Curve(points=points, latency=job["latency"], source=source)
