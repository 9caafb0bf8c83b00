"""Workloads and records as the service gives and takes them: by key, in pages, never replayed."""

import itertools
import json
from collections.abc import Sequence

from sqlalchemy import Connection, RowMapping, exists, select

from metasched.database import schema
from metasched.database.paging import Window, page_of
from metasched.database.protocol import unreadable_workload
from metasched.database.records.descriptions import is_found_by
from metasched.database.records.leaders import first_whole
from metasched.database.records.lookups import several_machines
from metasched.database.records.replies import stored_records
from metasched.database.records.rows import Row, StoredRow, workload_in
from metasched.database.records.sql import SqlDatabase, is_timed_on
from metasched.database.records.timings import target_keys, trial_count
from metasched.database.records.writing import add_rows, add_workload, find, round_key
from metasched.database.refusals import ConflictError, NotFoundError
from metasched.messages.base import Page, specs_matching
from metasched.messages.records import StoredRecord, StoredWorkload, TargetSummary, WorkloadSummary
from metasched.record import Conditions
from metasched.workload import Workload

_MOST_OTHER_NAMES = 8
_leader, _name = schema.leaders.c, schema.names.c
_record, _workload = schema.records.c, schema.workloads.c
_NAMES = select(_workload.id, _workload.key, _workload.name, _workload.inputs)
_HAS_RECORDS = exists().where(_leader.workload_id == _workload.id)


class Library:
    def __init__(self, store: SqlDatabase) -> None:
        self._store = store

    def add_workload(self, workload: Workload) -> StoredWorkload:
        with self._store.transaction(write=True) as connection:
            add_workload(connection, workload)
        return self.workload(workload.key)

    def add_records(self, key: str, rows: Sequence[Row], sender: str, round: bool | str) -> int:
        its_key = round_key(key, rows) if round is True else round or None
        with self._store.transaction(write=True) as connection:
            return add_rows(connection, _id_of(connection, key), rows, its_key, sender)

    def workload(self, key: str) -> StoredWorkload:
        with self._store.transaction() as connection:
            query = select(schema.workloads).where(_workload.id == _id_of(connection, key))
            row = connection.execute(query).mappings().one()
            (summary,) = self._summaries(connection, [row])
        if not workload_in(row["document"], key):
            raise ConflictError(str(unreadable_workload(key, "this service")))
        return StoredWorkload(**dict(summary), workload=json.loads(row["document"]))

    def workloads(
        self, text: str, target_key: str | None, window: Window, *, only_tuned: bool = False
    ) -> Page[WorkloadSummary]:
        query = _NAMES.where(is_timed_on(target_key)) if target_key else _NAMES
        query = query.where(_HAS_RECORDS) if only_tuned else query
        query = query.where(is_found_by(text)) if text.strip() else query
        with self._store.transaction() as connection:
            page = page_of(connection, query, _workload.id, window, dict)
            return Page(items=self._summaries(connection, page.items), next=page.next)

    def records(
        self,
        key: str,
        target: str | None,
        hashes: Sequence[str],
        window: Window,
        *,
        rounds: bool,
        conditions: Conditions | None,
    ) -> Page[StoredRecord]:
        """Of the given traces, or with none of all. The same goes for the conditions."""
        with self._store.transaction() as connection:
            number = _id_of(connection, key)
            keys = _matching(connection, number, target)
            # Sorting the ids alone keeps the traces of all other rows on disk.
            ids = select(_record.id).where(
                _record.workload_id == number, _record.target_key.in_(keys)
            )
            ids = ids.where(_record.trace_hash.in_(hashes)) if hashes else ids
            ids = ids if rounds else ids.where(_record.round_id.is_(None))
            ids = ids.where(self._store.is_under(conditions)) if conditions else ids
            page = page_of(connection, ids, _record.id, window, lambda row: row["id"])
            query = self._store.record_query.where(_record.id.in_(page.items))
            rows = connection.execute(query.order_by(_record.id.desc())).mappings()
            return Page(items=list(stored_records(rows)), next=page.next)

    def ranked(
        self, key: str, target: str | None, limit: int, conditions: Conditions
    ) -> list[StoredRecord]:
        """Best first. The target must single out one kind of machine."""
        with self._store.transaction() as connection:
            number, leaders = _id_of(connection, key), {}
            for each in _matching(connection, number, target):
                ranking = self._store.ranking(connection, number, each)
                records = stored_records(ranking.best_first(conditions))
                if first := next(records, None):
                    leaders[each] = itertools.chain([first], records)
            if len(leaders) > 1:
                raise several_machines(leaders)
            return list(itertools.islice(itertools.chain(*leaders.values()), limit))

    def _summaries(
        self, connection: Connection, rows: Sequence[StoredRow]
    ) -> list[WorkloadSummary]:
        """In SQLite, a damaged cell may be of any type."""
        summaries = {
            row["id"]: WorkloadSummary(
                key=str(row["key"]), name=str(row["name"]), inputs=row["inputs"] or "", targets=[]
            )
            for row in rows
        }
        leaders = (
            select(schema.leaders, _record.latency, _record.job_id)
            .outerjoin_from(schema.leaders, schema.records, _record.id == _leader.alone_id)
            .where(_leader.workload_id.in_(summaries))
            .order_by(_leader.target_key)
        )
        for row in connection.execute(leaders).mappings().all():
            summaries[row["workload_id"]].targets.append(self._target_summary(connection, row))
        names = select(schema.names).where(_name.workload_id.in_(summaries)).order_by(_name.name)
        for number, name in connection.execute(names):
            if len(others := summaries[number].other_names) < _MOST_OTHER_NAMES:
                others.append(name)
        return list(summaries.values())

    def _target_summary(self, connection: Connection, row: RowMapping) -> TargetSummary:
        scope, trials = (row["workload_id"], row["target_key"]), row["trials"]
        best: StoredRow | None = row if row["latency"] else None
        if row["is_stale"] or (row["alone_id"] and not best):
            best = first_whole(self._store.ranking(connection, *scope).best_first())
            trials = trial_count(connection, *scope)
        return TargetSummary(
            target_key=str(row["target_key"]),
            trials=trials,
            latency=best["latency"] if best else None,
            confirmed=bool(best and best["job_id"]),
        )


def _id_of(connection: Connection, key: str) -> int:
    if (number := find(connection, schema.workloads, key)) is None:
        raise NotFoundError(f"no workload has the key {key}")
    return number


def _matching(connection: Connection, workload_id: int, target: str | None) -> list[str]:
    if target and "/threads=" in target:
        return [target]
    keys = target_keys(connection, workload_id)
    return [key for key in keys if not target or target in specs_matching(key)]
