"""The queries behind a ranking. Each follows one index, so none costs more than its rows."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import Connection, Row, Select, bindparam, func, select

from metasched.database import schema
from metasched.database.records.history import History
from metasched.database.records.rows import StoredRow, are_dims, conditions_of, dims_cell
from metasched.record import LEAST_LATENCY, MOST_LATENCY, Conditions

_TRACES_AT_ONCE = 64
_PAGE_GROWTH = 16
_row = schema.records.c
_OF_WORKLOAD = _row.workload_id == bindparam("workload_id")
_IN_SCOPE = (_OF_WORKLOAD, _row.target_key == bindparam("target_key"))
_COUNT = select(func.count()).where(*_IN_SCOPE)
_RETIMED = _COUNT.where(_row.round_id.is_not(None))


def target_keys(connection: Connection, workload_id: int) -> list[str]:
    """Those with any record."""
    keys = connection.scalars(_target_key_query(), {"workload_id": workload_id})
    return [key for key in keys if key and isinstance(key, str)]


@cache
def _target_key_query() -> Select[Any]:
    """It steps along the index, where DISTINCT would read all of it."""
    least = select(func.min(_row.target_key).label("key")).where(_OF_WORKLOAD)
    steps = least.cte("steps", recursive=True)
    following = least.where(_row.target_key > steps.c.key).correlate(steps).scalar_subquery()
    return select(steps.union_all(select(following).where(steps.c.key.is_not(None))).c.key)


def trial_count(connection: Connection, workload_id: int, target_key: str) -> int:
    """Each of the two counts comes from an index alone."""
    scope = {"workload_id": workload_id, "target_key": target_key}
    return connection.scalars(_COUNT, scope).one() - connection.scalars(_RETIMED, scope).one()


def measured_conditions(
    connection: Connection, revision: str, workload_id: int, target_key: str
) -> set[Conditions]:
    """Those under which anything was timed."""
    scope = {"workload_id": workload_id, "target_key": target_key}
    rows = connection.execute(_conditions_query(revision), scope).mappings().all()
    return {conditions_of(row) for row in rows if are_dims(row["dims"])}


@cache
def _conditions_query(revision: str) -> Select[Any]:
    columns = schema.record_query(revision).selected_columns
    query = select(columns.dims, columns.in_model).select_from(schema.records)
    return query.where(*_IN_SCOPE, _row.latency.is_not(None)).distinct()


class _Queries:
    def __init__(self, revision: str, at_typical_dims: bool, in_model: bool) -> None:
        dims: object = None if at_typical_dims else bindparam("dims")
        timed = select(_row.id, _row.trace_hash, _row.round_id, _row.latency).where(
            *_IN_SCOPE, schema.measured_under(revision, dims, in_model)
        )
        self.in_rounds = timed.where(_row.round_id.is_not(None))
        self.fastest = (
            timed.where(_row.latency >= LEAST_LATENCY, _row.latency <= bindparam("at_most"))
            .order_by(_row.latency, _row.trace_hash)
            .limit(bindparam("count"))
            .offset(bindparam("skipped"))
        )
        self.fastest_trials = self.fastest.where(
            _row.round_id.is_(None), _row.taken_at > bindparam("since")
        )
        self.of_traces = schema.record_query(revision).where(
            *_IN_SCOPE, _row.trace_hash.in_(bindparam("hashes", expanding=True))
        )


_queries = cache(_Queries)


class Timings:
    """Of one workload, on one target, under one set of conditions."""

    def __init__(
        self,
        connection: Connection,
        revision: str,
        workload_id: int,
        target_key: str,
        conditions: Conditions,
    ) -> None:
        self.conditions, self._connection = conditions, connection
        self._queries = _queries(revision, conditions.dims is None, conditions.in_model)
        dims = dims_cell(conditions.dims)
        self._scope = {"workload_id": workload_id, "target_key": target_key, "dims": dims}
        self._histories: dict[str, History] = {}

    def rounds(self) -> dict[int, list[Row[Any]]]:
        """For each round in which anything was timed: ids and traces, the fastest first."""
        rows = [row for row in self._execute(self._queries.in_rounds) if row.latency]
        rounds: dict[int, list[Row[Any]]] = {}
        for row in sorted(rows, key=lambda row: (row.latency, str(row.trace_hash))):
            rounds.setdefault(row.round_id, []).append(row)
        return rounds

    def fastest(self) -> Iterator[StoredRow]:
        """Each trace's latest timing, fetched as they are asked for."""
        return self._latest_among(self._queries.fastest, at_most=MOST_LATENCY)

    def fastest_trials(self, since: datetime, at_most: float) -> Iterator[StoredRow]:
        """The same, but only trials."""
        return self._latest_among(self._queries.fastest_trials, since=since, at_most=at_most)

    def history(self, trace_hash: str) -> History:
        if trace_hash not in self._histories:
            self.fetch_histories([trace_hash])
        return self._histories[trace_hash]

    def fetch_histories(self, trace_hashes: Iterable[str]) -> None:
        for some in _in_batches(list(set(trace_hashes) - self._histories.keys())):
            found: dict[str, list[StoredRow]] = {each: [] for each in some}
            for row in self._execute(self._queries.of_traces, hashes=some).mappings().all():
                found[row["trace_hash"]].append(row)
            self._histories |= {key: History(rows, self.conditions) for key, rows in found.items()}

    def _latest_among(self, query: Select[Any], **values: Any) -> Iterator[StoredRow]:
        # Most callers want only the first. Growing pages keep the rows skipped in proportion.
        skipped, count = 0, 1
        while True:
            page = self._execute(query, skipped=skipped, count=count, **values).all()
            for some in _in_batches(page):
                self.fetch_histories(row.trace_hash for row in some)
                for row in some:
                    latest = self.history(row.trace_hash).last_timing
                    if latest and latest["id"] == row.id:
                        yield latest
            if len(page) < count:
                return
            skipped, count = skipped + count, _PAGE_GROWTH * count

    def _execute(self, query: Select[Any], **values: Any) -> Any:
        return self._connection.execute(query, self._scope | values)


def _in_batches(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    for start in range(0, len(items), _TRACES_AT_ONCE):
        yield items[start : start + _TRACES_AT_ONCE]
