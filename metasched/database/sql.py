"""The `Database` that SQLite and Postgres both serve."""

import importlib
import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Engine, RowMapping, Table, exists, func, select

from metasched.database import ranking, schema
from metasched.database.location import Location
from metasched.database.protocol import Database, Summary
from metasched.database.rows import digest, from_row, storable, to_row
from metasched.database.transactions import transaction
from metasched.errors import DatabaseError, ScheduleError, TuningWarning, WorkloadError
from metasched.ir.workload import Workload
from metasched.schedule.record import Record
from metasched.schedule.trace import Trace

_KEYS_SHOWN = 5
_record = schema.records.c
_workload = schema.workloads.c


class SqlDatabase(Database):
    """Each call is one transaction, so threads and processes may share the database."""

    def __init__(self, engine: Engine, location: Location, *, write: bool) -> None:
        self._engine = engine
        self._location = location
        self._may_write = write
        self._closed = False
        insert = importlib.import_module(f"sqlalchemy.dialects.{engine.dialect.name}").insert
        self._insert_if_new = {
            table: insert(table).on_conflict_do_nothing() for table in schema.metadata.sorted_tables
        }

    def add(self, record: Record) -> None:
        row = to_row(record)
        with self._transaction(write=True) as connection:
            self._append(connection, record.trace.workload, [row | {"digest": digest(row)}])

    def add_round(self, records: Sequence[Record]) -> None:
        if not records:
            return
        if len({(record.trace.workload.key, record.target_key) for record in records}) > 1:
            raise DatabaseError("the records of a round must share one workload and one target")
        workload = records[0].trace.workload
        rows = [to_row(record) for record in records]
        key = digest([workload.key, rows])
        with self._transaction(write=True) as connection:
            number = self._identify(connection, schema.rounds, key, dict)
            rows = [row | {"round_id": number, "digest": digest([key, row])} for row in rows]
            self._append(connection, workload, rows)

    def records(
        self, workload: Workload, target_key: str, latest: int | None = None
    ) -> list[Record]:
        # Sorting the ids alone keeps the traces of all other rows on disk.
        ids = (
            select(_record.id)
            .join(schema.workloads)
            .where(_workload.key == workload.key, _record.target_key == storable(target_key))
            .where(_record.round_id.is_(None))
            .order_by(_record.id.desc())
            .limit(latest)
            .correlate(None)
        )
        query = select(schema.records).where(_record.id.in_(ids)).order_by(_record.id)
        with self._transaction() as connection:
            return list(self._readable(connection.execute(query).mappings(), workload))

    def tried(self, traces: Sequence[Trace], target_key: str) -> set[Trace]:
        hashes = {digest(trace.to_json()): trace for trace in traces}
        if not hashes:
            return set()
        query = (
            select(_record.trace_hash)
            .join(schema.workloads)
            .where(_workload.key == traces[0].workload.key)
            .where(_record.target_key == storable(target_key), _record.trace_hash.in_(hashes))
        )
        with self._transaction() as connection:
            return {hashes[each] for each in connection.scalars(query)}

    def newest_workloads(self, target_key: str, limit: int) -> Iterator[Workload]:
        timed = exists().where(
            _record.workload_id == _workload.id,
            _record.target_key == storable(target_key),
            _record.latency.is_not(None),
        )
        query = select(_workload.document).where(timed).order_by(_workload.id.desc()).limit(limit)
        with self._transaction() as connection:
            documents = connection.scalars(query).all()
        for document in documents:
            with suppress(WorkloadError):
                yield Workload.from_json(document)

    def ranked(self, workload: Workload, target_key: str, limit: int) -> list[Record]:
        with self._transaction() as connection:
            number = _find(connection, schema.workloads, workload.key)
            if number is None:
                return []
            rows = ranking.best_first(connection, number, storable(target_key))
            return list(itertools.islice(self._readable(rows, workload), limit))

    def targets(self, workload: Workload) -> list[str]:
        query = (
            select(_record.target_key)
            .distinct()
            .join(schema.workloads)
            .where(_workload.key == workload.key, ranking.IS_TRUSTED)
        )
        with self._transaction() as connection:
            return sorted(connection.scalars(query))

    def workloads(self) -> list[Summary]:
        groups = (_workload.id, _workload.key, _workload.name, _record.target_key)
        query = (
            select(*groups, func.count() - func.count(_record.round_id))
            .join(schema.records)
            .group_by(*groups)
        )
        summaries = []
        with self._transaction() as connection:
            for number, key, name, target_key, trials in connection.execute(query).all():
                best = next(ranking.best_first(connection, number, target_key), None)
                latency = best["latency"] if best else None
                summaries.append(Summary(key, name, target_key, trials, latency))
        return sorted(summaries, key=lambda each: (each.name, each.key, each.target_key))

    def workload(self, key: str) -> Workload:
        prefix = key.strip().lower()
        if not re.fullmatch(r"[0-9a-f]{1,64}", prefix):
            raise DatabaseError(f"{key[:80]!r} is no workload key, which has up to 64 hex digits")
        query = (
            select(_workload.key)
            .where(_workload.key.startswith(prefix))
            .order_by(_workload.key)
            .limit(_KEYS_SHOWN)
        )
        with self._transaction() as connection:
            keys = connection.scalars(query).all()
            if not keys:
                raise DatabaseError(f"no workload in {self._location} has the key {prefix}")
            if len(keys) > 1:
                raise DatabaseError(f"several keys start with {prefix}, such as {', '.join(keys)}")
            stored = select(_workload.document).where(_workload.key == keys[0])
            document = connection.scalars(stored).one()
        try:
            return Workload.from_json(document)
        except WorkloadError as error:
            raise DatabaseError(f"cannot read {keys[0]} from {self._location}: {error}") from None

    def close(self) -> None:
        self._closed = True
        self._engine.dispose()

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[Connection]:
        if self._closed:
            raise DatabaseError(f"the database {self._location} is closed")
        if write and not self._may_write:
            raise DatabaseError(f"the database {self._location} was opened only for reading")
        with transaction(self._engine, self._location, write=write) as connection:
            yield connection

    def _append(
        self, connection: Connection, workload: Workload, rows: list[dict[str, Any]]
    ) -> None:
        def describe() -> dict[str, str]:
            return {"name": storable(workload.name), "document": workload.to_json()}

        number = self._identify(connection, schema.workloads, workload.key, describe)
        rows = [row | {"workload_id": number} for row in rows]
        connection.execute(self._insert_if_new[schema.records], rows)

    def _identify(
        self, connection: Connection, table: Table, key: str, describe: Callable[[], dict[str, str]]
    ) -> int:
        """The id of the row with this key, which is added unless another writer is quicker."""
        while (number := _find(connection, table, key)) is None:
            connection.execute(self._insert_if_new[table], {"key": key, **describe()})
        return number

    def _readable(self, rows: Iterable[RowMapping], workload: Workload) -> Iterator[Record]:
        warned = False
        for row in rows:
            try:
                yield from_row(row, workload)
            except (ScheduleError, ValueError) as error:
                if not warned:
                    message = f"skipping records in {self._location} that cannot be read: {error}"
                    warnings.warn(message, TuningWarning, stacklevel=3)
                warned = True


def _find(connection: Connection, table: Table, key: str) -> int | None:
    number: int | None = connection.scalar(select(table.c.id).where(table.c.key == key))
    return number
