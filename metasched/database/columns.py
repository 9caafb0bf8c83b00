"""Column types that read a damaged cell as null, so that it cannot fail a whole query.

SQLite lets any column hold any value, and earlier releases stored latencies that no kernel has.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, DateTime, Dialect, Double, TypeDecorator, case, type_coerce

from metasched.record import EARLIEST, LATEST, is_latency


class Latency(TypeDecorator[float]):
    impl = Double
    cache_ok = True

    def process_result_value(self, value: Any, dialect: Dialect) -> float | None:
        return value if is_latency(value) else None


class Moment(TypeDecorator[datetime]):
    """A time in UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def column_expression(self, column: ColumnElement[datetime]) -> ColumnElement[datetime]:
        # Postgres has times that Python lacks, such as infinity, and its driver raises on them.
        return type_coerce(case(((column > EARLIEST) & (column < LATEST), column)), self)

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], datetime | None]:
        return _in_utc


def _in_utc(stored: Any) -> datetime | None:
    """SQLite keeps a time as text, with no zone."""
    try:
        moment = stored if isinstance(stored, datetime) else datetime.fromisoformat(stored)
    except (TypeError, ValueError):
        return None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
