"""Whatever a candidate does, it becomes a record and the search goes on."""

import os
import signal
import subprocess
import sys
from functools import partial

import filelock
import numpy as np
import pytest

import metasched as ms
from metasched.runner import cpu, host_lock
from metasched.runner.cpu import CpuRunner
from metasched.storage.open import open_database
from support import planted
from support.processes import children_of, is_alive, wait_until
from support.workloads import dense_relu, over_rows

WORKLOAD = over_rows(ms.sum, (4, 9))


@pytest.fixture
def spoiled(monkeypatch):
    monkeypatch.setattr(cpu, "CpuRunner", partial(CpuRunner, generate=planted.generate))


def stored(workload):
    with open_database(write=False) as store:
        return store.records(workload, ms.Target().key)


def test_each_fault_is_recorded_and_survived(spoiled):
    marks = ["sound", *planted.FAULTS, "also sound"]
    with pytest.warns(ms.TuningWarning, match="wrong answer.*bug in metasched"):
        result = ms.tune(WORKLOAD, trials=len(marks), rules=[planted.Mark(marks)], seed=0)
    outcomes = {record.trace.steps[-1].args[2]: record for record in result.records}
    assert set(outcomes) == set(marks)
    for fault in planted.FAULTS:
        assert (outcomes[fault].latency, outcomes[fault].error.kind) == (None, fault)
    assert "Segmentation fault" in outcomes["crash"].error.reason
    assert "4 of 4 elements wrong" in outcomes["wrong"].error.reason
    assert outcomes["sound"].latency > 0 < outcomes["also sound"].latency
    assert stored(WORKLOAD) == result.records
    assert list(result.kernel(np.ones((4, 9), "float32"))) == [9] * 4
    assert children_of(os.getpid()) == []


def test_if_nothing_worked_the_error_gives_the_causes(spoiled):
    with pytest.raises(ms.TuningError, match="none of 2 candidates") as error:
        ms.tune(WORKLOAD, trials=5, rules=[planted.Mark(["crash", "memory"])])
    assert "1 crash" in str(error.value)
    assert "1 memory" in str(error.value)


@pytest.mark.large
def test_a_hang_that_meets_the_end_of_the_budget_gives_an_untuned_kernel(spoiled):
    with pytest.warns(ms.TuningWarning, match="untuned"):
        result = ms.tune(WORKLOAD, seconds=3, rules=[planted.Mark(["timeout"])])
    assert (result.kernel.tuned, result.best, result.records) == (False, None, [])
    assert list(result.kernel(np.ones((4, 9), "float32"))) == [9] * 4


@pytest.mark.large
def test_after_kill_9_no_child_lives_on_and_the_records_are_there():
    command = [
        sys.executable,
        "-m",
        "metasched",
        "tune",
        "matmul",
        "m=64",
        "n=64",
        "k=64",
        "--seconds=120",
    ]
    workload = ms.Workload.from_op("matmul", m=64, n=64, k=64)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as tuner:
        try:
            wait_until(lambda: len(stored(workload)) >= 3)
            children = children_of(tuner.pid)
            for child in children:  # A child that is busy in a kernel notices nothing by itself.
                os.kill(child, signal.SIGSTOP)
        finally:
            tuner.kill()
    assert children
    wait_until(lambda: not any(map(is_alive, children)))
    assert len(stored(workload)) >= 3
    assert ms.compile(workload).tuned


@pytest.mark.large
def test_a_lock_that_is_never_released_only_marks_the_records_noisy(monkeypatch):
    monkeypatch.setattr(host_lock, "_PATIENCE_SECONDS", 0.1)
    with filelock.FileLock(os.environ["METASCHED_LOCK"]):
        assert all(record.noisy for record in ms.tune(dense_relu(), trials=2).records)
    assert not any(record.noisy for record in ms.tune(dense_relu(), trials=2).records)
