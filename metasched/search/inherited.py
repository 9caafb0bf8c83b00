"""A workload that allows Winograd has a key of its own, and inherits the records of the plain one.

Nothing passes the other way, so no one meets a Winograd trace without having asked for it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from metasched.record import Conditions, Record
from metasched.schedule.schedule import Trace
from metasched.workload import Workload

if TYPE_CHECKING:
    from metasched.storage.open import Database


def ranked_or_inherited(
    store: Database, workload: Workload, target_key: str, limit: int, conditions: Conditions
) -> list[Record]:
    """Its own records decide once it has any, since its first search times the inherited best."""
    own = store.ranked(workload, target_key, limit, conditions)
    return own or inherited(store, workload, target_key, limit, conditions)


def inherited(
    store: Database, workload: Workload, target_key: str, limit: int, conditions: Conditions
) -> list[Record]:
    if not workload.winograd:
        return []
    records = store.ranked(workload.without_winograd, target_key, limit, conditions)
    return [passed_on(each, workload) for each in records]


def passed_on(record: Record, heir: Workload) -> Record:
    is_own = record.trace.workload is heir
    return record if is_own else replace(record, trace=Trace(heir, record.trace.steps))


def with_ancestor(workload: Workload) -> list[Workload]:
    """The workloads whose records serve this one."""
    return [workload, workload.without_winograd] if workload.winograd else [workload]
