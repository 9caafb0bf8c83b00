"""The `Database` that SQLite and Postgres both serve."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, Engine, Exists, Select, exists, func, select

from metasched.database import schema
from metasched.database.connection import engines
from metasched.database.connection.glances import Glances
from metasched.database.connection.location import Location
from metasched.database.connection.transactions import transaction
from metasched.database.protocol import (
    KEYS_SHOWN,
    Database,
    StoredTarget,
    Summary,
    Winners,
    checked_prefix,
    is_same_hardware,
    only_key,
    unreadable_workload,
)
from metasched.database.records.ranking import Ranking
from metasched.database.records.rows import (
    Row,
    checked,
    damaged_cell,
    dims_cell,
    has_trace,
    readable,
    storable,
    to_row,
    trace_hash,
    workload_in,
)
from metasched.database.records.targets import read_target, write_target
from metasched.database.records.timings import target_keys, trial_count
from metasched.database.records.writing import add_rows, add_workload, find, round_key
from metasched.errors import DatabaseError
from metasched.record import ALONE, IN_MODEL, Conditions, Record
from metasched.schedule.schedule import Trace
from metasched.workload import Workload

_record = schema.records.c
_workload = schema.workloads.c


class SqlDatabase(Database):
    """Each call is one transaction, so threads and processes may share the database."""

    def __init__(self, engine: Engine, location: Location, revision: str, *, write: bool) -> None:
        self.location, self.revision = location, revision
        self.record_query = schema.record_query(revision)
        self._engine = engine
        self._may_write = write
        self._closed = False
        self._workload_ids: dict[str, int] = {}

    def add(self, record: Record) -> None:
        self._add(record.trace.workload, [_row_of(record)], None)

    def add_round(self, records: Sequence[Record]) -> None:
        if not records:
            return
        if len({record.trace.workload.key for record in records}) > 1:
            raise DatabaseError("the records of a round must share one workload")
        workload = records[0].trace.workload
        rows = list(map(_row_of, records))
        self._add(workload, rows, round_key(workload.key, rows))

    def records(
        self,
        workload: Workload,
        target_key: str,
        latest: int | None = None,
        conditions: Conditions | None = None,
    ) -> list[Record]:
        # Sorting the ids alone keeps the traces of all other rows on disk.
        ids = _trial_ids(workload, target_key).order_by(_record.id.desc()).limit(latest)
        return self._read(ids.where(self.is_under(conditions)) if conditions else ids, workload)

    def first_record(self, workload: Workload, target_key: str) -> Record | None:
        ids = _trial_ids(workload, target_key).order_by(_record.id).limit(1)
        return next(iter(self._read(ids, workload)), None)

    def trial_count(self, workload: Workload, target_key: str) -> int:
        query = select(func.count()).select_from(_trial_ids(workload, target_key).subquery())
        with self.transaction() as connection:
            return connection.scalars(query).one()

    def tried(
        self, traces: Sequence[Trace], target_key: str, conditions: Conditions = ALONE
    ) -> set[Trace]:
        hashes = {trace_hash(trace): trace for trace in traces}
        if not hashes:
            return set()
        query = (
            self.record_query.join_from(schema.records, schema.workloads)
            .where(_workload.key == traces[0].workload.key, self.is_under(conditions))
            .where(_record.target_key == storable(target_key), _record.trace_hash.in_(hashes))
        )
        with self.transaction() as connection:
            rows = connection.execute(query).mappings().all()
        whole = (row for row in rows if not damaged_cell(row) and has_trace(row))
        return {hashes[row["trace_hash"]] for row in whole}

    def newest_workloads(self, target_key: str, limit: int) -> Iterator[Workload]:
        query = select(_workload.document, _workload.key).where(is_timed_on(target_key))
        with self.transaction() as connection:
            rows = connection.execute(query.order_by(_workload.id.desc()).limit(limit)).all()
        return filter(None, (workload_in(row.document, row.key) for row in rows))

    def ranked(
        self, workload: Workload, target_key: str, limit: int, conditions: Conditions = IN_MODEL
    ) -> list[Record]:
        with self.transaction() as connection:
            number = find(connection, schema.workloads, workload.key)
            if number is None:
                return []
            rows = self.ranking(connection, number, storable(target_key)).best_first(conditions)
            return list(itertools.islice(readable(rows, workload, self.location), limit))

    def winners(
        self, workloads: Sequence[Workload], target_key: str, *, in_model: bool
    ) -> list[Winners]:
        with self.transaction() as connection:
            return [self._winners(connection, each, target_key, in_model) for each in workloads]

    def _winners(
        self, connection: Connection, workload: Workload, target_key: str, in_model: bool
    ) -> Winners:
        keys, best, elsewhere = list[str](), list[Record](), list[Record]()
        number = find(connection, schema.workloads, workload.key)
        if number is None:
            return Winners(keys, best, elsewhere)
        for key in target_keys(connection, number):
            ranking = self.ranking(connection, number, key)
            rows = ranking.best_first(Conditions(None, in_model))
            if not (first := next(rows, None)):
                continue
            keys.append(key)
            if is_same_hardware(key, target_key):
                records = readable(itertools.chain([first], rows), workload, self.location)
                best += itertools.islice(records, 1)
                for leaders in ranking.at_other_dims() if workload.dims else ():
                    elsewhere += readable(leaders, workload, self.location)
        return Winners(keys, best, elsewhere)

    def workloads(self) -> list[Summary]:
        with self.transaction() as connection:
            rows = connection.execute(select(_workload.id, _workload.key, _workload.name)).all()
            found = [each for row in rows for each in self._summaries(connection, *row)]
        return sorted(found)

    def _summaries(self, connection: Connection, number: int, key: str, name: str) -> list[Summary]:
        summaries = []
        for target_key in target_keys(connection, number):
            rows = self.ranking(connection, number, target_key).best_first()
            latency = next((row["latency"] for row in rows if has_trace(row)), None)
            trials = trial_count(connection, number, target_key)
            # In SQLite, a damaged cell may be of any type.
            summaries.append(Summary(str(key), str(name), target_key, trials, latency))
        return summaries

    def ranking(self, connection: Connection, workload_id: int, target_key: str) -> Ranking:
        return Ranking(connection, self.revision, workload_id, target_key)

    def is_under(self, conditions: Conditions) -> ColumnElement[bool]:
        """For a query of records."""
        return schema.measured_under(self.revision, dims_cell(conditions.dims), conditions.in_model)

    def workload(self, key: str) -> Workload:
        prefix = checked_prefix(key)
        query = select(_workload.key).where(_workload.key.startswith(prefix)).limit(KEYS_SHOWN)
        with self.transaction() as connection:
            whole = only_key(connection.scalars(query).all(), prefix, self.location)
            stored = select(_workload.document).where(_workload.key == whole)
            document = connection.scalars(stored).one()
        if workload := workload_in(document, whole):
            return workload
        raise unreadable_workload(whole, self.location)

    def add_target(self, target_key: str, target: StoredTarget) -> None:
        with self.transaction(write=True) as connection:
            write_target(connection, target_key, target)

    def stored_target(self, target_key: str) -> StoredTarget | None:
        if self.revision < schema.TARGETS_SINCE:
            return None
        with self.transaction() as connection:
            return read_target(connection, target_key)

    def limit_lock_waits(self, seconds: float) -> None:
        engines.limit_lock_waits(self._engine, seconds)

    def glances(self) -> Glances:
        return Glances(self._engine)

    def close(self) -> None:
        self._closed = True
        self._engine.dispose()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Connection]:
        if self._closed:
            raise DatabaseError(f"the database {self.location} is closed")
        if write and not self._may_write:
            raise DatabaseError(f"the database {self.location} was opened only for reading")
        with transaction(self._engine, self.location, write=write) as connection:
            yield connection

    def _add(self, workload: Workload, rows: Sequence[Row], round: str | None) -> None:
        with self.transaction(write=True) as connection:
            number = self._workload_ids.get(workload.key) or add_workload(connection, workload)
            add_rows(connection, number, rows, round)
        self._workload_ids[workload.key] = number

    def _read(self, ids: Select[Any], workload: Workload) -> list[Record]:
        query = self.record_query.where(_record.id.in_(ids)).order_by(_record.id)
        with self.transaction() as connection:
            return list(readable(connection.execute(query).mappings(), workload, self.location))


def _row_of(record: Record) -> Row:
    return to_row(checked(record), record.trace.to_json())


def _trial_ids(workload: Workload, target_key: str) -> Select[Any]:
    return (
        select(_record.id)
        .join(schema.workloads)
        .where(_workload.key == workload.key, _record.target_key == storable(target_key))
        .where(_record.round_id.is_(None))
        .correlate(None)
    )


def is_timed_on(target_key: str) -> Exists:
    """For a query of workloads."""
    return exists().where(
        _record.workload_id == _workload.id,
        _record.target_key == storable(target_key),
        _record.latency.is_not(None),
    )
