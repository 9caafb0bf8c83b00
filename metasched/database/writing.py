"""Adding rows so that the same one again changes nothing."""

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Insert, Table, bindparam, select

from metasched.database import schema
from metasched.database.refusals import MismatchError
from metasched.database.rows import Row, digest, storable
from metasched.ir.workload import Workload


def insert_if_new(connection: Connection, table: Table) -> Insert:
    return _insert_if_new(connection.dialect.name, table)


@cache
def _insert_if_new(dialect: str, table: Table) -> Insert:
    module = importlib.import_module(f"sqlalchemy.dialects.{dialect}")
    insert: Insert = module.insert(table).on_conflict_do_nothing()
    return insert.execution_options(preserve_rowcount=True)


def find(connection: Connection, table: Table, key: str) -> int | None:
    number: int | None = connection.scalar(_id_query(table), {"key": key})
    return number


@cache
def _id_query(table: Table) -> Any:
    return select(table.c.id).where(table.c.key == bindparam("key"))


def _identify(connection: Connection, table: Table, key: str, describe: Callable[[], Row]) -> int:
    """The id of the row with this key, which is added unless another writer is quicker."""
    while (number := find(connection, table, key)) is None:
        connection.execute(insert_if_new(connection, table), {"key": key, **describe()})
    return number


def add_workload(connection: Connection, workload: Workload) -> int:
    def describe() -> Row:
        return {"name": storable(workload.name), "document": workload.to_json()}

    return _identify(connection, schema.workloads, workload.key, describe)


def round_key(workload_key: str, rows: Sequence[Row]) -> str:
    if len({row["target_key"] for row in rows}) > 1:
        raise MismatchError("the records of a round must share one target")
    return digest([workload_key, rows])


def add_rows(
    connection: Connection,
    workload_id: int,
    rows: Sequence[Row],
    round: str | None = None,
    sender: str | None = None,
    job_id: int | None = None,
) -> int:
    """Gives the number of new ones. `round` is the key of the round that they are, if any."""
    if not rows:
        return 0
    shared = {"workload_id": workload_id, "sender": sender, "job_id": job_id}
    if round:
        shared["round_id"] = _identify(connection, schema.rounds, round, dict)
    whole = [row | shared | {"digest": digest([round, row] if round else row)} for row in rows]
    return connection.execute(insert_if_new(connection, schema.records), whole).rowcount
