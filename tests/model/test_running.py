import itertools
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import metasched as ms
from metasched.model.finals import finalist_count, hold_finals
from metasched.storage.open import open_database
from support.models import (
    TOKENS,
    assert_agrees,
    in_onnx_runtime,
    inputs_for,
    perceptron,
    small_decoder,
)
from support.service import Service


@pytest.fixture(scope="module")
def decoder():
    return ms.compile_model(ms.load_onnx(small_decoder(), TOKENS), database=":memory:")


@pytest.mark.large
def test_threads_share_a_model(decoder):
    feeds = [inputs_for(decoder, seed) for seed in range(4)]
    expected = [decoder.run(each)[0] for each in feeds]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(decoder.run, feeds * 100))
    for number, (result,) in enumerate(results):
        np.testing.assert_array_equal(result, expected[number % 4])


def test_any_strides_serve_and_wrong_inputs_are_named(decoder):
    ids = inputs_for(decoder)["input_ids"]
    turned = decoder.run({"input_ids": np.asfortranarray(ids)})
    np.testing.assert_array_equal(turned[0], decoder.run({"input_ids": ids})[0])
    for feeds, cause in [
        ({}, "needs the inputs: input_ids"),
        ({"input_id": ids}, "did you mean 'input_ids'"),
        ({"input_ids": ids[:1]}, "must have shape"),
        ({"input_ids": ids.astype("int32")}, "must have int64"),
        ([ids], "takes a dict"),
    ]:
        with pytest.raises(ms.ArgumentError, match=cause):
            decoder.run(feeds)


def test_a_profile_has_each_layer_in_order(decoder):
    profile = decoder.profile(inputs_for(decoder), runs=2)
    assert (len(profile), profile[0].name[:6]) == (16, "Gather")
    assert all(0 < layer.seconds < 1 for layer in profile)


@pytest.mark.large
def test_tuning_covers_every_workload_and_resumes():
    proto, seen = perceptron(), []
    model = ms.load_onnx(proto, {"batch": 6})
    with pytest.raises(ms.TuningError, match="or of 1 more"):
        ms.compile_model(model, require_tuned=True)
    with pytest.warns(ms.TuningWarning, match="1 of the 2 workloads"):
        assert ms.tune_model(model, trials=1).latency is None
    result = ms.tune_model(model, trials=5, seed=0, progress=seen.append)
    assert (result.trials, sum(each.trials for each in result.workloads)) == (5, 6)
    assert result.latency == sum(each.best * each.layers for each in result.workloads)
    assert "after 5 trials" in result._repr_html_() and len(repr(result)) < 200
    assert (seen[0].trials, seen[-1].trials) == (0, 5)
    assert_agrees(proto, ms.compile_model(model, require_tuned=True))


@pytest.mark.large
def test_finalists_are_timed_inside_a_model_that_outgrows_the_caches():
    target, proto = ms.Target(threads=1), perceptron((1024, 1024, 40))
    model = ms.load_onnx(proto, {"batch": 8})
    assert finalist_count(model, target) > 2
    assert finalist_count(ms.load_onnx(perceptron(), {"batch": 8}), target) == 2
    with open_database(write=True) as store:
        for workload, seed in itertools.product(model.workloads, range(2)):
            trace = ms.design_space(workload, target).sample(seed).trace
            store.add(ms.Record(trace, 100 + seed, None, target.key, "0"))
        hold_finals(model, target, store, math.inf, 60, {})
        for workload in model.workloads:
            assert [each.latency < 1 for each in store.ranked(workload, target.key, 9)] == [
                True
            ] * 2
    assert_agrees(proto, ms.compile_model(model, target, require_tuned=True))


def metasched(*words, status=0):
    command = [sys.executable, "-m", "metasched", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


@pytest.mark.large
def test_the_command_tunes_a_file(tmp_path):
    onnx.save(perceptron(), path := tmp_path / "Model.ONNX", "protobuf")
    assert "NAME=1x128" in metasched("tune", path, "--shape", "x=6by24", status=2).stderr
    summary = json.loads(
        metasched("tune", path, "--shape", "x=6X24", "--trials=2", "--json").stdout
    )
    assert (summary["trials"], summary["latency"] > 0) == (2, True)
    table = metasched("tune", path, "--shape", "batch=6", "--trials=0").stdout
    assert "SHARE" in table
    assert all(each["key"][:8] in table for each in summary["workloads"])


@pytest.mark.large
@pytest.mark.parametrize("flag", ["shape", "typical"])
def test_a_service_tunes_a_model_and_never_sees_its_weights(flag, tmp_path, monkeypatch):
    onnx.save(proto := perceptron((512, 512, 40)), path := tmp_path / "model.onnx")
    with Service(tmp_path / "service.db", tmp_path, "--max-body-mb=1").start() as service:
        service.worker()
        monkeypatch.setenv("METASCHED_TOKEN", service.token("submit"))
        words = [path, f"--{flag}=batch=2", "--url", service.url, "--trials=4", "--wait"]
        assert len(metasched("submit", *words).stdout.split()) == 2
        model = ms.load_onnx(path, **{"shapes" if flag == "shape" else flag: {"batch": 2}})
        compiled = ms.compile_model(model, database=service.url, require_tuned=True)
        feeds = {"x": np.ones((2 if flag == "shape" else 7, 512), "float32")}
        np.testing.assert_allclose(compiled.run(feeds), in_onnx_runtime(proto, feeds), 1e-3, 1e-3)
    stored = sum(each.stat().st_size for each in tmp_path.glob("service.db"))
    assert stored < path.stat().st_size / 4
