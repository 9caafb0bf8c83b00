"""A model that was tuned before its layers took their present form stays tuned.

It keeps its former layers for as long as more of those have records than of its present ones.
"""

import importlib.util
from collections.abc import Collection

from metasched.errors import ModelError
from metasched.model.cutting import with_consent
from metasched.model.model import Model, source_of
from metasched.record import IN_MODEL
from metasched.search.stored import look_up_all
from metasched.storage.open import Database
from metasched.target.target import Target
from metasched.workload import Workload


def as_it_was_tuned(model: Model, target: Target, store: Database) -> Model:
    """The model itself, or the same one with its former layers."""
    source = source_of(model)
    if not source:
        return model

    def tuned_share(workloads: Collection[Workload]) -> float:
        searched = [with_consent(each) if source.winograd else each for each in workloads]
        stored = look_up_all(store, searched, target, IN_MODEL)
        tuned = sum(bool(each.ranked) for each in stored.values())
        return tuned / max(len(workloads), 1)

    if tuned_share(model.workloads) == 1 or not importlib.util.find_spec("onnx"):
        return model
    from metasched.model.from_onnx.importer import former_model, former_workloads

    try:
        former = {each.key: each for each in former_workloads(source)}
    except ModelError:  # It could not be taken then.
        return model
    present = {each.key: each for each in model.workloads}
    only_former = [each for key, each in former.items() if key not in present]
    only_present = [each for key, each in present.items() if key not in former]
    return former_model(source) if tuned_share(only_former) > tuned_share(only_present) else model
