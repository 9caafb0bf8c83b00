"""What the ranking of each workload on each target came to, so that a service need not repeat it.

Whoever changes records marks their row of `leaders` as stale, in the same transaction. A stale row
is not believed: readers then rank the records themselves. A server refreshes it while it holds the
row's lock, so a writer whose records it could not yet see marks the row again afterwards.
"""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection, RowMapping, select, true

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.records.rows import StoredRow, has_trace
from metasched.database.records.sql import SqlDatabase
from metasched.database.records.timings import trial_count
from metasched.record import ALONE, IN_MODEL

# In one transaction, for which SQLite's other writers wait.
_REFRESHED_AT_ONCE = 16
_leader = schema.leaders.c


def refresh_some(store: SqlDatabase, quiet_seconds: float) -> bool:
    """Of the stale rows that nobody has written to for a while. Tells whether there were any."""
    stale = select(schema.leaders).where(
        _leader.is_stale == true(), _leader.changed_at <= NOW - quiet_seconds
    )
    with store.transaction() as connection:
        if not connection.execute(stale.limit(1)).first():
            return False
    with store.transaction(write=True) as connection:
        locked = stale.limit(_REFRESHED_AT_ONCE).with_for_update(skip_locked=True)
        rows = connection.execute(locked).mappings().all()
        for row in rows:
            _refresh(store, connection, row)
    return bool(rows)


def is_row_of(workload_id: int, target_key: str) -> ColumnElement[bool]:
    return (_leader.workload_id == workload_id) & (_leader.target_key == target_key)


def first_whole(rows: Iterable[StoredRow]) -> StoredRow | None:
    return next(filter(has_trace, rows), None)


def _refresh(store: SqlDatabase, connection: Connection, row: RowMapping) -> None:
    scope = row["workload_id"], row["target_key"]
    ranking = store.ranking(connection, *scope)
    alone, in_model = (first_whole(ranking.best_first(each)) for each in (ALONE, IN_MODEL))
    elsewhere = ranking.at_other_dims()
    winners = [alone, in_model, *(leaders[0] for leaders in elsewhere)]
    # A record that belongs to a job was taken by one of the service's own workers.
    doubted_id = max((x["id"] for x in winners if x and x["job_id"] is None), default=0)
    changes = {
        "is_stale": False,
        "trials": trial_count(connection, *scope),
        "alone_id": alone and alone["id"],
        "in_model_id": in_model and in_model["id"],
        "elsewhere_ids": [each["id"] for leaders in elsewhere for each in leaders],
        # A winner is doubted only once, so a check that cannot be made is not tried for ever.
        "doubted_id": max(doubted_id, row["doubted_id"] or 0),
        "wants_check": row["wants_check"] or doubted_id > (row["doubted_id"] or 0),
    }
    update = schema.leaders.update().where(is_row_of(*scope))
    if not connection.execute(update.values(changes)).rowcount:
        _drop_damaged(connection, row["workload_id"])


def _drop_damaged(connection: Connection, workload_id: int) -> None:
    """A key that is not UTF-8 reads back as another, so its row would stay stale for ever."""
    is_its = _leader.workload_id == workload_id
    as_read = connection.scalars(select(_leader.target_key).where(is_its)).all()
    connection.execute(schema.leaders.delete().where(is_its, _leader.target_key.not_in(as_read)))
