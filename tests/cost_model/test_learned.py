"""What a search's model learns from its own measurements, and where it looks next."""

import numpy as np
import pytest

from metasched.cost_model.features import Features
from metasched.cost_model.forest import INNER_NODES, Forest
from metasched.cost_model.learned import CostModel

WIDTH = 20
NO_PRIOR = Forest.empty([str(n) for n in range(WIDTH)])


def schedule(*kinds, seconds=1e-4, algorithm=()):
    """Each stage is of some kind, and all the values of two kinds are far apart."""
    values = np.array([[10.0**kind] * WIDTH for kind in kinds], "float32")
    return Features(
        seconds, np.full(len(kinds), seconds / len(kinds)), values, frozenset(algorithm)
    )


def test_a_prior_ranks_from_the_start_and_measurements_overrule_it():
    nodes, leaves = np.zeros((1, INNER_NODES), "int16"), np.zeros((1, INNER_NODES + 1), "float32")
    leaves[0, -1] = np.log(2)
    model = CostModel(Forest(NO_PRIOR.names, nodes, nodes + np.float32(5), leaves))
    kinds = [schedule(0), schedule(1)]
    assert model.predict(kinds) == pytest.approx([1e-4, 2e-4])
    for features, latency in list(zip(kinds, [1.3, 1.0], strict=True)) * 3:
        model.add(features, latency)
    first, second = model.predict(kinds)
    assert first / second == pytest.approx(1.3, rel=0.03)


def test_each_stage_gets_its_own_credit_when_several_change_at_once():
    """Kinds 0 to 2 are of one stage and 3 to 5 of another. 1 and 5 are the fast ones."""
    model, cost = CostModel(NO_PRIOR), [1.1, 1.0, 1.1, 1.1, 1.1, 1.0]
    for a, b in [(0, 3), (1, 4), (2, 5), (0, 4), (2, 3)]:
        model.add(schedule(a, b), cost[a] + cost[b])
    pairs = [(a, b) for a in range(3) for b in range(3, 6)]
    times = model.predict([schedule(*pair) for pair in pairs])
    assert pairs[np.argmin(times)] == (1, 5)


def test_an_untried_algorithm_comes_before_a_new_tile_and_twins_are_passed_over():
    model = CostModel(NO_PRIOR)
    model.add(schedule(0), 1e-4)
    tile, twin = schedule(1, seconds=1.02e-4), schedule(1, seconds=1.021e-4)
    other_tile, streamed = schedule(2, seconds=1.05e-4), schedule(3, seconds=1.08e-4, algorithm="s")
    offered = [tile, twin, other_tile, streamed]
    assert model.choose(offered, [0, 0, 0], []) == [0, 1, 2]
    assert model.choose(offered, [1, 1, 1], []) == [3, 0, 2]
    assert model.choose(offered, [1], [schedule(3, algorithm="s")]) == [0]


def test_another_workloads_order_carries_over_and_its_scale_does_not():
    model = CostModel(NO_PRIOR)
    model.borrow([(schedule(0), 55.0), (schedule(1), 50.0)])
    model.add(schedule(2), 1e-4)
    slow, fast = model.predict([schedule(0), schedule(1)])
    assert 0.8e-4 < fast < 0.95 * slow < 1.2e-4


def test_a_long_search_remembers_its_fastest():
    model, rng = CostModel(NO_PRIOR), np.random.default_rng(0)
    model.add(schedule(0), 0.8e-4)
    for kind in rng.uniform(1, 5, 600):
        model.add(schedule(kind), 1e-4)
    assert model.predict([schedule(0), schedule(3)]) == pytest.approx([0.8e-4, 1e-4], rel=0.03)
