"""A model's kernels. What was chosen is remembered for as long as the database stays as it is.

So a second process loads no SQL library, and nothing that makes or replays a schedule.
"""

from __future__ import annotations

import json
from functools import partial
from typing import TYPE_CHECKING

from metasched.backends.table import backend_for
from metasched.cache import recalled, remember
from metasched.errors import DatabaseError
from metasched.model.model import Model, searched_workloads, source_of
from metasched.runtime.kernel import Kernel, variants_of
from metasched.runtime.programs import surroundings
from metasched.schedule.variants import Variants
from metasched.search.lacking import Chosen, report_lacking
from metasched.storage.on_demand import for_compiling
from metasched.storage.stamps import NO_RECORDS, stamp_of_records
from metasched.target.target import Target

if TYPE_CHECKING:
    from metasched.storage.open import Database, DatabaseLocation


def chosen_kernels(
    model: Model, target: Target, database: DatabaseLocation, *, require_tuned: bool
) -> tuple[Model, list[Kernel]]:
    """With the model whose workloads they serve, which may be this one with its former layers."""
    stamp = stamp_of_records(database := for_compiling(database))
    key = _key_of(model, target, stamp) if stamp else None
    if key and (known := recalled(key)):
        return model, _recalled_kernels(model, target, known, require_tuned=require_tuned)
    store, is_genuine = (None, True) if stamp == NO_RECORDS else _opened(database, stamp)
    try:
        served, chosen = _looked_up(model, target, store, require_tuned=require_tuned)
    finally:
        if store:
            store.close()
    if key and is_genuine and served is model and stamp == stamp_of_records(database):
        listed = [(variants_of(x).to_json(), x.tuned) for x in chosen.kernels]
        remember(key, json.dumps([listed, chosen.foreign]).encode())
    return served, chosen.kernels


def _key_of(model: Model, target: Target, stamp: str) -> list[str]:
    source, keys = source_of(model), [each.key for each in searched_workloads(model)]
    former = source.skeleton.decode("latin-1") if source else ""
    return ["choices", stamp, repr(keys), former, *surroundings(target)]


def _recalled_kernels(
    model: Model, target: Target, known: bytes, *, require_tuned: bool
) -> list[Kernel]:
    listed, foreign = json.loads(known)
    pairs = list(zip(searched_workloads(model), listed, strict=True))
    lacking = [workload for workload, (_, tuned) in pairs if not tuned]
    report_lacking(lacking, len(pairs), foreign, target, require_tuned=require_tuned)
    build = backend_for(target).kernel_class().of
    return [build(Variants.from_json(text, x), target, tuned) for x, (text, tuned) in pairs]


def _opened(database: DatabaseLocation, stamp: str | None) -> tuple[Database, bool]:
    """With whether it is the file that has the stamp, and not an empty one in its place."""
    from metasched.storage.open import open_database

    if stamp:
        try:
            return open_database(database, write=False), True
        except DatabaseError:  # The next try says why, or goes on without it.
            pass
    return open_database(database, write=False, or_memory=True), False


def _looked_up(
    model: Model, target: Target, store: Database | None, *, require_tuned: bool
) -> tuple[Model, Chosen]:
    from metasched.record import IN_MODEL
    from metasched.search.compile import compile_all

    if store:
        from metasched.model.former_layers import as_it_was_tuned

        model = as_it_was_tuned(model, target, store)
    workloads, demand = list(searched_workloads(model)), partial(_demand_for, model, target)
    return model, compile_all(
        workloads, target, store, demand, require_tuned=require_tuned, conditions=IN_MODEL
    )


def _demand_for(model: Model, target: Target) -> object:
    from metasched.messages.base import checked
    from metasched.messages.jobs import Demand
    from metasched.model.outline import outline_of

    return checked(Demand, target_key=target.key, model=outline_of(model, target))
