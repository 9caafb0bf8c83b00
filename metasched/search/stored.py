"""Finding a workload's best records for a target, and building the kernel that they describe."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from metasched.backends.table import backend_for
from metasched.errors import ScheduleError, TuningWarning
from metasched.record import ALONE, Conditions, Record
from metasched.runtime.arguments import level_of_caller
from metasched.runtime.kernel import Kernel
from metasched.search.chosen import chosen_variants
from metasched.search.inherited import passed_on, ranked_or_inherited, with_ancestor
from metasched.search.measured_sizes import Measured
from metasched.target.target import Target
from metasched.workload import Workload

if TYPE_CHECKING:
    from metasched.database.protocol import Winners
    from metasched.storage.open import Database

_MOST_TRACES_TRIED = 64


class Stored(NamedTuple):
    """`ranked` are the candidates for the main schedule, and `elsewhere` those for other sizes.

    `foreign` are the keys of other hardware that has records. `more` fetches further candidates,
    which matter only if the first cannot be built.
    """

    ranked: Sequence[Record]
    elsewhere: Sequence[Record]
    foreign: Sequence[str]
    more: Callable[[], Sequence[Record]] = tuple

    @property
    def measured(self) -> Measured | None:
        return Measured.of(self.ranked[0], self.elsewhere) if self.ranked else None

    def first_buildable(self, target: Target) -> tuple[Record, Kernel] | None:
        kernel_class = backend_for(target).kernel_class()
        for record in self._candidates():
            measured = Measured.of(record, self.elsewhere)
            try:
                variants = chosen_variants(record.trace.workload, target, measured)
                return record, kernel_class.of(variants, target, tuned=True)
            except ScheduleError as error:
                message = f"skipping a stored schedule that cannot be built: {error}"
                warnings.warn(message, TuningWarning, stacklevel=level_of_caller())
        return None

    def _candidates(self) -> Iterator[Record]:
        yield from self.ranked
        yield from (record for record in self.more() if record not in self.ranked)


NOTHING_STORED = Stored((), (), ())


def look_up(
    store: Database, workload: Workload, target: Target, conditions: Conditions = ALONE
) -> Stored:
    return look_up_all(store, [workload], target, conditions)[workload]


def look_up_all(
    store: Database, workloads: Sequence[Workload], target: Target, conditions: Conditions
) -> dict[Workload, Stored]:
    """This hardware's records at the typical dims, those at the nearest thread count first.

    It takes one request to a service.
    """
    winners = _winners_of(store, workloads, target.key, conditions)
    return {each: _stored(store, each, winners, target, conditions) for each in workloads}


def look_up_under(
    store: Database, workload: Workload, target_key: str, conditions: Conditions
) -> Stored:
    """For one thread count, and at any dims."""
    ranked = _all_ranked(store, workload, [target_key], conditions)
    if not (ranked and workload.dims):
        return Stored(ranked, [], [])
    winners = _winners_of(store, [workload], target_key, ALONE)
    best, elsewhere = _own_or_inherited(workload, winners, target_key)
    return Stored(ranked, [*best, *elsewhere], [])


def _winners_of(
    store: Database, workloads: Sequence[Workload], target_key: str, conditions: Conditions
) -> dict[Workload, Winners]:
    asked = list(dict.fromkeys(each for workload in workloads for each in with_ancestor(workload)))
    found = store.winners(asked, target_key, in_model=conditions.in_model)
    return dict(zip(asked, found, strict=True))


def _stored(
    store: Database,
    workload: Workload,
    winners: dict[Workload, Winners],
    target: Target,
    conditions: Conditions,
) -> Stored:
    keys = sorted({key for each in with_ancestor(workload) for key in winners[each].target_keys})
    own = _nearest_first(keys, target)
    foreign = [key for key in keys if key not in own]
    more = partial(_all_ranked, store, workload, own, conditions)
    best, elsewhere = _own_or_inherited(workload, winners, own[0]) if own else ([], [])
    return Stored(best or more(), elsewhere, foreign, more)


def _own_or_inherited(
    workload: Workload, winners: dict[Workload, Winners], target_key: str
) -> tuple[list[Record], list[Record]]:
    """The best record, and the leaders at other dims."""
    for source in with_ancestor(workload):
        if target_key in (found := winners[source]).target_keys:
            best, elsewhere = (
                [passed_on(each, workload) for each in listed if each.target_key == target_key]
                for listed in (found.best, found.elsewhere)
            )
            return best, elsewhere
    return [], []


def _nearest_first(keys: Sequence[str], target: Target) -> list[str]:
    """Those that are the target's hardware, by their number of threads."""
    own_key = re.compile(re.escape(target.hardware_key) + "/threads=([1-9][0-9]{0,8})")
    threads = {key: int(found[1]) for key in keys if (found := own_key.fullmatch(key))}
    threads |= {target.key: target.threads} if target.key in keys else {}
    return sorted(
        threads, key=lambda key: (abs(math.log(threads[key] / target.threads)), -threads[key])
    )


def _all_ranked(
    store: Database, workload: Workload, target_keys: Sequence[str], conditions: Conditions
) -> list[Record]:
    return [
        record
        for key in target_keys
        for record in ranked_or_inherited(store, workload, key, _MOST_TRACES_TRIED, conditions)
    ]
