"""`compile`: the best stored schedule, or a good one chosen without measuring."""

import math
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from metasched.backends.table import backend_for
from metasched.cache import remembered
from metasched.errors import ArgumentError, ScheduleError, TuningError, TuningWarning
from metasched.record import ALONE, Conditions, Record
from metasched.runtime.kernel import Kernel
from metasched.runtime.programs import surroundings
from metasched.schedule.variants import Variants
from metasched.search.inherited import ranked_or_inherited, with_ancestor
from metasched.storage.open import Database, DatabaseLocation, open_database
from metasched.target.target import Target, as_target
from metasched.workload import Workload

MOST_TRACES_TRIED = 64


def compile(
    workload: Workload,
    target: str | Target = "cpu",
    *,
    database: DatabaseLocation = None,
    require_tuned: bool = False,
) -> Kernel:
    """The best stored schedule, if need be the same CPU model's at the nearest thread count.

    With none, a schedule is chosen without measuring, or under `require_tuned` an error is raised.
    """
    if not isinstance(workload, Workload):
        raise ArgumentError(f"expected a Workload, not {type(workload).__name__}")
    target = as_target(target)
    with open_database(database, write=False, or_memory=True) as store:
        return compile_all([workload], target, store, require_tuned=require_tuned)[0]


def compile_all(
    workloads: Sequence[Workload],
    target: Target,
    store: Database,
    *,
    require_tuned: bool,
    conditions: Conditions = ALONE,
) -> list[Kernel]:
    """With one error or warning for all that are untuned."""
    stored = [best_stored(store, each, target, conditions) for each in workloads]
    if lacking := {
        x: keys for x, (found, keys) in zip(workloads, stored, strict=True) if not found
    }:
        hardware = target.key.removesuffix(f"/threads={target.threads}")
        more = f" or of {len(lacking) - 1} more workloads" * (len(lacking) > 1)
        missing = (
            f"no tuned schedule of {next(iter(lacking)).name!r}{more} is stored for {hardware}"
        )
        if foreign := sorted(set[str]().union(*lacking.values())):
            missing += f"; the records for {', '.join(foreign)} do not apply to it"
        if require_tuned:
            raise TuningError(f"{missing}. Run ms.tune{'_model' * (len(workloads) > 1)} first")
        if foreign:
            warnings.warn(f"{missing}, so the kernel is untuned", TuningWarning, stacklevel=3)
    kernel_class = backend_for(target).kernel_class()
    return [
        found[1] if found else kernel_class.of(untuned_variants(workload, target), target)
        for workload, (found, _) in zip(workloads, stored, strict=True)
    ]


def untuned_variants(workload: Workload, target: Target) -> Variants:
    """Through the cache on disk. A process that finds it there loads no rules."""

    def chosen() -> bytes:
        from metasched.search.other_sizes import choose_untuned

        return choose_untuned(workload, target).to_json().encode()

    text = remembered(["untuned", workload.key, *surroundings(target)], chosen)
    return Variants.from_json(text, workload)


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


def best_stored(
    store: Database, workload: Workload, target: Target, conditions: Conditions = ALONE
) -> tuple[tuple[Record, Kernel] | None, list[str]]:
    """This hardware's best at the nearest thread count, and the keys of other hardware."""
    own, foreign = stored_targets(store, workload, target)
    records = (
        record
        for key in own
        for record in ranked_or_inherited(store, workload, key, MOST_TRACES_TRIED, conditions)
    )
    return first_buildable(records, target), foreign


def first_buildable(records: Iterable[Record], target: Target) -> tuple[Record, Kernel] | None:
    kernel_class = backend_for(target).kernel_class()
    for record in records:
        try:
            return record, kernel_class.of(record.trace.replay(), target, tuned=True)
        except ScheduleError as error:
            message = f"skipping a stored schedule that cannot be built: {error}"
            warnings.warn(message, TuningWarning, stacklevel=4)
    return None
