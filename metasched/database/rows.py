"""A record as a row of `schema.records`, and back."""

from __future__ import annotations

import hashlib
import json
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from metasched.errors import DatabaseError, ScheduleError, TuningWarning
from metasched.ir.workload import Workload
from metasched.schedule.record import Failure, FailureKind, Record
from metasched.schedule.trace import Trace

if TYPE_CHECKING:
    from metasched.messages.records import RecordBody

MAX_REASON_LENGTH = 4096

Row = dict[str, Any]


def to_row(record: Record | RecordBody, trace: str) -> Row:
    """The columns that the record alone decides, given its trace's canonical text."""
    latency, error = record.latency, record.error
    if (latency is None) == (error is None):
        raise DatabaseError("a record must have either a latency or an error")
    for what, number in (("latency", latency or 0.0), ("spread", record.spread)):
        if not 0 <= number < math.inf:
            raise DatabaseError(f"a record's {what} must be finite and not negative: {number}")
    return {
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


def trace_hash(trace: Trace) -> str:
    return digest(trace.to_json())


def readable(
    rows: Iterable[Mapping[Any, Any]], workload: Workload, source: object
) -> Iterator[Record]:
    """Rows that this release cannot read are skipped, with one warning."""
    warned = False
    for row in rows:
        try:
            yield _from_row(row, workload)
        except (ScheduleError, ValueError) as error:
            if not warned:
                message = f"skipping records in {source} that cannot be read: {error}"
                warnings.warn(message, TuningWarning, stacklevel=3)
            warned = True


def _from_row(row: Mapping[Any, Any], workload: Workload) -> Record:
    kind = row["error_kind"]
    return Record(
        Trace.from_json(row["trace"], workload),
        row["latency"],
        None if kind is None else Failure(FailureKind(kind), row["error_reason"]),
        row["target_key"],
        row["compiler"],
        row["spread"],
        row["noisy"],
        in_utc(row["taken_at"]),
    )


def in_utc(stored: datetime) -> datetime:
    """SQLite keeps no time zone."""
    return stored.astimezone(UTC) if stored.tzinfo else stored.replace(tzinfo=UTC)


def digest(content: object) -> str:
    """128 bits that identify plain data, the same in every process and release."""
    text = json.dumps(content, sort_keys=True, default=datetime.isoformat)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def storable(text: str) -> str:
    """Postgres refuses NUL, and no driver takes half of a surrogate pair."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
