"""Records as requests bring them, and as replies give them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from pydantic_core import from_json

from metasched.database.records.rows import Row, StoredRow, conditions_of, damaged_cell, to_row
from metasched.database.refusals import MismatchError
from metasched.messages.records import RecordBody, RecordWithText, StoredRecord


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
    with suppress(ValueError):
        fields = _fields_of(row)
        # This parser refuses what no reply could hold: deep nesting, and invalid Unicode.
        fields["trace"] = from_json(row["trace"], allow_inf_nan=False)
        record = StoredRecord.model_validate(fields)
        return record if isinstance(record.trace.get("steps"), list) else None
    return None


def record_with_text(row: StoredRow) -> RecordWithText | None:
    """The same, but the trace is left to whoever gets it."""
    with suppress(ValueError):
        return RecordWithText.model_validate(_fields_of(row))
    return None


def _fields_of(row: StoredRow) -> Row:
    if name := damaged_cell(fields := dict(row)):
        raise ValueError(f"its {name} is damaged")
    error = row["error_kind"] and {"kind": row["error_kind"], "reason": row["error_reason"]}
    is_confirmed = row["job_id"] is not None
    return fields | {"error": error, "dims": conditions_of(row).dims, "confirmed": is_confirmed}
