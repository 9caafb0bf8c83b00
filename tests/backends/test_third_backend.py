"""With its hardware described, a new back end takes one module and one row of the table."""

import numpy as np
import pytest

import metasched as ms
from metasched.backends.table import BACKEND_MODULES
from metasched.cli.listings import targets
from metasched.database.records.pruning import prune
from metasched.storage.open import open_database
from metasched.target import target as described
from support.checking import small_integers
from support.models import assert_agrees, perceptron
from support.toy_backend import HARDWARE, Strips, ToyKernel
from support.workloads import over_rows, two_stages

TOY = "toy/one"
WORKLOAD = over_rows(ms.sum, (40, 9))


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setitem(described._DESCRIBED_SPECS, TOY, HARDWARE)
    monkeypatch.setitem(BACKEND_MODULES, "toy", "support.toy_backend")


def test_its_rules_are_the_default():
    assert list(map(type, ms.rules.default_rules(TOY))) == [Strips]


def test_its_limits_reject_a_candidate():
    class Attach:
        def apply(self, schedule, stage):
            if stage.id == 0:
                schedule.compute_at(stage, schedule.get_loops(schedule.get_consumers(stage)[0])[0])
            return [schedule]

    ms.design_space(two_stages(8), "cpu", [Attach()]).sample(0)
    with pytest.raises(ms.ScheduleError, match="only one stage"):
        ms.design_space(two_stages(8), TOY, [Attach()]).sample(0)


def test_its_estimate_makes_the_untuned_choice():
    kernel = ms.compile(WORKLOAD, TOY, database=":memory:")
    assert type(kernel) is ToyKernel
    likeliest = ms.design_space(WORKLOAD, TOY).derive({})
    assert strip_width(kernel.schedule) > strip_width(likeliest)


def strip_width(schedule):
    return schedule.typical_extent(schedule.get_loops(schedule.get_stages()[0])[1])


def test_it_is_tuned_stored_pruned_and_found_again():
    result = ms.tune(WORKLOAD, TOY, trials=3, seed=0)
    assert {(x.error, x.target_key) for x in result.records} == {(None, ms.Target(TOY).key)}
    with open_database(write=True) as store:
        assert prune(store, keep=1) > 0
    kernel = ms.compile(WORKLOAD, TOY, require_tuned=True)
    assert (type(kernel), kernel.schedule.trace) == (ToyKernel, result.best.trace)
    arrays = small_integers(WORKLOAD)
    np.testing.assert_equal(kernel(*arrays), WORKLOAD.reference(*arrays))


def test_it_runs_a_model_and_refuses_the_export_that_it_lacks(tmp_path):
    proto = perceptron()
    compiled = ms.compile_model(ms.load_onnx(proto, {"batch": 3}), TOY, database=":memory:")
    assert set(map(type, compiled.kernels.values())) == {ToyKernel}
    assert_agrees(proto, compiled)
    with pytest.raises(ms.ExportError, match="one by one"):
        compiled.export(tmp_path / "model.so")


def test_it_is_listed(capsys):
    targets()
    (row,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith(TOY)]
    assert "one number at a time" in row
