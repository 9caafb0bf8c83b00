"""The workers that have announced themselves.

Writing a worker's row locks it until the transaction ends, so that its requests take turns.
"""

from sqlalchemy import ColumnElement, Connection, RowMapping, exists, func, or_, select, true

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.paging import Window, page_of
from metasched.database.records.rows import digest, storable
from metasched.database.records.writing import insert_if_new
from metasched.messages.additions import KINDS, known_additions, unreadable_marks
from metasched.messages.base import Page
from metasched.messages.jobs import Announcement, Identity, Kind, State, WorkerInfo
from metasched.messages.tokens import TokenInfo

_REMEMBERED_SECONDS = 3600
_worker, _job, _workload = schema.workers.c, schema.jobs.c, schema.workloads.c


def worker_key(identity: Identity, token: TokenInfo) -> str:
    """Neither another token nor another process with this one can pass for the worker."""
    return digest([token.id, identity.worker])


def announce(connection: Connection, key: str, worker: Announcement) -> None:
    """The targets of a worker with a cluster change as its nodes come and go."""
    # An insert that finds another request's row locks nothing, so the update always comes last.
    while not note_sign_of_life(connection, key, targets=worker.targets):
        described = {"name": storable(worker.name), "version": storable(worker.version)}
        insert = insert_if_new(connection, schema.workers)
        connection.execute(insert.values(key=key, targets=worker.targets, seen_at=NOW, **described))


def note_sign_of_life(connection: Connection, key: str, **changes: object) -> bool:
    update = schema.workers.update().where(_worker.key == key).values(seen_at=NOW, **changes)
    return connection.execute(update).rowcount > 0


def forget(connection: Connection, key: str) -> None:
    connection.execute(schema.workers.delete().where(_worker.key == key))


def forget_silent(connection: Connection) -> None:
    """One whose row is locked is calling just now, and may be waiting for the caller's locks."""
    silent = select(_worker.id).where(_worker.seen_at < NOW - _REMEMBERED_SECONDS)
    unlocked = silent.with_for_update(skip_locked=True)
    connection.execute(schema.workers.delete().where(_worker.id.in_(unlocked)))


def live_offers(connection: Connection, patience: float) -> list[tuple[list[str], str]]:
    """The keys that each live worker offers, and its version."""
    live = select(_worker.targets, _worker.version).where(_worker.seen_at > NOW - patience)
    return [(row.targets, row.version) for row in connection.execute(live)]


def readable_by(version: str) -> ColumnElement[bool]:
    """The condition on a job that a worker of this version knows its kind and its workload."""
    knows_kind = true() if KINDS in known_additions(version) else _job.kind == Kind.SEARCH.value
    marked = [_workload.document.contains(x, autoescape=True) for x in unreadable_marks(version)]
    if not marked:
        return knows_kind
    return knows_kind & ~exists().where(_workload.id == _job.workload_id, or_(*marked))


def may_take_model(version: str, job: RowMapping) -> bool:
    """It must read all the model's workloads, or the others would use up the budget."""
    return known_additions(version).issuperset(job["details"]["needs"])


def worker_page(connection: Connection, patience: float, window: Window) -> Page[WorkerInfo]:
    held = select(func.coalesce(_job.model_id, _job.id)).where(
        _job.state == State.RUNNING.value, _job.worker_key == _worker.key
    )
    query = select(
        schema.workers,
        (_worker.seen_at > NOW - patience).label("live"),
        held.limit(1).scalar_subquery().label("job_id"),
    )
    return page_of(connection, query, _worker.id, window, WorkerInfo.model_validate)
