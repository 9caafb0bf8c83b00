"""Workloads and records as the service gives and takes them: by key, in pages, never replayed."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from pydantic_core import from_json
from sqlalchemy import Connection, RowMapping, select

from metasched.database import schema
from metasched.database.paging import Window, page_of
from metasched.database.protocol import unreadable_workload
from metasched.database.records.rows import (
    Row,
    StoredRow,
    conditions_of,
    damaged_cell,
    storable,
    to_row,
    workload_in,
)
from metasched.database.records.sql import SqlDatabase, is_timed_on
from metasched.database.records.timings import target_keys
from metasched.database.records.writing import (
    add_rows,
    add_workload,
    find,
    round_key,
    stored_workload,
)
from metasched.database.refusals import ConflictError, MismatchError, NotFoundError
from metasched.messages.base import Page, specs_matching
from metasched.messages.records import (
    RecordBody,
    StoredRecord,
    StoredWorkload,
    TargetSummary,
    WorkloadSummary,
)
from metasched.record import Conditions
from metasched.workload import Workload

_INPUTS_SHOWN = 4
_record, _workload = schema.records.c, schema.workloads.c
_NAMES = select(_workload.id, _workload.key, _workload.name)


def rows_of(records: Sequence[RecordBody]) -> list[Row]:
    try:
        return [to_row(each, each.trace_text()) for each in records]
    except ValueError:
        raise MismatchError(
            "a trace holds a number that is not finite, or invalid Unicode"
        ) from None


def stored_records(rows: Iterable[StoredRow]) -> Iterator[StoredRecord]:
    return filter(None, map(stored_record, rows))


def stored_record(row: StoredRow) -> StoredRecord | None:
    """None if it is damaged."""
    if damaged_cell(row):
        return None
    error = row["error_kind"] and {"kind": row["error_kind"], "reason": row["error_reason"]}
    with suppress(ValueError):
        # This parser refuses what no reply could hold: deep nesting, and invalid Unicode.
        trace = from_json(row["trace"], allow_inf_nan=False)
        parsed = {"trace": trace, "error": error, "dims": conditions_of(row).dims}
        record = StoredRecord.model_validate({**row, **parsed})
        return record if isinstance(record.trace.get("steps"), list) else None
    return None


class Library:
    def __init__(self, store: SqlDatabase) -> None:
        self._store = store
        # A key's workload never changes.
        self._inputs: dict[str, str] = {}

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
            summary = self._summary(connection, row)
        if not workload_in(row["document"], key):
            raise ConflictError(str(unreadable_workload(key, "this service")))
        return StoredWorkload(**dict(summary), workload=json.loads(row["document"]))

    def workloads(self, text: str, target_key: str | None, window: Window) -> Page[WorkloadSummary]:
        """`text` is a part of the name, or the start of the key."""
        query = _NAMES.where(is_timed_on(target_key)) if target_key else _NAMES
        if text := storable(text.strip()):
            named = _workload.name.icontains(text, autoescape=True)
            query = query.where(named | _workload.key.startswith(text.lower(), autoescape=True))
        with self._store.transaction() as connection:
            return page_of(
                connection, query, _workload.id, window, lambda row: self._summary(connection, row)
            )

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
                listed = ", ".join(sorted(leaders))
                raise ConflictError(f"several kinds of machine have records; choose from: {listed}")
            return list(itertools.islice(itertools.chain(*leaders.values()), limit))

    def _summary(self, connection: Connection, row: RowMapping) -> WorkloadSummary:
        summaries = self._store.summaries(connection, row["id"], row["key"], row["name"])
        targets = [TargetSummary.model_validate(each, from_attributes=True) for each in summaries]
        key, name = str(row["key"]), str(row["name"])
        if key not in self._inputs and (workload := stored_workload(connection, row["id"])):
            self._inputs[key] = _inputs_of(workload)
        return WorkloadSummary(
            key=key, name=name, inputs=self._inputs.get(key, ""), targets=targets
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


def _inputs_of(workload: Workload) -> str:
    inputs = workload.inputs
    shown = [
        f"{tensor.dtype}[{', '.join(map(str, tensor.shape))}]" for tensor in inputs[:_INPUTS_SHOWN]
    ]
    return storable(", ".join(shown + ["…"] * (len(inputs) > _INPUTS_SHOWN))[:200])
