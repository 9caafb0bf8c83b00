"""What all the records of one trace, on one target, say about it."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from metasched.database.records.rows import StoredRow, conditions_of, damaged_cell, digest
from metasched.record import EARLIEST, Conditions, FailureKind


class History:
    """`timings` are those under the conditions that can be trusted, by their ids.

    `last_timing` is the latest of them, and `last_in_round` the latest that a round took.
    `failed_rounds` are the rounds in which the trace has failed since its last timing.
    """

    def __init__(self, rows: Sequence[StoredRow], conditions: Conditions) -> None:
        own = [row for row in _undamaged(rows) if conditions_of(row) == conditions]
        timings = _trusted([row for row in own if row["latency"]], rows)
        self.timings = {row["id"]: row for row in timings}
        self.last_timing = _latest(timings)
        self.last_in_round = _latest(row for row in timings if row["round_id"])
        last_timed_at = self.last_timing["taken_at"] if self.last_timing else EARLIEST
        self.failed_rounds = {
            row["round_id"]
            for row in own
            if row["round_id"] and row["error_kind"] and row["taken_at"] > last_timed_at
        }


def _undamaged(rows: Sequence[StoredRow]) -> list[StoredRow]:
    whole = [row for row in rows if not damaged_cell(row)]
    texts = {row["trace"] for row in whole}
    if len(texts) == 1:
        return whole
    # They should all hold the same trace. Its hash tells which of them still do.
    intact = {text for text in texts if digest(text) == whole[0]["trace_hash"]}
    return [row for row in whole if row["trace"] in intact] or whole


def _trusted(timings: list[StoredRow], rows: Sequence[StoredRow]) -> list[StoredRow]:
    """A crash or a wrong answer, at any dims, voids the timings before it.

    A time-out or a lack of memory may be the machine's doing. A wrong answer never is, and a right
    one from the same compiler only shows that the fault comes and goes.
    """
    wrong = [row for row in rows if row["error_kind"] == FailureKind.WRONG]
    crashed = [row for row in rows if row["error_kind"] == FailureKind.CRASH]
    faulty_compilers = {row["compiler"] for row in wrong}
    last_fault_at = max((row["taken_at"] or EARLIEST for row in wrong + crashed), default=EARLIEST)
    return [
        row
        for row in timings
        if row["taken_at"] > last_fault_at and row["compiler"] not in faulty_compilers
    ]


def _latest(timings: Iterable[StoredRow]) -> StoredRow | None:
    def recency(row: StoredRow) -> tuple[datetime, bool, float, str]:
        """Ties are broken by content, since ids follow the order of arrival."""
        return row["taken_at"], bool(row["round_id"]), -row["latency"], str(row["digest"])

    return max(timings, key=recency, default=None)
