"""A record as a row of `schema.records`, and back."""

import hashlib
import json
import math
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import RowMapping

from metasched.errors import DatabaseError
from metasched.ir.workload import Workload
from metasched.schedule.record import Failure, FailureKind, Record
from metasched.schedule.trace import Trace

MAX_REASON_LENGTH = 4096


def to_row(record: Record) -> dict[str, Any]:
    """The columns that the record alone decides."""
    latency, error = record.latency, record.error
    if (latency is None) == (error is None):
        raise DatabaseError("a record must have either a latency or an error")
    for what, number in (("latency", latency or 0.0), ("spread", record.spread)):
        if not 0 <= number < math.inf:
            raise DatabaseError(f"a record's {what} must be finite and not negative: {number}")
    trace = record.trace.to_json()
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


def from_row(row: RowMapping, workload: Workload) -> Record:
    """Raises `ScheduleError` or `ValueError` for a row that this release cannot read."""
    kind, taken_at = row["error_kind"], row["taken_at"]
    return Record(
        Trace.from_json(row["trace"], workload),
        row["latency"],
        None if kind is None else Failure(FailureKind(kind), row["error_reason"]),
        row["target_key"],
        row["compiler"],
        row["spread"],
        row["noisy"],
        # SQLite keeps no time zone.
        taken_at.astimezone(UTC) if taken_at.tzinfo else taken_at.replace(tzinfo=UTC),
    )


def digest(content: object) -> str:
    """128 bits that identify plain data, the same in every process and release."""
    text = json.dumps(content, sort_keys=True, default=datetime.isoformat)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def storable(text: str) -> str:
    """Postgres refuses NUL, and no driver takes half of a surrogate pair."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
