import json
import pickle
import random
from contextlib import suppress
from functools import cache

import pytest

import metasched as ms
from fuzz.workloads import load, random_workload
from support.workloads import dense_relu, ragged_rows


def scaled(size=4, dtype="float32", factor=2, name=None, **options):
    a = ms.placeholder((size,), dtype, name, **options)
    return ms.Workload([a], [ms.compute((size,), lambda i: a[i] * factor, name)], name)


def test_the_key_ignores_names_and_nothing_else():
    assert scaled(name="other").key == scaled().key
    assert scaled(ms.dim("n", 8)).key == scaled(ms.dim("rows", 8)).key
    variants = [{}, {"size": 5}, {"dtype": "float64"}, {"factor": 3}, {"constant": True}]
    variants += [{"values": (0, 1)}, {"size": ms.dim("n", 8)}, {"size": ms.dim("n", 9)}]
    assert len({scaled(**options).key for options in variants}) == len(variants)


def test_a_workload_pickles():
    workload = ragged_rows()
    assert str(pickle.loads(pickle.dumps(workload))) == str(workload)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(encoding):
    text = json.dumps(json.loads(dense_relu().to_json()), indent=2).replace("\n", "\r\n\r\n")
    assert ms.Workload.from_json(text.encode(encoding)).key == dense_relu().key


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":2', "newer"),
        ('"float32"', '"float"', r"inputs\[0\].dtype"),
        ('"kind":"sum"', '"kind":"mean"', r"stages\[0\].reduction.kind"),
        ('"outputs":[3]', '"outputs":[9]', r"outputs\[0\]"),
        ("}", "", "JSON"),
    ],
)
def test_an_error_names_the_place(old, new, message):
    with pytest.raises(ms.WorkloadError, match=message):
        ms.Workload.from_json(dense_relu().to_json().replace(old, new, 1))


def corrupted(document, rng):
    if isinstance(document, dict | list) and document and rng.random() < 0.93:
        key = rng.choice(list(document) if isinstance(document, dict) else range(len(document)))
        document[key] = corrupted(document[key], rng)
        return document
    near = [document - 1, document + 1] * 4 if type(document) is int else []
    return rng.choice([*near, None, True, -1, 0, 2**70, 0.5, "add", "int8", "", [], {}, [[0]]])


@pytest.mark.large
def test_a_corrupted_workload_is_refused_or_builds():
    @cache  # Some corruptions change nothing, or the same as another.
    def builds(text):
        with suppress(ms.WorkloadError):
            return bool(ms.build(ms.Schedule(ms.Workload.from_json(text))).source)
        return False

    rng, accepted = random.Random(0), 0
    for _ in range(60):
        text = load(random_workload(rng)).to_json()
        for _ in range(25):
            accepted += builds(json.dumps(corrupted(json.loads(text), rng)))
    assert 0 < accepted < 750


def test_a_corrupted_trace_is_refused_or_builds():
    rng, accepted = random.Random(0), 0
    workload = ms.Workload.from_op("conv2d", height=9, width=9, in_channels=4, padding=1)
    for seed in range(20):
        text = ms.design_space(workload).sample(seed).trace.to_json()
        for _ in range(40):
            with suppress(ms.ScheduleError):
                trace = ms.Trace.from_json(json.dumps(corrupted(json.loads(text), rng)), workload)
                accepted += bool(str(trace.replay()) + str(trace))
    assert 0 < accepted < 400
