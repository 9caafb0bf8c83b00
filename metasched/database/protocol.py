"""What the search and the command line need from a store of records."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, runtime_checkable

from metasched.errors import DatabaseError
from metasched.record import ALONE, IN_MODEL, Conditions, Record
from metasched.schedule.schedule import Trace
from metasched.workload import Workload

KEYS_SHOWN = 5
"""Of the keys that start alike, an error names this many."""


@dataclass(frozen=True, slots=True)
class Summary:
    """One workload on one target. `latency` is the best schedule's, if any trial succeeded."""

    key: str
    name: str
    target_key: str
    trials: int
    latency: float | None

    def __lt__(self, other: "Summary") -> bool:
        return (self.name, self.key, self.target_key) < (other.name, other.key, other.target_key)


class StoredTarget(NamedTuple):
    """A `Target.full_description`, and the text of the cost model fitted to its records."""

    description: str
    cost_model: str | None = None


class Winners(NamedTuple):
    """Of one workload. `target_keys` are all for which a schedule is stored.

    For each of those that is the asked hardware, `best` has the best record that can be read, and
    `elsewhere` the leaders at other dims than the typical ones.
    """

    target_keys: Sequence[str]
    best: Sequence[Record]
    elsewhere: Sequence[Record]


@runtime_checkable
class Database(Protocol):
    """Records under a workload's key and a target's. Every failure is a `DatabaseError`.

    The records that it gives belong to the workload that was passed, and so use its names.
    """

    def add(self, record: Record) -> None:
        """Commit one trial of `record.trace.workload`. The same record again changes nothing."""

    def add_round(self, records: Sequence[Record]) -> None:
        """Commit finalists that were re-timed side by side. They do not count as trials."""

    def records(
        self,
        workload: Workload,
        target_key: str,
        latest: int | None = None,
        conditions: Conditions | None = None,
    ) -> list[Record]:
        """Every trial or the `latest` few, failures included, in the order of their arrival."""

    def first_record(self, workload: Workload, target_key: str) -> Record | None:
        """The oldest trial, even if it failed."""

    def trial_count(self, workload: Workload, target_key: str) -> int:
        """Failures included."""

    def tried(
        self, traces: Sequence[Trace], target_key: str, conditions: Conditions = ALONE
    ) -> set[Trace]:
        """Those of these traces, all of one workload, that have a record under the conditions."""

    def newest_workloads(self, target_key: str, limit: int) -> Iterator[Workload]:
        """Those with a successful record for the target. Any that cannot be read is left out."""

    def ranked(
        self, workload: Workload, target_key: str, limit: int, conditions: Conditions = IN_MODEL
    ) -> list[Record]:
        """One successful record for each of the best traces, best first. None is replayed.

        Those under the `conditions` lead, and those under the nearest others follow. So by
        default, timings inside a model lead if there are any, and else those taken alone.
        """

    def winners(
        self, workloads: Sequence[Workload], target_key: str, *, in_model: bool
    ) -> list[Winners]:
        """All that a compile needs, at once. The target's hardware counts at any thread count."""

    def demand(self, wanted: Callable[[], object]) -> None:
        """A compile found nothing tuned. A store that tunes on demand sends what `wanted` gives."""
        return

    def workloads(self) -> list[Summary]:
        """What is stored, by name, key and target."""

    def workload(self, key: str) -> Workload:
        """The workload with this key or unique start of one, named as it was first stored."""

    def add_target(self, target_key: str, target: StoredTarget) -> None:
        """Without a cost model, the stored one stays."""

    def stored_target(self, target_key: str) -> StoredTarget | None: ...

    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def is_same_hardware(target_key: str, other_key: str) -> bool:
    return target_key.partition("/threads=")[0] == other_key.partition("/threads=")[0]


def checked_prefix(key: str) -> str:
    prefix = key.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{1,64}", prefix):
        raise DatabaseError(f"{key[:80]!r} is no workload key, which has up to 64 hex digits")
    return prefix


def unreadable_workload(key: str, source: object) -> DatabaseError:
    return DatabaseError(
        f"cannot read {key} from {source}: its JSON is damaged, or from a newer metasched. "
        "Name the workload by its operator or its file; tuning it again restores the JSON"
    )


def only_key(keys: Sequence[str], prefix: str, source: object) -> str:
    """Of those that start with the prefix."""
    if not keys:
        raise DatabaseError(f"no workload in {source} has the key {prefix}")
    if len(keys) > 1:
        raise DatabaseError(f"several keys start with {prefix}, such as {', '.join(sorted(keys))}")
    return keys[0]
