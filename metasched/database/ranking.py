"""Which stored schedules are best.

One timing can be lucky, so the winner of the latest round leads. A run that was interrupted
never reached its round, so a trial since then goes ahead of the winner if it is faster by more
than luck explains; the next round settles it. All other traces follow by their latest timing.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from sqlalchemy import (
    Connection,
    Exists,
    RowMapping,
    Select,
    and_,
    bindparam,
    exists,
    func,
    or_,
    select,
)

from metasched.database.schema import records
from metasched.schedule.record import FailureKind

CLEAR_LEAD = 0.05

_LARGEST_PAGE = 256
_row = records.c
_other = records.alias("other").c


def _same_trace_has(condition: Any) -> Exists:
    shared = ("workload_id", "target_key", "trace_hash")
    return exists().where(*(_other[name] == _row[name] for name in shared), condition)


_later = _other.id > _row.id
_wrong = _other.error_kind == FailureKind.WRONG.value
_crashed = _other.error_kind == FailureKind.CRASH.value

# A time-out or a lack of memory may be the machine's doing. A wrong answer never is, and a right
# one from the same compiler only shows that the fault comes and goes.
_discredits = or_(_later & (_wrong | _crashed), _wrong & (_other.compiler == _row.compiler))
_IS_TRUSTED = and_(_row.latency.is_not(None), ~_same_trace_has(_discredits))
_NEXT_TARGET = select(func.min(_row.target_key)).where(
    _row.workload_id == bindparam("workload_id"), _row.target_key > bindparam("after")
)


def target_keys(connection: Connection, workload_id: int) -> Iterator[str]:
    """Those with any record. It steps along the index, where DISTINCT would read all of it."""
    key = ""
    while key := connection.scalar(_NEXT_TARGET, {"workload_id": workload_id, "after": key}):
        yield key


class Ranking:
    """`rows` selects the columns of `records` that are wanted."""

    def __init__(self, rows: Select[Any]) -> None:
        trusted = rows.where(
            _row.workload_id == bindparam("workload_id"),
            _row.target_key == bindparam("target_key"),
            _IS_TRUSTED,
        )
        self._winner = (
            trusted.where(_row.round_id.is_not(None))
            .order_by(_row.round_id.desc(), _row.latency, _row.id)
            .limit(1)
        )
        self._fastest = (
            trusted.where(~_same_trace_has(_later & _other.latency.is_not(None)))
            .order_by(_row.latency, _row.id)
            .limit(bindparam("count"))
            .offset(bindparam("skipped"))
        )
        self._challengers = self._fastest.where(
            _row.round_id.is_(None),
            _row.id > bindparam("since"),
            _row.latency < bindparam("to_beat"),  # Implied by the next, but the index can use it.
            _row.latency * (1 + _row.spread) < bindparam("to_beat"),
        )

    def best_first(
        self, connection: Connection, workload_id: int, target_key: str
    ) -> Iterator[RowMapping]:
        """One row for each trace that can be trusted, fetched as they are asked for."""
        scope = {"workload_id": workload_id, "target_key": target_key}
        order = _pages(connection, self._fastest, scope)
        if winner := connection.execute(self._winner, scope).mappings().first():
            bar = {"since": winner["id"], "to_beat": winner["latency"] * (1 - CLEAR_LEAD)}
            challengers = _pages(connection, self._challengers, scope | bar)
            order = itertools.chain(challengers, [winner], order)
        seen = set()
        for row in order:
            if row["trace_hash"] not in seen:
                seen.add(row["trace_hash"])
                yield row

    def best(self, connection: Connection, workload_id: int, target_key: str) -> RowMapping | None:
        return next(self.best_first(connection, workload_id, target_key), None)


def _pages(connection: Connection, query: Any, values: dict[str, Any]) -> Iterator[RowMapping]:
    """Most callers want only the first row."""
    skipped, count = 0, 1
    while True:
        window = {"skipped": skipped, "count": count}
        page = connection.execute(query, values | window).mappings().all()
        yield from page
        if len(page) < count:
            return
        skipped, count = skipped + count, min(16 * count, _LARGEST_PAGE)
