"""The service's look-ups of best schedules. Where `leaders` is fresh, each takes one query."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import Connection, Select, bindparam, select

from metasched.database import schema
from metasched.database.protocol import is_same_hardware
from metasched.database.records.replies import record_with_text, stored_record
from metasched.database.records.rows import StoredRow, has_trace
from metasched.database.records.sql import SqlDatabase
from metasched.database.records.targets import read_target
from metasched.database.refusals import ConflictError, NotFoundError
from metasched.messages.base import specs_matching
from metasched.messages.lookups import FoundRecords, LookedUp, LookUp
from metasched.messages.records import StoredRecord
from metasched.messages.targets import TargetInfo
from metasched.record import ALONE, Conditions

_Record = TypeVar("_Record")

_IDS_AT_ONCE = 10_000
_leader, _record, _workload = schema.leaders.c, schema.records.c, schema.workloads.c


@cache
def _leaders_query(in_model: bool) -> Select[Any]:
    """A row for each target of each workload, with its best record. One with no target has one."""
    best_id = _leader.in_model_id if in_model else _leader.alone_id
    return (
        select(_workload.key, _leader.is_stale, _leader.elsewhere_ids, best_id.label("best_id"))
        .add_columns(_leader.workload_id.label("owner_id"), _leader.target_key.label("owner_key"))
        .add_columns(schema.records)
        .outerjoin_from(schema.workloads, schema.leaders, _leader.workload_id == _workload.id)
        .outerjoin(schema.records, _record.id == best_id)
    )


LEADERS_OF_ONE = _leaders_query(False).where(_workload.key == bindparam("key"))


def settled_best(leaders: Sequence[StoredRow], target: str | None) -> StoredRecord | None:
    """From the rows of `LEADERS_OF_ONE`, in the usual case that they leave nothing to decide."""
    match _matching(leaders, target):
        case [row] if not row["is_stale"]:
            return stored_record(row)
        case _:
            return None


class LookUps:
    def __init__(self, store: SqlDatabase) -> None:
        self._store = store

    def best(self, key: str, target: str | None) -> StoredRecord:
        """Timed alone. The target must single out one kind of machine."""
        with self._store.transaction() as connection:
            rows = connection.execute(LEADERS_OF_ONE, {"key": key}).mappings().all()
            if not rows:
                raise NotFoundError(f"no workload has the key {key}")
            matching = _matching(rows, target)
            found = [
                x for row in matching if (x := self._best(connection, row, stored_record, ALONE))
            ]
        if len(found) > 1:
            raise several_machines(each.target_key for each in found)
        if not found:
            raise NotFoundError(f"no schedule of {key[:12]} is stored for {target or 'any target'}")
        return found[0]

    def look_up(self, wanted: LookUp) -> LookedUp:
        query = _leaders_query(wanted.in_model).where(_workload.key.in_(wanted.keys))
        found: defaultdict[str, FoundRecords] = defaultdict(FoundRecords)
        with self._store.transaction() as connection:
            own, conditions = [], Conditions(in_model=wanted.in_model)
            for row in _matching(connection.execute(query).mappings().all(), None):
                if best := self._best(connection, row, record_with_text, conditions):
                    found[row["key"]].target_keys.append(best.target_key)
                    if is_same_hardware(best.target_key, wanted.target_key):
                        found[row["key"]].best.append(best)
                        own.append(row)
            for row, leaders in zip(own, self._elsewhere(connection, own), strict=True):
                found[row["key"]].elsewhere += filter(None, map(record_with_text, leaders))
            listed = [found[key] for key in wanted.keys]
            is_lacking = not all(each.best for each in listed)
            target = read_target(connection, wanted.target_key) if is_lacking else None
        return LookedUp(found=listed, target=TargetInfo(**target._asdict()) if target else None)

    def _best(
        self,
        connection: Connection,
        row: StoredRow,
        convert: Callable[[StoredRow], _Record | None],
        conditions: Conditions,
    ) -> _Record | None:
        if not row["is_stale"]:
            if row["best_id"] is None:
                return None
            if record := convert(row):  # Or else it has been damaged since.
                return record
        ranking = self._store.ranking(connection, row["owner_id"], row["owner_key"])
        whole = filter(has_trace, ranking.best_first(conditions))
        return next(filter(None, map(convert, whole)), None)

    def _elsewhere(
        self, connection: Connection, rows: Sequence[StoredRow]
    ) -> list[list[StoredRow]]:
        ids = [id for row in rows if not row["is_stale"] for id in row["elsewhere_ids"]]
        by_id: dict[int, StoredRow] = {}
        for start in range(0, len(ids), _IDS_AT_ONCE):
            query = select(schema.records).where(_record.id.in_(ids[start : start + _IDS_AT_ONCE]))
            by_id |= {each["id"]: each for each in connection.execute(query).mappings()}

        def of(row: StoredRow) -> list[StoredRow]:
            if not row["is_stale"]:
                return [by_id[id] for id in row["elsewhere_ids"] if id in by_id]
            ranking = self._store.ranking(connection, row["owner_id"], row["owner_key"])
            return [each for leaders in ranking.at_other_dims() for each in leaders]

        return [of(row) for row in rows]


def several_machines(target_keys: Iterable[str]) -> ConflictError:
    listed = ", ".join(sorted(target_keys))
    return ConflictError(f"several kinds of machine have records; choose from: {listed}")


def _matching(rows: Sequence[StoredRow], target: str | None) -> list[StoredRow]:
    """In SQLite, a damaged cell may be of any type."""
    whole = [row for row in rows if isinstance(row["owner_key"], str)]
    return [row for row in whole if not target or target in specs_matching(row["owner_key"])]
