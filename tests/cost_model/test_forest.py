"""The trees that ship give what XGBoost gave, and fit today's features."""

import subprocess
import sys

import numpy as np
import pytest
import xgboost

import metasched as ms
from metasched.cost_model.features import Parts
from metasched.cost_model.forest import Forest
from metasched.cost_model.forest_text import from_text, to_text
from metasched.cost_model.relative import NAMES
from metasched.cost_model.shipped import shipped_model
from metasched.search.candidate import as_candidate
from metasched.search.priors import shipped_prior
from support.workloads import dense_relu


@pytest.mark.parametrize("rows", [5, 400], ids=["shallow trees", "full trees"])
def test_a_saved_forest_gives_what_xgboost_does(rows):
    # Whole numbers, so that many values equal a threshold.
    values = np.random.default_rng(0).integers(0, 9, (rows, 3)).astype("float32")
    data = xgboost.DMatrix(values, values[:, 0] * values[:, 2] - values[:, 1])
    booster = xgboost.train({"max_depth": 5, "base_score": 0, "nthread": 1}, data, 12)
    grown = Forest.of_booster(booster, ["a", "b", "c"]).scaled(0.5)
    forest, base = from_text(to_text(grown, grown))
    np.testing.assert_allclose(forest.predict(values), booster.predict(data) / 2, atol=1e-4)
    np.testing.assert_allclose(
        forest.followed_by(grown).predict(values), 2 * grown.predict(values), atol=1e-4
    )
    assert base == forest.digest != grown.scaled(2).digest


@pytest.mark.parametrize("target", ["cpu/x86-64-v2", "cpu/znver4", "cpu/neoverse-v2"])
@pytest.mark.parametrize("rows", [0, 1, 48])
def test_the_shipped_model_reads_todays_features(target, rows):
    space = ms.design_space(dense_relu(rows, 80, 64), target)
    forest = shipped_prior(space.target)
    assert forest.names == NAMES, "the features changed: run `make train`"
    values = Parts(
        [as_candidate(space.sample(seed), space.target).features for seed in range(4)]
    ).values
    assert values.shape[1] == len(NAMES)
    assert np.isfinite(values).all() and np.min(values) >= 0
    assert np.abs(forest.predict(values)).max() < np.log(20)


def test_the_shipped_model_counts_half_on_a_processor_that_it_has_not_seen():
    seen = shipped_model(shipped_model("").processors[0])
    assert np.array_equal(shipped_model("unheard-of").leaves, seen.leaves / 2)


@pytest.mark.large
def test_a_short_search_is_guided_without_importing_xgboost():
    program = """
import sys, metasched as ms
from metasched.cost_model.shipped import shipped_model
ms.tune(ms.Workload.from_op("softmax"), trials=3)
assert shipped_model.cache_info().currsize and "xgboost" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
