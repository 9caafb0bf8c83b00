"""Removing the records of all but the best schedules."""

import itertools

from sqlalchemy import select

from metasched.database import schema
from metasched.database.ranking import target_keys
from metasched.database.sql import SqlDatabase
from metasched.schedule.record import FailureKind

_record = schema.records.c


def prune(store: SqlDatabase, keep: int) -> int:
    """Wrong answers stay too, as they are evidence of a bug. Gives the number removed."""
    with store.transaction() as connection:
        ids = connection.scalars(select(schema.workloads.c.id)).all()
    removed = 0
    for id in ids:
        # One workload at a time, so that a running service is not kept waiting.
        with store.transaction(write=True) as connection:
            for key in list(target_keys(connection, id)):
                best = itertools.islice(store.ranking.best_first(connection, id, key), keep)
                delete = schema.records.delete().where(
                    _record.workload_id == id,
                    _record.target_key == key,
                    _record.trace_hash.not_in([row["trace_hash"] for row in best]),
                    _record.error_kind.is_distinct_from(FailureKind.WRONG.value),
                )
                removed += connection.execute(delete).rowcount
    return removed
