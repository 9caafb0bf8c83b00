"""The `Database` that a tuning service holds. Only traces travel, never machine code."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from metasched.database.protocol import (
    KEYS_SHOWN,
    Database,
    StoredTarget,
    Summary,
    Winners,
    checked_prefix,
    is_same_hardware,
    only_key,
    unreadable_workload,
)
from metasched.database.records.rows import (
    Row,
    checked,
    dims_cell,
    readable,
    trace_hash,
    workload_in,
)
from metasched.errors import DatabaseError, ServiceError
from metasched.messages.base import MAX_PAGE, explain
from metasched.messages.lookups import FoundRecords, LookedUp, LookUp
from metasched.messages.records import (
    Added,
    Batch,
    NewWorkload,
    RecordBody,
    RecordWithText,
    StoredRecord,
    StoredWorkload,
    WorkloadSummary,
    dims_parameter,
)
from metasched.messages.targets import DescribedTarget, TargetInfo, TrainedTarget
from metasched.messages.tokens import Role, TokenInfo
from metasched.record import ALONE, IN_MODEL, Conditions, Record
from metasched.remote.session import Session
from metasched.schedule.schedule import Trace
from metasched.workload import Workload

_HASHES_AT_ONCE = 100
# For a workload whose JSON is damaged, and for one whose key is.
_UNREADABLE = (409, 422)
# For a key that is unknown, and for text that is no key.
_NO_SUCH_TARGET = (404, 422)


def open_remote(url: str, *, write: bool) -> "RemoteDatabase":
    """A token that cannot write fails now, and not after the first trial."""
    store = RemoteDatabase(session := Session(url), is_for_compiling=not write)
    try:
        if write and not (role := session.get(TokenInfo, "/v1/me").role).includes(Role.SUBMIT):
            raise ServiceError(f"storing records in {url} takes the role submit, not {role}", 403)
    except BaseException:
        store.close()
        raise
    return store


class RemoteDatabase(Database):
    """One that `is_for_compiling` writes nothing, and so asks for no winner twice."""

    def __init__(self, session: Session, *, is_for_compiling: bool = False) -> None:
        self.session, self._is_for_compiling = session, is_for_compiling
        self._found: dict[tuple[str, str, bool], FoundRecords] = {}
        self._targets: dict[str, TargetInfo | None] = {}
        self._sent_workloads: set[str] = set()

    def add(self, record: Record) -> None:
        self._send(record.trace.workload, Batch(records=[_body_of(record)]))

    def add_round(self, records: Sequence[Record]) -> None:
        if records:
            batch = Batch(records=list(map(_body_of, records)), round=True)
            self._send(records[0].trace.workload, batch)

    def add_workload(self, workload: Workload) -> None:
        if workload.key not in self._sent_workloads:
            body = NewWorkload(workload=json.loads(workload.to_json()))
            self.session.post(WorkloadSummary, "/v1/workloads", body)
            self._sent_workloads.add(workload.key)

    def add_batch(self, workload_key: str, batch: Batch) -> int:
        return self.session.post(Added, f"/v1/workloads/{workload_key}/records", batch).added

    def _send(self, workload: Workload, batch: Batch) -> None:
        self.add_workload(workload)
        self.add_batch(workload.key, batch)

    def records(
        self,
        workload: Workload,
        target_key: str,
        latest: int | None = None,
        conditions: Conditions | None = None,
    ) -> list[Record]:
        newest = self._stored(workload, "records", latest, target=target_key, **_query(conditions))
        return self._read(reversed(newest), workload)

    def first_record(self, workload: Workload, target_key: str) -> Record | None:
        """The service lists the newest first, so all pages pass by."""
        oldest = self._stored(workload, "records", None, target=target_key)[-1:]
        return next(iter(self._read(oldest, workload)), None)

    def trial_count(self, workload: Workload, target_key: str) -> int:
        found = self._starting_with(workload.key)
        return sum(x.trials for one in found for x in one.targets if x.target_key == target_key)

    def tried(
        self, traces: Sequence[Trace], target_key: str, conditions: Conditions = ALONE
    ) -> set[Trace]:
        hashes, found = {trace_hash(trace): trace for trace in traces}, set[Trace]()
        for start in range(0, len(hashes), _HASHES_AT_ONCE):
            some = list(hashes)[start : start + _HASHES_AT_ONCE]
            query = {"target": target_key, "trace_hash": some, "rounds": True, **_query(conditions)}
            stored = self._stored(traces[0].workload, "records", None, **query)
            found.update(hashes[each.trace_hash] for each in stored)
        return found

    def newest_workloads(self, target_key: str, limit: int) -> Iterator[Workload]:
        for each in self.session.items(WorkloadSummary, "/v1/workloads", limit, target=target_key):
            if workload := self._fetch(each.key):
                yield workload

    def ranked(
        self, workload: Workload, target_key: str, limit: int, conditions: Conditions = IN_MODEL
    ) -> list[Record]:
        query = {"target": target_key, **_query(conditions)}
        best = self._stored(workload, "ranking", min(limit, MAX_PAGE), **query)
        return self._read(best, workload)

    def winners(
        self, workloads: Sequence[Workload], target_key: str, *, in_model: bool
    ) -> list[Winners]:
        found = self._found if self._is_for_compiling else {}
        lacking = [each for each in workloads if (each.key, target_key, in_model) not in found]
        for start in range(0, len(lacking), MAX_PAGE):
            some = lacking[start : start + MAX_PAGE]
            wanted = LookUp(keys=[x.key for x in some], target_key=target_key, in_model=in_model)
            answer = self._look_up(some, wanted)
            for key, records in zip(wanted.keys, answer.found, strict=True):
                found[key, target_key, in_model] = records
            if self._is_for_compiling and not all(each.best for each in answer.found):
                self._targets[target_key] = answer.target
        return [self._winners_in(found[x.key, target_key, in_model], x) for x in workloads]

    def _winners_in(self, found: FoundRecords, workload: Workload) -> Winners:
        best, elsewhere = (self._read(each, workload) for each in (found.best, found.elsewhere))
        return Winners(found.target_keys, best, elsewhere)

    def _look_up(self, workloads: Sequence[Workload], wanted: LookUp) -> LookedUp:
        try:
            return self.session.post(LookedUp, "/v1/lookups", wanted)
        except ServiceError as error:
            if error.status != 404:
                raise
        return LookedUp(found=[self._from_older_service(x, wanted.target_key) for x in workloads])

    def _from_older_service(self, workload: Workload, target_key: str) -> FoundRecords:
        """It has no records of other dims, or from inside a model."""
        summaries = self._starting_with(workload.key)
        keys = [each.target_key for one in summaries for each in one.targets if each.latency]
        own = [key for key in keys if is_same_hardware(key, target_key)]
        best = [each for key in own for each in self._stored(workload, "ranking", 1, target=key)]
        return FoundRecords(target_keys=keys, best=list(map(_with_text, best)))

    def workloads(self) -> list[Summary]:
        return sorted(
            Summary(each.key, each.name, target.target_key, target.trials, target.latency)
            for each in self.session.items(WorkloadSummary, "/v1/workloads")
            for target in each.targets
        )

    def workload(self, key: str) -> Workload:
        prefix = checked_prefix(key)
        keys = [each.key for each in self._starting_with(prefix)][:KEYS_SHOWN]
        whole = only_key(keys, prefix, self.session.url)
        if workload := self._fetch(whole):
            return workload
        raise unreadable_workload(whole, self.session.url)

    def add_target(self, target_key: str, target: StoredTarget) -> None:
        body = TrainedTarget(key=target_key, **target._asdict())
        if not self._describe("/v1/target", body) and target.cost_model:
            raise ServiceError(f"{self.session.url} is too old to store a cost model", 404)

    def _describe(self, path: str, body: DescribedTarget) -> bool:
        """Tells whether the service took it. An older one knows nothing of targets."""
        try:
            self.session.send("POST", path, body)
        except ServiceError as error:
            if error.status != 404:
                raise
            return False
        return True

    def stored_target(self, target_key: str) -> StoredTarget | None:
        info = (
            self._targets[target_key] if target_key in self._targets else self._ask_of(target_key)
        )
        return StoredTarget(info.description, info.cost_model) if info else None

    def _ask_of(self, target_key: str) -> TargetInfo | None:
        try:
            return self.session.get(TargetInfo, "/v1/target", key=target_key)
        except ServiceError as error:
            if error.status not in _NO_SUCH_TARGET:
                raise
            return None

    def close(self) -> None:
        self.session.close()

    def _starting_with(self, prefix: str) -> list[WorkloadSummary]:
        found = self.session.items(WorkloadSummary, "/v1/workloads", search=prefix)
        return [each for each in found if each.key.startswith(prefix)]

    def _fetch(self, key: str) -> Workload | None:
        """None if it cannot be read, there or here."""
        try:
            stored = self.session.get(StoredWorkload, f"/v1/workloads/{key}")
        except ServiceError as error:
            if error.status not in _UNREADABLE:
                raise
            return None
        return workload_in(json.dumps(stored.workload), key)

    def _stored(
        self, workload: Workload, route: str, most: int | None, **query: Any
    ) -> list[StoredRecord]:
        path = f"/v1/workloads/{workload.key}/{route}"
        try:
            return list(self.session.items(StoredRecord, path, most, **query))
        except ServiceError as error:
            if error.status != 404:
                raise
        self.session.get(TokenInfo, "/v1/me")  # Or else it is the URL that was not found.
        return []

    def _read(
        self, stored: Iterable[StoredRecord | RecordWithText], workload: Workload
    ) -> list[Record]:
        return list(readable(map(_as_row, stored), workload, self.session.url))


def _body_of(record: Record) -> RecordBody:
    try:
        return RecordBody.of(checked(record))
    except ValidationError as error:
        raise DatabaseError(f"cannot store the record: {explain(error)}") from None


def _query(conditions: Conditions | None) -> dict[str, object]:
    if conditions is None:
        return {}
    return {"dims": dims_parameter(conditions.dims), "in_model": conditions.in_model}


def _with_text(record: StoredRecord) -> RecordWithText:
    return RecordWithText(**{**dict(record), "trace": json.dumps(record.trace)})


def _as_row(record: StoredRecord | RecordWithText) -> Row:
    error = record.error
    failure = {"error_kind": error and error.kind, "error_reason": error and error.reason}
    trace = record.trace if isinstance(record.trace, str) else json.dumps(record.trace)
    return vars(record) | failure | {"trace": trace, "dims": dims_cell(record.dims)}
