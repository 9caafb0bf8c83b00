"""A job succeeds only if it has made a trial, and knows a schedule that works."""

import os
import signal
from contextlib import closing
from types import SimpleNamespace

import pytest

import metasched as ms
from metasched.worker import link
from support.service import WORKLOAD, ScriptedWorker, job_of, record_json, submit


def test_no_ending_makes_a_job_without_trials_succeed(serve, any_database):
    service = serve(database=any_database)
    http, worker = service.http("submit"), ScriptedWorker(service)

    def reason_after(budget, batch=None, **ending):
        submit(http, **budget)
        job = worker.claim()
        if batch:
            worker.send(job, "records", **batch).raise_for_status()
        ended = worker.send(job, "end", **ending).json()
        assert (ended["state"], ended["trials_done"]) == ("failed", 0)
        return ended["reason"]

    stored = {"outcome": "succeeded", "latency": 1e-5}
    assert "more seconds" in reason_after({"seconds": 1}, **stored)
    assert "not stored already" in reason_after({"seconds": 60}, **stored)
    assert "not stored already" in reason_after({"trials": 8}, outcome="succeeded")

    retimed = {"records": [record_json(0, 1e-5)], "round": True}
    assert "more seconds" in reason_after({"seconds": 1}, retimed, outcome="returned")
    assert "no node; no trial" in reason_after({"seconds": 1}, outcome="crashed", reason="no node")

    resent = {"records": [record_json(1, 1e-5)]}
    http.post(f"/v1/workloads/{WORKLOAD.key}/records", json=resent).raise_for_status()
    assert "not stored already" in reason_after({"trials": 8}, resent, outcome="succeeded")


def test_a_job_whose_trials_all_failed_needs_a_stored_schedule_to_succeed(serve):
    service = serve()
    http, worker = service.http("submit"), ScriptedWorker(service)
    crash = {"latency": None, "error": {"kind": "crash", "reason": "it fell"}}
    for seed, (stored, state) in enumerate([(None, "failed"), (1e-5, "succeeded")]):
        submit(http, trials=1)
        job = worker.claim()
        worker.send(job, "records", records=[record_json(seed, 1) | crash]).raise_for_status()
        assert worker.send(job, "end", outcome="succeeded", latency=stored).json()["state"] == state
    assert "before any trial succeeded" in job_of(http, 1)["reason"]


@pytest.mark.large
def test_what_a_real_worker_makes_of_stored_records(serve):
    service = serve()
    client, key = service.client(), ms.Target().key
    resumed = client.submit(WORKLOAD, seconds=1.001)
    job = (earlier := ScriptedWorker(service, key)).claim()
    earlier.send(job, "records", records=[record_json(0, 1e-5, key)]).raise_for_status()
    assert earlier.send(job, "end", outcome="returned").json()["state"] == "queued"
    service.worker()
    resumed.wait(timeout=60)
    assert (resumed.attempt, resumed.trials_done, resumed.latency) == (2, 1, 1e-5)

    with pytest.raises(ms.JobError, match=r"budget of 0\.001 s.*more seconds"):
        client.submit(WORKLOAD, seconds=0.001).wait(timeout=60)

    x = ms.placeholder((1,))
    tiny = ms.Workload([x], [ms.compute((1,), lambda i: x[i] + 1)])
    first = client.submit(tiny, trials=50).wait(timeout=60)
    assert 0 < first.trials_done < 50 and first.reason is None
    for budget in ({"trials": 50}, {"seconds": 60}):
        again = client.submit(tiny, **budget).wait(timeout=60)
        assert again.trials_done == 1 and again.latency and "timed the best again" in again.reason
    assert client.compile(tiny, require_tuned=True).tuned


def test_a_request_that_times_out_is_not_taken_from_the_budget(serve, monkeypatch):
    service = serve()
    monkeypatch.setenv("METASCHED_TOKEN", service.token("worker"))
    monkeypatch.setattr(link, "_TIMEOUT_SECONDS", 0.5)
    connection = link.Link(service.url, SimpleNamespace(is_asked=False))
    monkeypatch.setattr(link, "log", lambda *_, **__: os.kill(service.process.pid, signal.SIGCONT))
    os.kill(service.process.pid, signal.SIGSTOP)
    with closing(connection.session) as session:
        session.send("GET", "/v1/me")
    assert connection.waited_seconds >= 0.5
