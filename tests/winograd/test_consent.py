"""Where the consent lives, and which records serve whom."""

import json
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import metasched as ms
from metasched.model import tuning
from metasched.model.model import searched_workloads
from metasched.planning import plan
from metasched.search.budget import Budget
from metasched.search.slices import Slices
from metasched.storage.open import open_database
from support.service import Service
from support.single_nodes import Single

SIZES = {"height": 8, "width": 8, "in_channels": 8, "out_channels": 8, "padding": 1}
WIDE = {"height": 16, "width": 16, "in_channels": 64, "out_channels": 64}
PLAIN = ms.Workload.from_op("conv2d", **SIZES)
ALLOWING = ms.Workload.from_op("conv2d", **SIZES, winograd=True)
IMAGE = np.ones((1, 8, 8, 8), "float32")


def convolution(size, **attributes):
    weights = np.ones((8, 8, size, size), "float32")
    return Single("Conv", 11, [IMAGE], attributes, (weights,)).proto


def store(database, schedule, latency):
    with open_database(database, write=True) as opened:
        opened.add(ms.Record(schedule.trace, latency, None, ms.Target().key, "test"))


def with_winograd():
    schedule = ms.Schedule(ALLOWING)
    schedule.winograd("conv2d", 2)
    return schedule


def test_only_a_workload_that_consents_says_so():
    assert "winograd" not in json.loads(PLAIN.to_json())
    assert ALLOWING.without_winograd.key == PLAIN.key != ALLOWING.key
    for copy in (ms.Workload.from_json(ALLOWING.to_json()), pickle.loads(pickle.dumps(ALLOWING))):
        assert (copy.winograd, copy.key) == (True, ALLOWING.key)


def test_consent_is_true_or_false():
    with pytest.raises(ms.WorkloadError, match="winograd must be True or False"):
        ms.Workload(PLAIN.inputs, PLAIN.outputs, winograd="no")
    with pytest.raises(ms.WorkloadError, match="winograd"):
        ms.Workload.from_json(ALLOWING.to_json().replace('"winograd":true', '"winograd":1'))
    with pytest.raises(ms.ArgumentError, match="winograd must be True or False"):
        ms.load_onnx(convolution(3), winograd="no")


def test_traces_pass_only_to_the_workload_that_allows_more():
    assert ms.Schedule(PLAIN).trace.replay(ALLOWING).workload is ALLOWING
    with pytest.raises(ms.ScheduleError, match="does not allow"):
        ms.Trace.from_json(with_winograd().trace.to_json(), PLAIN).replay()


def test_a_plain_kernel_never_finds_a_winograd_record(tmp_path):
    store(database := tmp_path / "records.db", with_winograd(), 1e-6)
    with Service(database, tmp_path).start() as service:
        client = ms.Client(service.url, service.token("submit"))
        kernels = [client.compile(each) for each in (ALLOWING, PLAIN)]
        client.close()
    kernels += [ms.compile(each, database=database) for each in (ALLOWING, PLAIN)]
    found = [(each.tuned, each.schedule.trace.uses_winograd) for each in kernels]
    assert found == [(True, True), (False, False)] * 2


@pytest.mark.large
def test_an_inherited_record_gets_its_trial_but_never_displaces_the_untuned_choice(tmp_path):
    allowing = ms.Workload.from_op("conv2d", **SIZES | WIDE, winograd=True)
    schedule = ms.design_space(allowing.without_winograd).sample(1)
    store(database := tmp_path / "records.db", schedule, 1e-3)
    first, second = (ms.tune(allowing, trials=1, database=database).records[0] for _ in range(2))
    assert first.latency and first.trace.uses_winograd
    assert second.latency and second.trace == schedule.trace


@pytest.mark.large
def test_a_layer_whose_first_slice_was_too_short_gets_another_at_once(monkeypatch):
    searched, search = [], Slices.search

    def cut_short(self, space, budget, report):
        searched.append(space.workload.winograd)
        return search(self, space, Budget(0 if len(searched) == 2 else 1, None), report)

    monkeypatch.setattr(Slices, "search", cut_short)
    monkeypatch.setattr(plan, "savings", lambda *_: pytest.fail("it had to compete"))
    monkeypatch.setattr(tuning, "finalist_count", lambda *_: 0)
    ms.tune_model(ms.load_onnx(convolution(3)), trials=2)
    assert searched == [False, True, True]


def test_a_model_that_was_tuned_without_winograd_stays_tuned(tmp_path):
    (layer,) = ms.load_onnx(convolution(3), winograd=False).workloads
    schedule = ms.design_space(layer).sample(0)
    store(database := tmp_path / "records.db", schedule, 1e-4)
    model = ms.load_onnx(convolution(3))
    ((workload, kernel),) = ms.compile_model(
        model, database=database, require_tuned=True
    ).kernels.items()
    assert workload.key == layer.key and workload in model.workloads
    assert kernel.workload.winograd
    assert kernel.schedule.trace == schedule.trace
    assert ms.tune_model(model, trials=0, database=database).latency == 1e-4


@pytest.mark.parametrize("proto", [convolution(1), convolution(3, strides=[2, 2])], ids=["1", "2"])
def test_a_layer_that_has_no_use_for_consent_does_not_carry_it(proto):
    assert not any(each.winograd for each in searched_workloads(ms.load_onnx(proto)))


@pytest.mark.large
def test_the_command_line_forbids_it(tmp_path):
    onnx.save(convolution(3), path := tmp_path / "model.onnx")
    (plain,) = ms.load_onnx(path, winograd=False).workloads
    words = ["tune", path, "--no-winograd", "--trials", "1", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "metasched", *words], capture_output=True, check=True
    )
    assert json.loads(done.stdout)["workloads"][0]["key"] == plain.key
    assert ms.compile(plain).tuned


@pytest.mark.large
def test_a_model_is_tuned_with_winograd_and_keeps_its_keys():
    model = ms.load_onnx(convolution(3))
    (row,) = ms.tune_model(model, trials=3).workloads
    (plain,) = model.workloads
    assert row.workload is plain and not plain.winograd
    assert not ms.compile(plain, require_tuned=True).schedule.trace.uses_winograd
    kernel = ms.compile_model(model, require_tuned=True).kernels[plain]
    with open_database(write=False) as stored:
        records = stored.ranked(kernel.workload, ms.Target().key, 9)
    assert any(record.trace.uses_winograd for record in records)
