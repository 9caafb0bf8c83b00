"""A record as a row of `schema.records`, and back."""

from __future__ import annotations

import hashlib
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from metasched.errors import DatabaseError, ScheduleError, TuningWarning, WorkloadError
from metasched.record import Conditions, Failure, FailureKind, Record
from metasched.schedule.schedule import Trace
from metasched.workload import Workload

if TYPE_CHECKING:
    from metasched.messages.records import RecordBody

MAX_REASON_LENGTH = 4096

Row = dict[str, Any]
StoredRow = Mapping[Any, Any]

_FAILURE_KINDS = frozenset(FailureKind)
_DIMS = re.compile(r"\[(0|[1-9][0-9]{0,18})(,(0|[1-9][0-9]{0,18}))*\]")
_CELL_TYPES: dict[str, Any] = {
    "target_key": str,
    "trace": str,
    "trace_hash": str,
    "compiler": str,
    "spread": float,
    "taken_at": datetime,
}


def to_row(record: Record | RecordBody, trace: str) -> Row:
    """The columns that the record alone decides, given its trace's canonical text.

    The usual conditions are left out, so that a record has the same digest in every release.
    """
    latency, error, conditions = record.latency, record.error, record.conditions
    row = {
        "target_key": storable(record.target_key),
        "trace_hash": digest(trace),
        "latency": None if latency is None else float(latency),
        "spread": float(record.spread),
        "noisy": bool(record.noisy),
        "error_kind": error and str(error.kind),
        "error_reason": error and storable(error.reason[:MAX_REASON_LENGTH]),
        "compiler": storable(record.compiler),
        "taken_at": record.taken_at.astimezone(UTC),
        "trace": trace,
    }
    if conditions.dims:
        row["dims"] = dims_cell(conditions.dims)
    if conditions.in_model:
        row["in_model"] = True
    return row


def checked(record: Record) -> Record:
    """For a record that is about to be stored, here or in a service."""
    if fault := record.fault:
        raise DatabaseError(f"cannot store the record: {fault}")
    return record


def dims_cell(dims: Iterable[int] | None) -> str | None:
    return None if dims is None else json.dumps(list(dims), separators=(",", ":"))


def conditions_of(row: StoredRow) -> Conditions:
    dims = None if row["dims"] is None else tuple(json.loads(row["dims"]))
    return Conditions(dims, row["in_model"])


def are_dims(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and bool(_DIMS.fullmatch(cell)))


def damaged_cell(row: StoredRow) -> str | None:
    """The name of a column that holds nonsense. The trace's text is judged when it is parsed."""
    for name, kind in _CELL_TYPES.items():
        if not isinstance(row[name], kind):
            return name
    if row["error_kind"] is None:
        if row["latency"] is None:
            return "latency"
    elif row["error_kind"] not in _FAILURE_KINDS or not isinstance(row["error_reason"], str):
        return "error"
    if not 0 <= row["spread"] < math.inf:
        return "spread"
    return None if are_dims(row["dims"]) else "dims"


def has_trace(row: StoredRow) -> bool:
    """Whether the cell holds a trace's JSON, for a reader that has no workload to parse it for."""
    try:
        document = json.loads(row["trace"])
    except (ValueError, RecursionError):
        return False
    return isinstance(document, dict) and isinstance(document.get("steps"), list)


def trace_hash(trace: Trace) -> str:
    return digest(trace.to_json())


def readable(rows: Iterable[StoredRow], workload: Workload, source: object) -> Iterator[Record]:
    """Rows that this release cannot read are skipped, with one warning."""
    warned = False
    for row in rows:
        try:
            yield from_row(row, workload)
        except (ScheduleError, ValueError) as error:
            if not warned:
                message = f"skipping records in {source} that cannot be read: {error}"
                warnings.warn(message, TuningWarning, stacklevel=3)
            warned = True


def from_row(row: StoredRow, workload: Workload) -> Record:
    """Raises `ValueError` or `ScheduleError` if the row is damaged."""
    if name := damaged_cell(row):
        raise ValueError(f"the {name} of record {row['id']} is damaged")
    kind, conditions = row["error_kind"], conditions_of(row)
    return Record(
        Trace.from_json(row["trace"], workload),
        row["latency"],
        None if kind is None else Failure(FailureKind(kind), row["error_reason"]),
        row["target_key"],
        row["compiler"],
        row["spread"],
        row["noisy"],
        row["taken_at"],
        conditions.named_dims(workload),
        conditions.in_model,
    )


def workload_in(document: str, key: str) -> Workload | None:
    """None unless the JSON describes the workload of this key."""
    try:
        workload = Workload.from_json(document)
    except WorkloadError:
        return None
    return workload if workload.key == key else None


def digest(content: object) -> str:
    """128 bits that identify plain data, the same in every process and release."""
    text = json.dumps(content, sort_keys=True, default=datetime.isoformat)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def storable(text: str) -> str:
    """Postgres refuses NUL, and no driver takes half of a surrogate pair."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
