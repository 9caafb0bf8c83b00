"""Finding a workload's best records for a target, and building the kernel that they describe."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from metasched.backends.table import backend_for
from metasched.errors import ScheduleError, TuningWarning
from metasched.record import ALONE, Conditions, Record
from metasched.runtime.arguments import level_of_caller
from metasched.runtime.kernel import Kernel
from metasched.search.chosen import chosen_variants
from metasched.search.inherited import ranked_or_inherited, with_ancestor
from metasched.search.measured_sizes import Measured, probes
from metasched.target.target import Target
from metasched.workload import Workload, typical_dims

if TYPE_CHECKING:
    from metasched.storage.open import Database

MOST_TRACES_TRIED = 64
# The first few may have been tuned beside another main schedule, and pack the weights as that did.
_LEADERS_AT_A_SIZE = 16
_FAR_ABOVE = 64


class Stored(NamedTuple):
    """`ranked` are the candidates for the main schedule, and `elsewhere` those for other sizes.

    `foreign` are the keys of other hardware that has records.
    """

    ranked: Sequence[Record]
    elsewhere: Sequence[Record]
    foreign: Sequence[str]

    @property
    def measured(self) -> Measured | None:
        return Measured.of(self.ranked[0], self.elsewhere) if self.ranked else None

    def first_buildable(self, target: Target) -> tuple[Record, Kernel] | None:
        kernel_class = backend_for(target).kernel_class()
        for record in self.ranked:
            measured = Measured.of(record, self.elsewhere)
            try:
                variants = chosen_variants(record.trace.workload, target, measured)
                return record, kernel_class.of(variants, target, tuned=True)
            except ScheduleError as error:
                message = f"skipping a stored schedule that cannot be built: {error}"
                warnings.warn(message, TuningWarning, stacklevel=level_of_caller())
        return None


NOTHING_STORED = Stored((), (), ())


class StoredTargets(NamedTuple):
    """Keys that have records: this hardware's, with the nearest thread count first, and others."""

    own: list[str]
    foreign: list[str]


def stored_targets(store: Database, workload: Workload, target: Target) -> StoredTargets:
    keys = sorted({key for each in with_ancestor(workload) for key in store.targets(each)})
    own_key = re.compile(re.escape(target.hardware_key) + "/threads=([1-9][0-9]{0,8})")
    threads = {key: int(found[1]) for key in keys if (found := own_key.fullmatch(key))}
    threads |= {target.key: target.threads} if target.key in keys else {}
    own = sorted(
        threads, key=lambda key: (abs(math.log(threads[key] / target.threads)), -threads[key])
    )
    return StoredTargets(own, [key for key in keys if key not in threads])


def look_up(
    store: Database, workload: Workload, target: Target, conditions: Conditions = ALONE
) -> Stored:
    """This hardware's records, those at the nearest thread count first."""
    own, foreign = stored_targets(store, workload, target)
    return look_up_under(store, workload, own, conditions)._replace(foreign=foreign)


def look_up_under(
    store: Database, workload: Workload, target_keys: Sequence[str], conditions: Conditions
) -> Stored:
    ranked = [
        record
        for key in target_keys
        for record in ranked_or_inherited(store, workload, key, MOST_TRACES_TRIED, conditions)
    ]
    return Stored(ranked, _at_other_sizes(store, workload, ranked[0]) if ranked else [], [])


def _at_other_sizes(store: Database, workload: Workload, best: Record) -> list[Record]:
    """A ranking goes on with the nearest sizes, so this also finds those that a user chose."""
    typical = typical_dims(workload)
    points = [typical, *probes(typical), {name: _FAR_ABOVE * x for name, x in typical.items()}]
    asked = dict.fromkeys(Conditions.at(workload, x) for x in points if x != best.dims)
    return [
        record
        for each in asked
        for record in ranked_or_inherited(
            store, workload, best.target_key, _LEADERS_AT_A_SIZE, each
        )
    ]
