"""Removing the records of all but the best schedules."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from metasched.backends.table import backend_for
from metasched.database import schema
from metasched.database.records.ranking import Ranking
from metasched.database.records.rows import StoredRow, conditions_of, from_row
from metasched.database.records.sql import SqlDatabase
from metasched.database.records.timings import target_keys
from metasched.database.records.writing import mark_stale, stored_workload
from metasched.errors import ScheduleError
from metasched.record import FailureKind
from metasched.target.target import target_like
from metasched.workload import Workload

_record = schema.records.c


def prune(store: SqlDatabase, keep: int) -> int:
    """Wrong answers stay too, as they are evidence of a bug. Gives the number removed.

    What this release cannot judge, since it cannot read the workload or use any trace, all stays.
    """
    with store.transaction() as connection:
        ids = connection.scalars(select(schema.workloads.c.id)).all()
    removed = 0
    # One workload and target at a time, so that a running service is not kept waiting.
    for id in ids:
        with store.transaction() as connection:
            workload, keys = stored_workload(connection, id), target_keys(connection, id)
        if workload:
            removed += sum(_Pruner(store, id, workload, key, keep).run() for key in keys)
    return removed


class _Pruner:
    def __init__(
        self, store: SqlDatabase, workload_id: int, workload: Workload, target_key: str, keep: int
    ) -> None:
        self._store, self._workload, self._keep = store, workload, keep
        self._scope = workload_id, target_key
        self._in_scope = (_record.workload_id == workload_id) & (_record.target_key == target_key)
        self._target = target_like(target_key)
        self._verdicts: dict[tuple[str, bool], bool] = {}

    def run(self) -> int:
        # Replaying is slow, so it is done before other writers are locked out, and remembered.
        with self._store.transaction() as connection:
            self._keepers(self._store.ranking(connection, *self._scope))
        with self._store.transaction(write=True) as connection:
            ranking = self._store.ranking(connection, *self._scope)
            # Postgres lets others add records meanwhile. Those have not been judged.
            newest = connection.scalar(select(func.max(_record.id)).where(self._in_scope)) or 0
            if not all(keepers := self._keepers(ranking)):
                return 0
            kept = {row["trace_hash"] for rows in keepers for row in rows}
            removed = self._remove(connection, newest, _record.trace_hash.not_in(kept))
            for rows in keepers:
                removed += self._protect(connection, ranking, newest, rows[0])
            mark_stale(connection, [self._scope] if removed else [])
        return removed

    def _keepers(self, ranking: Ranking) -> list[list[StoredRow]]:
        """For each set of conditions with a trusted timing: its best usable traces, if any."""
        timed = [each for each in ranking.conditions() if next(ranking.under(each), None)]
        return [self._best_usable(ranking.under(each)) for each in timed]

    def _best_usable(self, best_first: Iterable[StoredRow]) -> list[StoredRow]:
        """One that gives code must be among them. For the others, replaying is proof enough."""
        usable: list[StoredRow] = []
        for row in best_first:
            if self._is_usable(row, generate=not usable):
                usable.append(row)
            if len(usable) == self._keep:
                break
        return usable

    def _is_usable(self, row: StoredRow, *, generate: bool) -> bool:
        if (key := (row["trace"], generate)) not in self._verdicts:
            self._verdicts[key] = False
            with suppress(ScheduleError, ValueError):
                schedule = from_row(row, self._workload).trace.replay()
                if generate:
                    backend_for(self._target).generate(schedule, self._target)
                self._verdicts[key] = True
        return self._verdicts[key]

    def _protect(
        self, connection: Connection, ranking: Ranking, newest: int, best: StoredRow
    ) -> int:
        """A trace that lost a round to one now removed must not pass for that round's winner."""
        removed, conditions = 0, conditions_of(best)
        while True:
            first = next(ranking.under(conditions), best)
            is_round_at_stake = first["round_id"] or best["round_id"]
            is_usurper = first["trace_hash"] != best["trace_hash"] and first["id"] <= newest
            if not (is_usurper and is_round_at_stake):
                return removed
            refuted = _record.id == first["id"]
            if first["round_id"]:
                in_rounds = _record.round_id.is_not(None) & self._store.is_under(conditions)
                refuted = in_rounds & (_record.trace_hash == first["trace_hash"])
            removed += self._remove(connection, newest, refuted)

    def _remove(self, connection: Connection, newest: int, which: ColumnElement[Any]) -> int:
        is_no_evidence = _record.error_kind.is_distinct_from(FailureKind.WRONG.value)
        delete = schema.records.delete().where(self._in_scope, _record.id <= newest, is_no_evidence)
        return connection.execute(delete.where(which)).rowcount
