"""Workloads and records as JSON Lines, written and read as a stream."""

import itertools
import json
import pickle
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, TextIO

from pydantic import ValidationError
from sqlalchemy import RowMapping, select

from metasched.database import schema
from metasched.database.records.replies import rows_of, stored_record
from metasched.database.records.rows import storable, workload_in
from metasched.database.records.sql import SqlDatabase
from metasched.database.records.writing import add_workload, insert_rows, mark_stale
from metasched.errors import DatabaseError, TuningWarning, WorkloadError
from metasched.figures import counted
from metasched.ir.limits import MAX_JSON_BYTES
from metasched.messages.archive import (
    FORMAT,
    LINE,
    End,
    Line,
    RecordLine,
    Start,
    UnfitRecordLine,
    WorkloadLine,
)
from metasched.messages.base import explain
from metasched.messages.records import RecordBody, read_workload, without_usual_conditions
from metasched.workload import Workload

_PAGE = 250
_LONGEST_LINE = 2 * MAX_JSON_BYTES
_record, _workload = schema.records.c, schema.workloads.c


class Run(NamedTuple):
    """Records that follow each other in a file, and share all this."""

    workload_key: str
    round: str | None
    sender: str | None
    records: list[RecordLine]


def exported(store: SqlDatabase) -> Iterator[str]:
    """Some lines at a time. No transaction stays open between them, however slow the reader."""
    yield _line(type="start", format=FORMAT)
    keys: dict[int, str | None] = {}  # None for a workload that is damaged.

    def workload_lines(ids: Iterable[int]) -> Iterator[str]:
        for id in ids:
            if id in keys:
                continue
            with store.transaction() as connection:
                query = select(_workload.key, _workload.document).where(_workload.id == id)
                row = connection.execute(query).first()
            keys[id] = None
            if row and workload_in(row.document, row.key):
                keys[id] = row.key
                yield _line(type="workload", key=row.key, workload=json.loads(row.document))

    with store.transaction() as connection:
        ids = connection.scalars(select(_workload.id).order_by(_workload.id)).all()
    yield from workload_lines(ids)
    query = store.record_query.add_columns(schema.rounds.c.key.label("round"))
    query = query.outerjoin_from(schema.records, schema.rounds).order_by(_record.id).limit(_PAGE)
    last = left_out = 0
    while True:
        with store.transaction() as connection:
            rows = connection.execute(query.where(_record.id > last)).mappings().all()
        if not rows:
            break
        yield from workload_lines(row["workload_id"] for row in rows)
        lines = [_record_line(row, keys[row["workload_id"]]) for row in rows]
        yield "".join(filter(None, lines))
        last, left_out = rows[-1]["id"], left_out + lines.count(None)
    yield _line(**End(type="end", left_out=left_out).model_dump(exclude_defaults=True))


def _line(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":")) + "\n"


def _record_line(row: RowMapping, key: str | None) -> str | None:
    record = stored_record(row)
    if not (key and record and isinstance(row["round"], str | None)):
        return None
    fields = record.model_dump(mode="json", include={*RecordBody.model_fields, "sender"})
    usual = without_usual_conditions(fields)
    return _line(type="record", workload_key=key, round=row["round"], **usual)


@contextmanager
def checked_archive(file: TextIO) -> Iterator[Iterator[Workload | Run]]:
    """What the file holds, once all of it has been read and checked.

    The entries wait in a temporary file, so that a slow or stalled input never holds a lock.
    """
    with tempfile.TemporaryFile() as spool:
        count = 0
        for entry in _read_archive(file):
            pickle.dump(entry, spool)
            count += 1
        spool.seek(0)
        yield (pickle.load(spool) for _ in range(count))


def _read_archive(file: TextIO) -> Iterator[Workload | Run]:
    """A `DatabaseError` names the first line at fault. Each workload comes before its records."""

    def shared(entry: Workload | RecordLine) -> Workload | tuple[str, str | None, str | None]:
        return (
            entry
            if isinstance(entry, Workload)
            else (entry.workload_key, entry.round, entry.sender)
        )

    for key, entries in itertools.groupby(_entries(file), shared):
        if isinstance(key, Workload):
            yield key
            continue
        records = (each for each in entries if isinstance(each, RecordLine))
        while batch := list(itertools.islice(records, _PAGE)):
            yield Run(*key, batch)


def _entries(file: TextIO) -> Iterator[Workload | RecordLine]:
    known: set[str] = set()
    last: Line | None = None
    number = 0
    unfit: list[str] = []
    try:
        while text := file.readline(_LONGEST_LINE):
            number += 1
            if not text.strip():
                continue
            if len(text) == _LONGEST_LINE:
                raise ValueError(f"it has over {_LONGEST_LINE} characters")
            try:
                line = LINE.validate_json(text)
            except ValidationError as error:
                if not _is_unfit_record(text):
                    raise
                unfit.append(f"line {number}: {explain(error)}")
                continue
            if isinstance(line, Start) != (last is None or isinstance(last, End)):
                raise ValueError(
                    "an export runs from one line of type 'start' to one of type 'end'"
                )
            if entry := _checked(last := line, known):
                yield entry
    except UnicodeDecodeError:
        raise DatabaseError("the file is not UTF-8 text") from None
    except ValidationError as error:
        raise DatabaseError(f"line {number}: {explain(error)}") from None
    except (ValueError, WorkloadError) as error:
        raise DatabaseError(f"line {number}: {error}") from None
    if not isinstance(last, End):
        raise DatabaseError("the file is cut short: its last line is not of type 'end'")
    if unfit:
        message = (
            f"skipping {counted(len(unfit), 'record')} that cannot be right, such as {unfit[0]}"
        )
        warnings.warn(message, TuningWarning, stacklevel=2)


def _is_unfit_record(text: str) -> bool:
    with suppress(ValidationError):
        return bool(UnfitRecordLine.model_validate_json(text))
    return False


def _checked(line: Line, known: set[str]) -> Workload | RecordLine | None:
    match line:
        case Start() if line.format != FORMAT:
            raise ValueError(f"the file has format {line.format}, from a newer metasched")
        case WorkloadLine():
            workload = read_workload(line.workload)
            if workload.key != line.key:
                raise ValueError(f"the workload's key is {workload.key}, not {line.key}")
            known.add(line.key)
            return workload
        case RecordLine():
            if line.workload_key not in known:
                raise ValueError(f"no earlier line holds the workload {line.workload_key}")
            return line
        case _:
            return None


def import_into(store: SqlDatabase, entries: Iterable[Workload | Run]) -> int:
    """All or nothing. Gives the number of records that were new."""
    ids, added, changed = {}, 0, set[tuple[int, str]]()
    with store.transaction(write=True) as connection:
        for entry in entries:
            if isinstance(entry, Workload):
                ids[entry.key] = add_workload(connection, entry)
            else:
                key, round, sender, records = entry
                rows, sender = rows_of(records), sender and storable(sender)
                added += (new := insert_rows(connection, ids[key], rows, round, sender))
                changed.update((ids[key], row["target_key"]) for row in rows if new)
        mark_stale(connection, changed)
    return added
