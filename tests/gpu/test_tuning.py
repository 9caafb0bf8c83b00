"""Tuning on a GPU, and what a candidate can do to it."""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import metasched as ms
from metasched.runner import builders, cuda, local
from support import planted
from support.checking import small_integers
from support.processes import children_of
from support.workloads import dense_relu, opened, over_rows, ragged_rows


@pytest.fixture
def patient(monkeypatch):
    """The stand-in takes far longer over a run than it says."""
    monkeypatch.setattr(local, "_SHORTEST_RUN_LIMIT", 60)


@pytest.fixture
def new_children():
    """Earlier tests leave children too: PyTorch keeps its pool of compilers until the end."""
    earlier = set(children_of(os.getpid()))
    return lambda: set(children_of(os.getpid())) - earlier


def test_a_tuned_kernel_is_stored_for_this_gpu_alone(gpu, patient, new_children):
    workload = dense_relu()
    result = ms.tune(workload, "cuda", trials=10, seed=0)
    assert [(record.error, record.target_key) for record in result.records] == [
        (None, gpu.key)
    ] * 10
    a, w = small_integers(workload)
    np.testing.assert_equal(result.kernel(a, w), np.maximum(a @ w, 0))
    assert ms.compile(workload, "cuda", require_tuned=True).source == result.kernel.source
    # A CPU of another kind gets only source, for which a GPU machine's older llvmlite will do.
    cpu = "cpu/neoverse-v2" if os.uname().machine == "x86_64" else "cpu/x86-64-v3"
    for other in (cpu, "cuda/sm_87", ms.Target("cuda", max_threads_per_block=64)):
        with pytest.warns(ms.TuningWarning, match=gpu.key):
            assert not ms.compile(workload, other).tuned
    assert not new_children()


def test_a_length_from_data_tunes(patient):
    result = ms.tune(ragged_rows(), "cuda", trials=3, seed=0)
    assert [record.error for record in result.records] == [None] * 3
    assert list(result.kernel(np.ones((2, 9), "float32"), np.int32([9, 4]))) == [9, 4]


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("dense", {"batch": 1, "in_features": 512, "out_features": 1000, "bias": True}),
        ("batch_matmul", {"batch": 100, "m": 32, "n": 32, "k": 32}),
    ],
)
def test_case_16_float16_layers_tune(name, params, patient):
    workload = ms.Workload.from_op(name, dtype="float16", **params)
    result = ms.tune(workload, "cuda", trials=4, seed=0)
    assert [record.error for record in result.records] == [None] * 4
    arrays = small_integers(workload)
    np.testing.assert_equal(result.kernel(*arrays), workload.reference(*arrays))


def test_each_fault_costs_one_candidate(monkeypatch, new_children):
    runner = partial(cuda.CudaRunner, generate=planted.generate_cuda)
    monkeypatch.setattr(cuda, "CudaRunner", runner)
    marks = ["sound", *planted.FAULTS, "also sound"]
    workload, rules = over_rows(ms.sum, (4, 9)), [planted.Mark(marks)]
    with pytest.warns(ms.TuningWarning, match="wrong answer"):
        result = ms.tune(workload, "cuda", trials=len(marks), rules=rules, seed=0)
    outcomes = {record.trace.steps[-1].args[2]: record for record in result.records}
    assert set(outcomes) == set(marks)
    for fault in planted.FAULTS:
        assert (outcomes[fault].latency, outcomes[fault].error.kind) == (None, fault)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in outcomes["crash"].error.reason
    assert "4 of 4 elements wrong" in outcomes["wrong"].error.reason
    assert outcomes["sound"].latency > 0 < outcomes["also sound"].latency
    assert list(result.kernel(np.ones((4, 9), "float32"))) == [9] * 4
    assert not new_children()


def test_later_candidates_compile_while_one_is_measured(monkeypatch, patient):
    monkeypatch.setattr(cuda, "usable_cores", lambda: 4)
    ahead, take = [], builders.Builders.take

    def watched(self, trace, deadline):
        ahead.append(list(self._results)[::-1].index(trace))
        processes.append(len(self._processes))
        return take(self, trace, deadline)

    processes = []
    monkeypatch.setattr(builders.Builders, "take", watched)
    ms.tune(dense_relu(), "cuda", trials=6, seed=0)
    assert (ahead[:6], max(processes)) == ([5, 4, 3, 2, 1, 0], 3)


def test_the_commands_take_a_gpu(gpu):
    def run(*arguments):
        return subprocess.check_output([sys.executable, "-m", "metasched", *arguments], text=True)

    what = ["softmax", "rows=8", "cols=40", "--target=cuda"]
    assert json.loads(run("tune", *what, "--trials=2", "--json"))["target"] == gpu.key
    assert gpu.key in run("best", "--target=cuda")
    assert "__global__" in run("show", *what, "--source")
    assert f"yes        {gpu.key}" in run("targets")


def test_a_forked_process_is_told_why_it_cannot_use_the_gpu():
    program = """if True:
        import os, metasched as ms
        ms.Target("cuda")
        if not os.fork():
            ms.Target("cuda")
        os.wait()
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "TargetError: CUDA does not survive a fork" in done.stderr


def test_a_hand_schedule_is_measured_and_one_beyond_the_limits_is_refused():
    schedule, _, (i, _) = opened(over_rows(ms.sum, (64, 9)), "B")
    schedule.bind(i, "threadIdx.x")
    assert ms.measure(schedule, "cuda").latency > 0
    assert ms.compile(schedule.workload, "cuda").schedule.trace == schedule.trace
    with pytest.raises(ms.ScheduleError, match="threads"):
        ms.measure(schedule, ms.Target("cuda", max_threads_per_block=32))
