"""A search on a real scheduler and real nodes, whatever happens to them."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
from distributed import Client

import metasched as ms
from metasched.storage.open import open_database
from support import planted
from support.cluster import LOOPBACK
from support.models import assert_agrees, perceptron
from support.processes import children_of, wait_until
from support.service import Service
from support.workloads import dense_relu, over_rows

WORKLOAD = dense_relu(48, 80, 64)


def events(cluster, name, event):
    entries = map(json.loads, cluster.log(name).split("\n")[:-1])
    return [entry for entry in entries if entry["event"] == event]


def stored(workload=WORKLOAD, key=None):
    with open_database(write=False) as store:
        return store.records(workload, key or ms.Target().key)


def assert_right(kernel):
    arrays = [np.ones(tensor.shape, "float32") for tensor in WORKLOAD.inputs]
    np.testing.assert_array_equal(kernel(*arrays), WORKLOAD.reference(*arrays))


@pytest.mark.large
def test_every_trial_is_measured_once_through_a_killed_a_frozen_and_a_late_node(cluster, caplog):
    nodes = {name: cluster.odd_node(name, "none") for name in ("killed", "frozen")}

    def kill():
        nodes["killed"].kill()

    def freeze_and_join():
        nodes["frozen"].send_signal(signal.SIGSTOP)
        cluster.odd_node("late", "none", wait=False)

    def mishap(progress):
        if progress.trials >= 6 and mishaps and all(events(cluster, n, "measured") for n in nodes):
            mishaps.pop()()

    mishaps = [freeze_and_join, kill]
    result = ms.tune(WORKLOAD, trials=60, cluster=cluster.address, progress=mishap)
    assert not mishaps
    assert all(record.latency for record in result.records)
    assert stored() == result.records
    traces = Counter(record.trace.to_json() for record in result.records)
    assert (len(traces), set(traces.values())) == (60, {1})
    names = [*nodes, "late"]
    measured = Counter(x["trace"] for name in names for x in events(cluster, name, "measured"))
    # Only a result that was lost with its node is measured again.
    assert measured.keys() == traces.keys() and measured.total() <= 60 + 2 * 4
    assert [len(events(cluster, name, "prepared")) for name in names] == [1, 1, 1]
    assert events(cluster, "late", "retimed")[-1]["seconds"] > 0.1
    assert not [each.message for each in caplog.records if each.name == "asyncio"]
    assert_right(result.kernel)


@pytest.mark.large
def test_a_node_that_is_off_is_set_aside_and_judges_no_finalist(cluster):
    cluster.odd_node("sound", "none")
    cluster.odd_node("slow", "slow")
    with pytest.warns(ms.TuningWarning, match="'slow' is set aside.*times as long"):
        result = ms.tune(WORKLOAD, trials=70, cluster=cluster.address)
    assert len(result.records) == 70
    assert max(each["seconds"] for each in events(cluster, "slow", "retimed")) < 0.1


@pytest.mark.large
def test_a_crash_costs_one_candidate_and_no_node(cluster):
    node, marks = cluster.odd_node("node", "planted"), ["sound", "crash", "timeout", "memory"]
    workload = over_rows(ms.sum, (4, 9))
    with Client(cluster.address, set_as_default=False) as client:
        result = ms.tune(workload, trials=4, rules=[planted.Mark(marks)], cluster=client)
        assert client.status == "running"
    assert Counter(r.error.kind if r.error else "sound" for r in result.records) == Counter(marks)
    assert node.poll() is None
    wait_until(lambda: not children_of(node.pid))


@pytest.mark.large
def test_a_laptop_tunes_for_other_hardware_and_another_version_is_refused(cluster, monkeypatch):
    cluster.odd_node("server", "foreign")
    cluster.odd_node("stale", "old")
    key = f"cpu/other-model/threads={ms.Target().threads}"
    inputs = [np.ones(tensor.shape, "float32") for tensor in WORKLOAD.inputs]
    with pytest.warns(ms.TuningWarning, match="node 'stale' has metasched 0.0.1"):
        result = ms.tune(WORKLOAD, trials=3, inputs=inputs, cluster=cluster.address)
    assert stored(key=key) == result.records and len(result.records) == 3
    assert not stored() and not events(cluster, "stale", "prepared")

    monkeypatch.setenv("METASCHED_CLUSTER_PATIENCE", "3")
    with pytest.warns(ms.TuningWarning), pytest.raises(ms.ClusterError, match=f"{key}.*'stale'"):
        ms.tune(WORKLOAD, "cpu/x86-64-v2", cluster=cluster.address)


@pytest.mark.large
def test_unfit_data_is_the_users_error(cluster):
    cluster.node("node")
    table, rows = ms.placeholder((4,)), ms.placeholder((50,), "int32", name="rows")
    workload = ms.Workload([table, rows], [ms.compute((50,), lambda i: table[rows[i]])])
    with pytest.raises(ms.BoundsError, match="'rows'"):
        ms.tune(workload, trials=1, cluster=cluster.address)


@pytest.mark.parametrize(
    ("oddity", "cause", "tries"),
    [
        ("full", "No space left", 1),
        pytest.param("forgetful", "5 times running", 5, marks=pytest.mark.large),
    ],
)
def test_a_node_that_cannot_work_is_set_aside(cluster, monkeypatch, oddity, cause, tries):
    cluster.odd_node("node", oddity)
    monkeypatch.setenv("METASCHED_CLUSTER_PATIENCE", "3")
    with pytest.warns(ms.TuningWarning), pytest.raises(ms.ClusterError, match=cause):
        ms.tune(WORKLOAD, trials=1, seconds=20, cluster=cluster.address)
    assert len(events(cluster, "node", "prepared")) == tries


@pytest.mark.large
def test_a_budget_that_ends_with_every_node_lost_is_an_error(cluster):
    node = cluster.node("node")
    with pytest.raises(ms.ClusterError, match="has no node"):
        ms.tune(WORKLOAD, seconds=5, cluster=cluster.address, progress=lambda _: node.kill())


@pytest.mark.parametrize("lost", ["scheduler", "node"])
@pytest.mark.large
def test_a_lost_cluster_gives_an_error_in_time_and_keeps_the_records(cluster, monkeypatch, lost):
    node, lost_at = cluster.node("node"), []
    monkeypatch.setenv("METASCHED_CLUSTER_PATIENCE", "3")

    def lose(progress):
        if progress.trials == 3:
            (node if lost == "node" else cluster.scheduler).kill()
            lost_at.append(time.monotonic())

    with pytest.raises(ms.ClusterError, match="has no node" if lost == "node" else "has gone"):
        ms.tune(WORKLOAD, trials=500, cluster=cluster.address, progress=lose)
    assert time.monotonic() - lost_at[0] < 15
    assert len(stored()) >= 3
    if lost == "scheduler":
        assert node.wait(30) == 1 and "has gone" in cluster.log("node")


@pytest.mark.parametrize("address", ["nonsense://x", "tcp://127.0.0.1", "", 8786])
def test_a_malformed_address_is_named(address):
    with pytest.raises(ms.ArgumentError, match="address"):
        ms.tune(WORKLOAD, cluster=address)


@pytest.mark.large
def test_the_command_tunes_on_a_plain_dask_worker(cluster):
    words = [cluster.address, "--no-nanny", "--nthreads=1", "--preload=metasched.cluster.node"]
    cluster.spawn("plain", "-m", "distributed.cli.dask_worker", *words, *LOOPBACK)
    command = [sys.executable, "-m", "metasched", "tune", "matmul", "m=32", "n=32", "k=32"]
    command += ["--trials=5", "--json", "--cluster", cluster.address]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    summary = json.loads(run.stdout)
    assert (summary["trials"], summary["target"]) == (5, ms.Target().key)


@pytest.mark.large
def test_a_services_worker_offers_the_nodes_hardware_as_it_comes(cluster, tmp_path):
    with Service(tmp_path / "service.db", tmp_path) as service:
        job = service.start().client().submit(WORKLOAD, trials=4)
        service.worker("worker", "--cluster", cluster.address)
        wait_until(lambda: service.events("worker", "worker started"))
        node = cluster.odd_node("server", "foreign")
        job.wait(timeout=60)
    assert (job.trials_done, job.target_key.split("/")[1]) == (4, "other-model")
    node.terminate()
    assert node.wait(10) == 0


@pytest.mark.large
def test_a_model_is_tuned_on_the_nodes(cluster):
    cluster.odd_node("node", "none")
    model = ms.load_onnx(proto := perceptron(), {"batch": 6})
    assert ms.tune_model(model, trials=4, cluster=cluster.address).latency
    assert len(events(cluster, "node", "measured")) == 4
    assert_agrees(proto, ms.compile_model(model, require_tuned=True))
