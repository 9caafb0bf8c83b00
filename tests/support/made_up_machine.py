"""Records of a machine that the estimate knows nothing of. Nobody measured their latencies."""

from functools import cache

import metasched as ms
from metasched.cost_model.relative import NAMES
from metasched.database.protocol import StoredTarget
from metasched.search.candidate import as_candidate

TARGET = ms.Target("cpu/x86-64-v3", threads=2)


def product(number):
    return ms.Workload.from_op("matmul", m=48 + 12 * number, n=96, k=64)


def tile_rows(features):
    return features.values[0, NAMES.index("rows")]


def dislikes_tall_tiles(features):
    return features.estimate * (1 if tile_rows(features) <= 3 else 4)


@cache
def _sampled(number):
    space = ms.design_space(product(number), TARGET)
    decisions = [{("0.rows", 0): rows, ("0.unroll", 0): n} for rows in range(2, 7) for n in (1, 4)]
    return [as_candidate(space.derive(each), TARGET) for each in decisions]


def fill(store, latency_of=dislikes_tall_tiles, workloads=12, key=TARGET.key):
    for number in range(workloads):
        for each in _sampled(number):
            store.add(ms.Record(each.trace, latency_of(each.features), None, key, "0"))


def describe(store, cost_model=None):
    store.add_target(TARGET.key, StoredTarget(TARGET.full_description, cost_model))


def untuned_rows(database, workload=None):
    """Of the tile that `compile` chooses for a workload that has no records."""
    kernel = ms.compile(workload or product(20), TARGET, database=database)
    assert not kernel.tuned
    return tile_rows(as_candidate(kernel.schedule, TARGET).features)
