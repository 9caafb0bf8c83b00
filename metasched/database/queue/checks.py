"""Jobs that time stored winners again: those that came from elsewhere, or on request all."""

from collections.abc import Sequence

from sqlalchemy import Connection, or_, select, true

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.queue.rows import IS_QUEUED, insert_job
from metasched.database.records.leaders import is_row_of
from metasched.messages.jobs import Kind

_SUBMITTER = "the service"
_job, _leader = schema.jobs.c, schema.leaders.c


def queue_a_check(connection: Connection, target_keys: Sequence[str], quiet_seconds: float) -> None:
    """One at a time waits in the queue, so that a large import keeps nobody's job waiting.

    While records are still arriving, their search has not ended, and its winner may yet change.
    """
    doubted = (
        select(_leader.workload_id, _leader.target_key)
        .where(_leader.wants_check == true(), _leader.changed_at <= NOW - quiet_seconds)
        .where(_leader.target_key.in_(target_keys))
        .order_by(_leader.changed_at.desc())
        .limit(1)
        .with_for_update(skip_locked=True)
    )
    waiting = select(_job.id).where(
        IS_QUEUED, _job.kind == Kind.CHECK.value, _job.target.in_(target_keys)
    )
    if not (found := connection.execute(doubted).first()) or connection.scalar(waiting.limit(1)):
        return
    workload_id, target_key = found
    its_row = schema.leaders.update().where(is_row_of(workload_id, target_key))
    connection.execute(its_row.values(wants_check=False))
    insert_job(
        connection,
        kind=Kind.CHECK.value,
        workload_id=workload_id,
        target=target_key,
        submitter=_SUBMITTER,
    )


def want_all_checked(connection: Connection, target: str | None) -> int:
    """Gives the number of winners."""
    scopes = select(_leader.workload_id, _leader.target_key).where(
        _leader.is_stale | _leader.alone_id.is_not(None)
    )
    if target:
        below = _leader.target_key.startswith(f"{target}/", autoescape=True)
        scopes = scopes.where(or_(_leader.target_key == target, below))
    # In the order in which writers lock them.
    found = sorted(connection.execute(scopes).tuples().all(), key=lambda x: (x[0], str(x[1])))
    for scope in found:
        connection.execute(
            schema.leaders.update().where(is_row_of(*scope)).values(wants_check=True)
        )
    return len(found)
