"""The trees that ship give what XGBoost gave, and fit today's features."""

import subprocess
import sys

import numpy as np
import pytest
import xgboost

import metasched as ms
from metasched.cost_model.features import Features
from metasched.cost_model.forest import Forest
from metasched.cost_model.learned import CostModel
from metasched.cost_model.relative import NAMES
from metasched.cost_model.shipped import shipped_model
from metasched.search.candidate import as_candidate
from support.workloads import dense_relu

# One tree, which doubles the estimate of whatever has a value of 1 or more.
DOUBLING = Forest(
    np.array(["x"]), np.zeros((1, 1), "int16"), np.ones((1, 1), "float32"), np.log([[1, 2]])
)


@pytest.mark.parametrize("rows", [5, 400], ids=["shallow trees", "full trees"])
def test_a_saved_forest_gives_what_xgboost_does(rows, tmp_path):
    # Whole numbers, so that many values equal a threshold.
    values = np.random.default_rng(0).integers(0, 9, (rows, 3)).astype("float32")
    data = xgboost.DMatrix(values, values[:, 0] * values[:, 2] - values[:, 1])
    booster = xgboost.train({"max_depth": 4, "base_score": 0, "nthread": 1}, data, 12)
    Forest.of_booster(booster, ["a", "b", "c"], depth=4, scale=0.5).save(
        path := tmp_path / "forest.npz"
    )
    forest = Forest.load(path)
    np.testing.assert_allclose(forest.predict(values), booster.predict(data) / 2, atol=1e-4)
    assert forest.predict([]).shape == (0,)


@pytest.mark.parametrize("target", ["cpu/x86-64-v2", "cpu/znver4", "cpu/neoverse-v2"])
@pytest.mark.parametrize("rows", [0, 1, 48])
def test_the_shipped_model_reads_todays_features(target, rows):
    assert tuple(shipped_model().names) == NAMES, "the features changed: run `make train`"
    space = ms.design_space(dense_relu(rows, 80, 64), target)
    values = [as_candidate(space.sample(seed), space.target).features.values for seed in range(4)]
    assert np.shape(values) == (4, len(NAMES))
    assert np.isfinite(values).all() and np.min(values) >= 0
    assert np.abs(shipped_model().predict(values)).max() < np.log(20)


def test_a_prior_ranks_from_the_start_and_measurements_overrule_it():
    model, kinds = CostModel(DOUBLING), [Features(1.0, (0.0,)), Features(1.0, (1.0,))]
    assert model.predict(kinds) == pytest.approx([1, 2])
    for _ in range(6):
        for features, latency in list(zip(kinds, [3.0, 1.0], strict=True)) * 8:
            model.add(features, latency)
        model.train()
    first, second = model.predict(kinds)
    assert first / second == pytest.approx(3, rel=0.1)


def test_a_short_search_is_guided_without_importing_xgboost():
    program = """
import sys, metasched as ms
from metasched.cost_model.shipped import shipped_model
ms.tune(ms.Workload.from_op("softmax"), trials=3)
assert shipped_model.cache_info().currsize and "xgboost" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
