"""Winners from elsewhere are timed again by a worker, and all of them on request."""

import time
from dataclasses import replace

import pytest

import metasched as ms
from metasched.messages.additions import WORKER_VERSION
from metasched.record import ALONE
from metasched.storage.open import open_database
from support.processes import wait_until
from support.records import doubling, execute, keep, record
from support.service import (
    KEY,
    WORKLOAD,
    ScriptedWorker,
    metasched,
    record_json,
    submit,
    wait_until_fresh,
)

HERE = ms.Target().key


def best_of(service, workload=WORKLOAD):
    return service.http("read").get(f"/v1/workloads/{workload.key}/best").json()


def claimed(worker):
    jobs = []
    wait_until(lambda: jobs.append(worker.claim()) or jobs[-1])
    return jobs[-1]


@pytest.mark.large
def test_a_new_best_from_elsewhere_is_checked_once(serve, any_database):
    service = serve("--lease-seconds=2", database=any_database)
    client, worker = service.client(), ScriptedWorker(service, version=WORKER_VERSION)
    keep(any_database, record(0, 2e-5, workload=WORKLOAD))
    wait_until_fresh(service)
    assert not best_of(service)["confirmed"]
    others = (
        ScriptedWorker(service),
        ScriptedWorker(service, "cpu/a/threads=2", version=WORKER_VERSION),
    )
    check = claimed(worker)
    assert (check["kind"], [each.claim() for each in others]) == ("check", [None, None])
    worker.send(check, "records", records=[record_json(0, 3e-5)], round=True).raise_for_status()
    assert worker.send(check, "end", outcome="succeeded").json()["state"] == "succeeded"
    assert best_of(service)["confirmed"] and next(client.workloads()).targets[0].confirmed
    assert ([*client.jobs()], len([*client.jobs(kind="check")])) == ([], 1)

    keep(any_database, record(1, 9e-5, workload=WORKLOAD))
    wait_until_fresh(service)
    time.sleep(0.5)
    assert worker.claim() is None

    keep(any_database, record(2, 1e-6, 10**9, workload=WORKLOAD))
    worker.send(claimed(worker), "end", outcome="failed", reason="no data").raise_for_status()
    keep(any_database, record(3, 8e-5, workload=WORKLOAD))
    wait_until_fresh(service)
    time.sleep(0.5)
    assert worker.claim() is None and not next(client.workloads()).targets[0].confirmed


def test_a_winner_inside_a_model_is_checked_too(serve):
    service = serve("--lease-seconds=2")
    http, worker = service.http("submit"), ScriptedWorker(service, version=WORKER_VERSION)
    submit(http)
    worker.send(job := worker.claim(), "records", records=[record_json(0, 1e-4)])
    worker.send(job, "end", outcome="succeeded").raise_for_status()
    round = {"records": [record_json(1, 1e-7) | {"in_model": True}], "round": True}
    http.post(f"/v1/workloads/{WORKLOAD.key}/records", json=round).raise_for_status()
    assert claimed(worker)["kind"] == "check"


def test_a_damaged_target_key_does_not_stay_stale(serve):
    service = serve()
    keep(service.database, record(0, 2e-5, workload=WORKLOAD))
    columns = "leaders (workload_id, target_key, is_stale, changed_at)"
    execute(service.database, f"INSERT INTO {columns} VALUES (1, CAST(x'63ff' AS TEXT), 1, 0)")
    wait_until_fresh(service)
    assert best_of(service)["latency"] == 2e-5


def test_many_checks_keep_no_job_waiting(serve):
    service = serve("--lease-seconds=2")
    keep(service.database, *(record(0, 1e-5, workload=doubling(n)) for n in range(1, 9)))
    wait_until_fresh(service)
    kinds = [claimed(ScriptedWorker(service, version=WORKER_VERSION))["kind"]]
    submit(service.http("submit"))
    kinds += [ScriptedWorker(service, version=WORKER_VERSION).claim()["kind"] for _ in "ab"]
    assert kinds == ["check", "search", "check"]


@pytest.mark.large
def test_one_command_has_the_workers_time_all_winners_again(serve):
    service = serve("--lease-seconds=2")
    worker = ScriptedWorker(service, version=WORKER_VERSION)
    submit(service.http("submit"))
    worker.send(job := worker.claim(), "records", records=[record_json(0, 1e-5)])
    worker.send(job, "end", outcome="succeeded").raise_for_status()
    wait_until_fresh(service)
    assert worker.claim() is None
    words, token = ["db", "retime", "--database", service.url], service.token("admin")
    assert "0 winners" in metasched(*words, "--target=CUDA", token=token)
    assert "1 winner " in metasched(*words, token=token)
    assert (claimed(worker)["kind"], best_of(service)["target_key"]) == ("check", KEY)


@pytest.mark.large
def test_a_real_worker_overrules_a_false_record(serve):
    service, plain = serve("--lease-seconds=4"), ms.Schedule(WORKLOAD).trace
    keep(service.database, ms.Record(plain, 1e-9, None, HERE, "0"))
    service.worker()
    wait_until(lambda: [*service.client().jobs("succeeded", kind="check")], 120)
    (check,) = service.client().jobs(kind="check")
    assert "stored as 0.001 us, lost to one" in check.reason
    assert best_of(service)["confirmed"] and best_of(service)["latency"] == check.latency > 1e-7
    assert service.client().compile(WORKLOAD).schedule.trace != plain


@pytest.mark.large
def test_the_command_times_a_files_winners_here_at_each_size(tmp_path):
    path = tmp_path / "records.db"
    assert "no database" in metasched("db", "retime", "--database", path, token="", status=1)
    small = record(1, 1e-9, key=HERE, dims={"n": 16})
    keep(path, record(0, 0.5, key=HERE), small, record(0, 1, key="cpu/other/threads=1"))
    *lines, total = metasched("db", "retime", "--database", path, token="").splitlines()
    assert "n = 4096: 500 ms -> " in lines[0] and "n = 16: 0.001 us -> " in lines[1]
    assert total == f"timed 1 workload again on {HERE}"
    with open_database(path, write=False) as store:
        (winners,) = store.winners([doubling()], HERE, in_model=False)
    assert winners.best[0].latency < 0.1 and winners.elsewhere[0].latency > 1e-8


@pytest.mark.large
def test_the_command_times_a_workload_that_was_only_timed_inside_a_model(tmp_path):
    path = tmp_path / "records.db"
    with open_database(path, write=True) as store:
        store.add_round([replace(record(0, 0.5, key=HERE), in_model=True)])
    assert "500 ms -> " in metasched("db", "retime", "--database", path, token="")
    with open_database(path, write=False) as store:
        assert store.ranked(doubling(), HERE, 1, ALONE)[0].latency < 0.1
