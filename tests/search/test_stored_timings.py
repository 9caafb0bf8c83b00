"""What is timed here overrules false records, and other conditions' timings do not compete."""

import math
from dataclasses import replace

import numpy as np
import pytest

import metasched as ms
from metasched.figures import speed
from metasched.model.finals import hold_finals
from metasched.search.experience import Experience
from metasched.storage.open import open_database
from support.models import perceptron
from support.records import NO_SUCH_LOOP, doubling, keep, record
from support.service import Service

TARGET = ms.Target(threads=1)
WORKLOAD = doubling(1 << 14)
IN_A_CENTURY = 100 * 365 * 86400


def false_record(number, second=0, latency=1e-9, **rest):
    return record(number, latency, second, workload=WORKLOAD, key=TARGET.key, **rest)


def stored_best(workload, database=None):
    with open_database(database, write=False) as store:
        return store.ranked(workload, TARGET.key, 1)[0]


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([false_record(0, IN_A_CENTURY), [false_record(1, IN_A_CENTURY)]], id="future"),
        pytest.param([[false_record(0, steps=NO_SUCH_LOOP)]], id="unbuildable"),
        pytest.param([[false_record(n)] for n in range(7)], id="many", marks=pytest.mark.large),
    ],
)
def test_what_was_just_timed_beats_false_records(events):
    keep(None, *events)
    result = ms.tune(WORKLOAD, TARGET, trials=2)
    assert stored_best(WORKLOAD) == result.best
    assert result.best.latency > 1e-6


def test_the_searchs_own_best_meets_a_false_record_in_the_final_round():
    slow = ms.Schedule(workload := ms.Workload.from_op("matmul", m=128, n=128, k=128)).trace
    keep(None, ms.Record(slow, 1e-9, None, TARGET.key, "0"))
    result = ms.tune(workload, TARGET, trials=2)
    assert result.best.trace in [each.trace for each in result.records]
    assert ms.compile(workload, TARGET).schedule.trace == result.best.trace


@pytest.mark.large
def test_a_false_record_does_not_hide_its_layer_from_tune_model():
    model = ms.load_onnx(perceptron(), {"batch": 8})
    for workload, latency in zip(model.workloads, (1e-9, 1e-3), strict=True):
        keep(None, [ms.Record(ms.Schedule(workload).trace, latency, None, TARGET.key, "0")])
    result = ms.tune_model(model, TARGET, trials=2)
    assert min(each.best for each in result.workloads) > 1e-8


@pytest.mark.large
def test_a_worker_overrules_a_false_record(tmp_path):
    key = ms.Target().key
    with Service(database := tmp_path / "service.db", tmp_path) as service:
        keep(database, [replace(false_record(0, IN_A_CENTURY), target_key=key)])
        keep(database, [replace(false_record(1, steps=NO_SUCH_LOOP), target_key=key)])
        service.start().worker()
        job = service.client().submit(WORKLOAD, trials=2).wait(timeout=120)
        best = service.http("read").get(f"/v1/workloads/{WORKLOAD.key}/best").json()
    assert (best["job_id"], best["latency"]) == (job.id, job.latency)
    assert job.latency > 1e-6


@pytest.mark.large
def test_tuning_at_a_tiny_size_serves_compile_until_the_typical_size_is_tuned():
    def tune_tiny():
        return ms.tune(WORKLOAD, TARGET, trials=2, inputs=[np.ones((2, 8), np.float32)])

    tiny = tune_tiny()
    assert ms.compile(WORKLOAD, TARGET, require_tuned=True).schedule.trace == tiny.best.trace
    ordinary = ms.tune(WORKLOAD, TARGET, trials=2)
    assert ordinary.records[0].trace == tiny.records[0].trace  # It is not passed over as tried.
    assert tiny.best.trace in [each.trace for each in ordinary.records]
    again = tune_tiny()
    assert ms.tune(WORKLOAD, TARGET, trials=0).best == ordinary.best
    assert [x.best.dims["n"] for x in (tiny, ordinary, again)] == [2, 1 << 14, 2]


def test_a_rate_counts_the_work_at_the_dims_that_were_timed():
    reports, inputs = [], [np.ones((2, 8), np.float32)]
    result = ms.tune(WORKLOAD, TARGET, trials=1, inputs=inputs, progress=reports.append)
    assert reports[-1].flops == 2 * 8
    assert speed(result.best.latency, 2 * 8) in result._repr_html_()


def test_the_cost_model_learns_only_from_credible_timings_under_its_conditions():
    tiny, in_model = (
        false_record(0, 0, 1e-4, dims={"n": 2}),
        false_record(1, 0, 2e-4, in_model=True),
    )
    keep(None, tiny, [in_model], false_record(2, 0, 3e-4), false_record(3))
    with open_database(write=False) as store:
        experience = Experience(store, TARGET, math.inf)
        assert [x for _, x in experience.of(WORKLOAD, conditions=tiny.conditions)] == [1e-4]
        ((borrowed, _),) = experience.of_others(doubling(99))
    assert [latency for _, latency in borrowed] == [3e-4]


@pytest.mark.large
def test_timings_inside_a_model_decide_for_the_model_and_not_for_the_kernel():
    model = ms.load_onnx(perceptron((1024, 1024, 40)), {"batch": 8})
    for workload in model.workloads:
        slow, fast = ms.Schedule(workload).trace, ms.compile(workload, TARGET).schedule.trace
        timings = [(slow, 100), (fast, 101)]
        keep(None, *(ms.Record(*each, None, TARGET.key, "0") for each in timings))
    with open_database(write=True) as store:
        hold_finals(model, TARGET, store, math.inf, 30, {})
    for workload, kernel in ms.compile_model(model, TARGET).kernels.items():
        assert len(kernel.schedule.trace) > len(ms.compile(workload, TARGET).schedule.trace) == 0
