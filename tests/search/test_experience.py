"""What a search takes from stored records, and how it ends."""

import math
import random

import pytest

import metasched as ms
from metasched.search.candidate import as_candidate
from metasched.search.evolution import Evolution
from metasched.search.experience import Experience
from metasched.storage.open import open_database
from support.workloads import dense_relu, over_rows

TARGET = ms.Target()
ROWS = ("0.rows", 0)


@pytest.fixture
def store():
    with open_database(write=True) as opened:
        yield opened


def keep(store, workload, latency, decisions):
    trace = ms.design_space(workload).derive(decisions).trace
    store.add(ms.Record(trace, latency, None, TARGET.key, "0"))
    return trace


def test_the_nearest_workload_of_the_same_structure_gives_the_first_seeds(store):
    keep(store, dense_relu(48, 80, 64), 1e-3, {ROWS: 3})
    keep(store, dense_relu(900, 800, 700), 1e-3, {ROWS: 2})
    keep(store, over_rows(ms.sum, (50, 60)), 1e-3, {})
    others = Experience(store, TARGET, math.inf).of_others(dense_relu(60, 96, 64))
    assert [[seed[ROWS] for seed in seeds] for _, seeds in others] == [[3], [2], []]


def test_a_new_shape_tries_its_neighbours_best_right_after_the_untuned_choice(store):
    keep(store, dense_relu(48, 80, 64), 1e-3, {ROWS: 1})
    first, second = ms.tune(dense_relu(60, 96, 64), trials=2).records
    rows = [as_candidate(x.trace.replay(), TARGET).choices[ROWS].value for x in (first, second)]
    assert rows[0] > rows[1] == 1


def test_only_a_bounded_sample_is_replayed_and_the_best_is_in_it(store):
    space = ms.design_space(workload := dense_relu(48, 80, 64))
    traces = list(dict.fromkeys(space.sample(seed).trace for seed in range(30)))
    for n, trace in enumerate(traces, 1):
        store.add(ms.Record(trace, n * 1e-3, None, TARGET.key, "0"))
    sample = [each.trace for each, _ in Experience(store, TARGET, math.inf).of(workload, 8)]
    assert sample == traces[:2] + traces[:-7:-1]
    assert len(Experience(store, TARGET, deadline=0).of(workload)) == 1


def test_the_store_knows_what_was_tried_and_which_workloads_are_newest(store):
    old, new = dense_relu(48, 80, 64), dense_relu(8, 8, 8)
    measured, fresh = keep(store, old, 1e-3, {ROWS: 2}), ms.Schedule(old).trace
    keep(store, new, 1e-3, {})
    assert store.tried([measured, fresh], TARGET.key) == {measured}
    assert store.tried([measured], "cpu/other/threads=1") == set()
    assert [each.key for each in store.newest_workloads(TARGET.key, 5)] == [new.key, old.key]


def test_the_descent_follows_the_fastest_and_ends_where_no_step_helps():
    space = ms.design_space(dense_relu(96, 256, 256), ms.Target("cpu/x86-64-v4", threads=2))

    def latency(candidate):
        return 1 + abs(candidate.choices[ROWS].value - 6) if ROWS in candidate.choices else 9

    evolution = Evolution(space, random.Random(0))
    tried = [as_candidate(space.derive({("0.vectors", 0): 2, ROWS: 1}), space.target)]
    evolution.observe(tried[0], latency(tried[0]))
    while near := evolution.descend(6, math.inf):
        tried += near
        for candidate in near:
            evolution.observe(candidate, latency(candidate))
    assert min(map(latency, tried)) == 1
    assert len({each.fingerprint for each in tried}) == len(tried) < 200
