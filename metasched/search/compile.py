"""`compile`: the best stored schedule, or a good one chosen without measuring."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from metasched.backends.table import backend_for
from metasched.errors import ArgumentError
from metasched.record import ALONE, Conditions
from metasched.runtime.kernel import Kernel
from metasched.search.ahead import Wanted, compiled_ahead
from metasched.search.chosen import chosen_variants
from metasched.search.lacking import Chosen, report_lacking
from metasched.search.priors import teams_prior
from metasched.search.stored import NOTHING_STORED, look_up_all
from metasched.storage.on_demand import for_compiling
from metasched.target.target import Target, as_target
from metasched.workload import Workload

if TYPE_CHECKING:
    from metasched.storage.open import Database, DatabaseLocation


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
    from metasched.storage.open import open_database

    if not isinstance(workload, Workload):
        raise ArgumentError(f"expected a Workload, not {type(workload).__name__}")
    target = as_target(target)
    with open_database(for_compiling(database), write=False, or_memory=True) as store:
        demand = partial(_demand_for, workload, target)
        chosen = compile_all([workload], target, store, demand, require_tuned=require_tuned)
    return chosen.kernels[0]


def _demand_for(workload: Workload, target: Target) -> object:
    from metasched.messages.base import checked
    from metasched.messages.jobs import Demand

    return checked(Demand, target_key=target.key, workload=json.loads(workload.to_json()))


def compile_all(
    workloads: Sequence[Workload],
    target: Target,
    store: Database | None,
    demand: Callable[[], object],
    *,
    require_tuned: bool,
    conditions: Conditions = ALONE,
) -> Chosen:
    """With one error or warning for all that are untuned. No `store` stands for an empty one.

    `demand` makes the request by which a store that tunes on demand hears of a miss.
    """
    stored = dict.fromkeys(workloads, NOTHING_STORED)
    stored |= look_up_all(store, workloads, target, conditions) if store else {}
    if store and not all(each.ranked for each in stored.values()):
        store.demand(demand)

    def report(lacking: list[Workload]) -> list[str]:
        foreign = sorted({key for each in lacking for key in stored[each].foreign})
        report_lacking(lacking, len(workloads), foreign, target, require_tuned=require_tuned)
        return foreign

    if require_tuned:  # Before any time goes into compiling.
        report([each for each in workloads if not stored[each].ranked])
    build = backend_for(target).kernel_class().of
    prior = None if all(each.ranked for each in stored.values()) else teams_prior(store, target)
    with compiled_ahead([Wanted(x, stored[x].measured) for x in workloads], target, prior):
        tuned = {x: found[1] for x in workloads if (found := stored[x].first_buildable(target))}
        foreign = report([each for each in workloads if each not in tuned])
        kernels = [
            tuned.get(each) or build(chosen_variants(each, target, None, prior), target)
            for each in workloads
        ]
    return Chosen(kernels, foreign)
