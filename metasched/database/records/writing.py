"""Adding rows so that the same one again changes nothing."""

import importlib
from collections.abc import Iterable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

from sqlalchemy import Connection, Insert, Table, bindparam, select

from metasched.database import schema
from metasched.database.connection.clock import NOW
from metasched.database.records.descriptions import description_of
from metasched.database.records.rows import Row, conditions_of, digest, storable, workload_in
from metasched.database.refusals import MismatchError
from metasched.record import Conditions
from metasched.workload import Workload

_USUAL_CONDITIONS = {"dims": None, "in_model": False}
_LONGEST_NAME = 200  # Postgres indexes no long text.
_workload = schema.workloads.c


def insert_if_new(connection: Connection, table: Table) -> Insert:
    return _insert_if_new(connection.dialect.name, table)


@cache
def _insert_if_new(dialect: str, table: Table) -> Insert:
    insert: Insert = _module_of(dialect).insert(table).on_conflict_do_nothing()
    return insert.execution_options(preserve_rowcount=True)


def _module_of(dialect: str) -> ModuleType:
    return importlib.import_module(f"sqlalchemy.dialects.{dialect}")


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
    name, document = storable(workload.name), workload.to_json()
    described = {"name": name, "document": document, **description_of(workload)}
    number = _identify(connection, schema.workloads, workload.key, described)
    its_row = _workload.id == number
    stored = connection.execute(select(_workload.name, _workload.document).where(its_row)).one()
    if stored.document != document and not stored_workload(connection, number):
        connection.execute(schema.workloads.update().where(its_row).values(described))
    elif stored.name != name:
        later = {"workload_id": number, "name": name[:_LONGEST_NAME]}
        connection.execute(insert_if_new(connection, schema.names), later)
    return number


def describe_workloads(connection: Connection, most: int) -> bool:
    """Of those that an earlier release has stored. Tells whether there were any."""
    lacking = select(_workload.id).where(_workload.sizes.is_(None)).limit(most)
    numbers = connection.scalars(lacking).all()
    for number in numbers:
        workload = stored_workload(connection, number)
        described = description_of(workload) if workload else {"inputs": "", "sizes": ""}
        connection.execute(schema.workloads.update().where(_workload.id == number), described)
    return bool(numbers)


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
    added = insert_rows(connection, workload_id, rows, round, sender, job_id)
    if added:
        mark_stale(connection, [(workload_id, row["target_key"]) for row in rows])
    return added


def mark_stale(connection: Connection, scopes: Iterable[tuple[int, str]]) -> None:
    """For each workload and target whose records have changed. It locks their `leaders`.

    All writers take those locks in one order, so none can deadlock.
    """
    if rows := [{"workload_id": id, "target_key": key} for id, key in sorted(set(scopes))]:
        connection.execute(_marking(connection.dialect.name), rows)


@cache
def _marking(dialect: str) -> Insert:
    module, stale = _module_of(dialect), {"is_stale": True, "changed_at": NOW}
    insert = module.insert(schema.leaders).values(stale)
    marking: Insert = insert.on_conflict_do_update(
        index_elements=schema.leaders.primary_key, set_=stale
    )
    return marking


def insert_rows(
    connection: Connection,
    workload_id: int,
    rows: Sequence[Row],
    round: str | None,
    sender: str | None,
    job_id: int | None = None,
) -> int:
    """As `add_rows`, for a long transaction, which must `mark_stale` at its end."""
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
