"""Adding rows so that the same one again changes nothing."""

import importlib
from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Insert, Table, bindparam, select

from metasched.database import schema
from metasched.database.records.rows import Row, conditions_of, digest, storable, workload_in
from metasched.database.refusals import MismatchError
from metasched.record import Conditions
from metasched.workload import Workload

_USUAL_CONDITIONS = {"dims": None, "in_model": False}
_workload = schema.workloads.c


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


def _identify(connection: Connection, table: Table, key: str, described: Row) -> int:
    """The id of the row with this key, which is added unless another writer is quicker."""
    while (number := find(connection, table, key)) is None:
        connection.execute(insert_if_new(connection, table), {"key": key, **described})
    return number


def add_workload(connection: Connection, workload: Workload) -> int:
    """One that is stored already keeps its first names, unless its JSON has been damaged."""
    described = {"name": storable(workload.name), "document": workload.to_json()}
    number = _identify(connection, schema.workloads, workload.key, described)
    its_row = _workload.id == number
    is_same = connection.scalar(select(_workload.document).where(its_row)) == described["document"]
    if not is_same and not stored_workload(connection, number):
        connection.execute(schema.workloads.update().where(its_row).values(described))
    return number


def stored_workload(connection: Connection, number: int) -> Workload | None:
    """None if its JSON is damaged, or from a newer release."""
    query = select(_workload.key, _workload.document).where(_workload.id == number)
    row = connection.execute(query).first()
    return workload_in(row.document, row.key) if row else None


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
    if any("dims" in row for row in rows):
        workload = stored_workload(connection, workload_id)
        rows = [_with_checked_dims(row, workload) for row in rows]
    shared = {"workload_id": workload_id, "sender": sender, "job_id": job_id}
    if round:
        shared["round_id"] = _identify(connection, schema.rounds, round, {})
    whole = [
        _USUAL_CONDITIONS | row | shared | {"digest": digest([round, row] if round else row)}
        for row in rows
    ]
    return connection.execute(insert_if_new(connection, schema.records), whole).rowcount


def _with_checked_dims(row: Row, workload: Workload | None) -> Row:
    """A request may spell out the typical dims, which are stored as none."""
    if workload is None:
        return row
    try:
        dims = conditions_of(_USUAL_CONDITIONS | row).named_dims(workload)
    except ValueError as error:
        raise MismatchError(f"a record's dims do not fit: {error}") from None
    is_typical = Conditions.at(workload, dims).dims is None
    return {name: cell for name, cell in row.items() if not (name == "dims" and is_typical)}
