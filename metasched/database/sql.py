"""The `Database` that SQLite and Postgres both serve."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Engine, Exists, Select, exists, func, select

from metasched.database import schema
from metasched.database.location import Location
from metasched.database.protocol import KEYS_SHOWN, Database, Summary, checked_prefix, only_key
from metasched.database.ranking import Ranking, target_keys
from metasched.database.rows import readable, storable, to_row, trace_hash
from metasched.database.transactions import transaction
from metasched.database.writing import add_rows, add_workload, find, round_key
from metasched.errors import DatabaseError, WorkloadError
from metasched.ir.workload import Workload
from metasched.schedule.record import Record
from metasched.schedule.trace import Trace

_record = schema.records.c
_workload = schema.workloads.c


class SqlDatabase(Database):
    """Each call is one transaction, so threads and processes may share the database."""

    def __init__(self, engine: Engine, location: Location, revision: str, *, write: bool) -> None:
        self.location, self.revision = location, revision
        self.record_query = schema.record_query(revision)
        self.ranking = Ranking(self.record_query)
        self.is_in_process = engine.dialect.name == "sqlite"
        self._engine = engine
        self._may_write = write
        self._closed = False

    def add(self, record: Record) -> None:
        row = to_row(record, record.trace.to_json())
        with self.transaction(write=True) as connection:
            add_rows(connection, add_workload(connection, record.trace.workload), [row])

    def add_round(self, records: Sequence[Record]) -> None:
        if not records:
            return
        if len({record.trace.workload.key for record in records}) > 1:
            raise DatabaseError("the records of a round must share one workload")
        workload = records[0].trace.workload
        rows = [to_row(record, record.trace.to_json()) for record in records]
        key = round_key(workload.key, rows)
        with self.transaction(write=True) as connection:
            add_rows(connection, add_workload(connection, workload), rows, key)

    def records(
        self, workload: Workload, target_key: str, latest: int | None = None
    ) -> list[Record]:
        # Sorting the ids alone keeps the traces of all other rows on disk.
        ids = _trial_ids(workload, target_key).order_by(_record.id.desc()).limit(latest)
        return self._read(ids, workload)

    def first_record(self, workload: Workload, target_key: str) -> Record | None:
        ids = _trial_ids(workload, target_key).order_by(_record.id).limit(1)
        return next(iter(self._read(ids, workload)), None)

    def trial_count(self, workload: Workload, target_key: str) -> int:
        query = select(func.count()).select_from(_trial_ids(workload, target_key).subquery())
        with self.transaction() as connection:
            return connection.scalars(query).one()

    def tried(self, traces: Sequence[Trace], target_key: str) -> set[Trace]:
        hashes = {trace_hash(trace): trace for trace in traces}
        if not hashes:
            return set()
        query = (
            select(_record.trace_hash)
            .join(schema.workloads)
            .where(_workload.key == traces[0].workload.key)
            .where(_record.target_key == storable(target_key), _record.trace_hash.in_(hashes))
        )
        with self.transaction() as connection:
            return {hashes[each] for each in connection.scalars(query)}

    def newest_workloads(self, target_key: str, limit: int) -> Iterator[Workload]:
        query = select(_workload.document).where(is_timed_on(target_key))
        with self.transaction() as connection:
            documents = connection.scalars(query.order_by(_workload.id.desc()).limit(limit)).all()
        for document in documents:
            with suppress(WorkloadError):
                yield Workload.from_json(document)

    def ranked(self, workload: Workload, target_key: str, limit: int) -> list[Record]:
        with self.transaction() as connection:
            number = find(connection, schema.workloads, workload.key)
            if number is None:
                return []
            rows = self.ranking.best_first(connection, number, storable(target_key))
            return list(itertools.islice(readable(rows, workload, self.location), limit))

    def targets(self, workload: Workload) -> list[str]:
        with self.transaction() as connection:
            number = find(connection, schema.workloads, workload.key)
            if number is None:
                return []
            keys = target_keys(connection, number)
            return sorted(key for key in keys if self.ranking.best(connection, number, key))

    def workloads(self) -> list[Summary]:
        with self.transaction() as connection:
            rows = connection.execute(select(_workload.id, _workload.key, _workload.name)).all()
            found = [each for row in rows for each in self.summaries(connection, *row)]
        return sorted(found)

    def summaries(self, connection: Connection, number: int, key: str, name: str) -> list[Summary]:
        """Of one workload. Each count comes from an index alone."""
        counted = select(_record.target_key, func.count()).where(_record.workload_id == number)
        totals, retimed = (
            dict(connection.execute(query.group_by(_record.target_key)).all())
            for query in (counted, counted.where(_record.round_id.is_not(None)))
        )
        summaries = []
        for target_key, total in totals.items():
            best = self.ranking.best(connection, number, target_key)
            trials = total - retimed.get(target_key, 0)
            summaries.append(
                Summary(key, name, target_key, trials, best["latency"] if best else None)
            )
        return summaries

    def workload(self, key: str) -> Workload:
        prefix = checked_prefix(key)
        query = select(_workload.key).where(_workload.key.startswith(prefix)).limit(KEYS_SHOWN)
        with self.transaction() as connection:
            whole = only_key(connection.scalars(query).all(), prefix, self.location)
            stored = select(_workload.document).where(_workload.key == whole)
            document = connection.scalars(stored).one()
        try:
            return Workload.from_json(document)
        except WorkloadError as error:
            raise DatabaseError(f"cannot read {whole} from {self.location}: {error}") from None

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

    def _read(self, ids: Select[Any], workload: Workload) -> list[Record]:
        query = self.record_query.where(_record.id.in_(ids)).order_by(_record.id)
        with self.transaction() as connection:
            return list(readable(connection.execute(query).mappings(), workload, self.location))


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
