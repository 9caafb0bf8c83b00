"""A team's model: trees that are fitted to a database's records, and kept only if they help."""

import math
import statistics
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from metasched.cost_model.fitting import fitted
from metasched.cost_model.forest import Forest
from metasched.cost_model.forest_text import to_text
from metasched.cost_model.samples import FEWEST_SCHEDULES, FEWEST_WORKLOADS, Samples
from metasched.cost_model.scores import Scores, judged, mean_of
from metasched.database.protocol import StoredTarget
from metasched.errors import ScheduleError, TuningError
from metasched.figures import counted
from metasched.record import ALONE, Record, is_credible
from metasched.search.candidate import as_candidate, without_collection
from metasched.search.priors import shipped_prior, teams_prior
from metasched.storage.open import Database
from metasched.target.target import Target
from metasched.workload import Workload

_MOST_WORKLOADS = 256
_FASTEST_EACH, _LATEST_EACH = 16, 48
_HELD_OUT_ONE_IN = 4
_TREES = 100
# As a share of the loss. Less is not worth it, since every new model changes some untuned kernels.
_LEAST_GAIN = 0.02


class Training(NamedTuple):
    """`former` are the held-out scores of the model in use, which may be the shipped one."""

    records: int
    workloads: int
    held_out: int
    former: Scores
    new: Scores
    replaces: bool


def train(store: Database, target: Target) -> Training:
    workloads = _stored_samples(store, target)
    if len(workloads) < FEWEST_WORKLOADS:
        raise TuningError(
            f"a cost model needs {FEWEST_WORKLOADS} workloads with {FEWEST_SCHEDULES} timed "
            f"schedules each, and the database has {counted(len(workloads), 'such workload')} for "
            f"{target.key}; tune more first"
        )
    # Keys are hashes, so much the same ones are held out each time. Where the former model has seen
    # one, that only makes it harder to beat.
    workloads.sort(key=lambda each: each.workload_key)
    count = len(workloads) // _HELD_OUT_ONE_IN
    held_out, shipped = workloads[:count], shipped_prior(target)
    trees = fitted(workloads[count:], shipped, _TREES)
    in_use, with_trees = teams_prior(store, target), shipped.followed_by(trees)
    former = [judged(in_use or shipped, [each]) for each in held_out]
    new = [judged(with_trees, [each]) for each in held_out]
    if replaces := _is_clearly_better(new, former):
        _store(store, target, trees)
    elif not in_use and (stored := store.stored_target(target.key)) and stored.cost_model:
        _store(store, target, Forest.empty(shipped.names))  # The unusable one would go on warning.
    records = sum(len(each.latencies) for each in workloads)
    return Training(records, len(workloads), count, mean_of(former), mean_of(new), replaces)


def _is_clearly_better(new: list[Scores], former: list[Scores]) -> bool:
    """By more than its standard error too, since a few workloads may favour it by chance."""
    gains = [old.loss - own.loss for own, old in zip(new, former, strict=True)]
    standard_error = statistics.stdev(gains) / math.sqrt(len(gains))
    return statistics.fmean(gains) > max(standard_error, _LEAST_GAIN * mean_of(former).loss)


def _store(store: Database, target: Target, trees: Forest) -> None:
    text = to_text(trees, shipped_prior(target))
    store.add_target(target.key, StoredTarget(target.full_description, text))


def _stored_samples(store: Database, target: Target) -> list[Samples]:
    newest = store.newest_workloads(target.key, _MOST_WORKLOADS)
    found = (samples_of(_records(store, workload, target), target) for workload in newest)
    return list(filter(None, found))


def _records(store: Database, workload: Workload, target: Target) -> list[Record]:
    """One for each trace. The estimate is for the typical dims, so others are left out."""
    latest = store.records(workload, target.key, _LATEST_EACH, ALONE)
    fastest = store.ranked(workload, target.key, _FASTEST_EACH, ALONE)
    return list({x.trace: x for x in latest + fastest if x.conditions == ALONE}.values())


def samples_of(records: Iterable[Record], target: Target) -> Samples | None:
    """Of one workload, in the order of its records. None if too few of them are of use."""
    key, features, latencies = "", [], []
    for record in records:
        if not record.latency or record.noisy:
            continue
        with without_collection(), suppress(ScheduleError):
            described = as_candidate(record.trace.replay(), target).features
            if is_credible(record.latency, described.estimate):
                key = record.trace.workload.key
                features.append(described)
                latencies.append(record.latency)
    return (
        Samples(key, features, np.array(latencies)) if len(features) >= FEWEST_SCHEDULES else None
    )
