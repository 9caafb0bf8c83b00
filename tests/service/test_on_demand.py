"""A compile that finds nothing has it tuned, and never depends on the service."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import metasched as ms
from metasched.remote import on_demand
from support.models import perceptron
from support.processes import wait_until
from support.records import doubling, execute, keep, record
from support.service import KEY, SMALL, WORKLOAD, ScriptedWorker, submit

TARGET = ms.Target(KEY)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """The other tests keep the machine busy. A later server may also get an earlier one's port."""
    monkeypatch.setattr(on_demand, "_WAIT_SECONDS", 30)
    monkeypatch.setattr(on_demand, "_contacts", {})
    on_demand._held.clear()


def demand(http, size=24, target_key=KEY):
    workload = SMALL | {"params": SMALL["params"] | {"m": size}}
    body = {"workload": workload, "target_key": target_key}
    return http.post("/v1/demands", json=body).raise_for_status().json()["job"]


def test_a_miss_is_queued_once_and_sooner_the_more_ask(serve, any_database):
    service = serve(database=any_database)
    http = service.http("submit")
    rare, urgent = demand(http, 1), submit(http, priority=1).json()
    with ThreadPoolExecutor(6) as pool:
        keys = [KEY, KEY.replace("=2", "=16")] * 3
        (often,) = {job["id"] for job in pool.map(lambda key: demand(http, 2, key), keys)}
    sometimes = [demand(http, 3) for _ in "ab"][-1]
    order = [ScriptedWorker(service).claim()["id"] for _ in range(4)]
    assert order == [urgent["id"], often, sometimes["id"], rare["id"]]
    assert [job.asks for job in service.client().jobs()] == [2, 6, 1, 1]
    assert demand(http, 24)["id"] == urgent["id"]


def test_what_cannot_be_tuned_is_tried_again_only_after_a_day(serve):
    service = serve()
    http, worker = service.http("submit"), ScriptedWorker(service)
    demand(http)
    worker.send(worker.claim(), "end", outcome="failed", reason="no luck").raise_for_status()
    assert (demand(http)["id"], worker.claim()) == (1, None)
    execute(service.database, "UPDATE jobs SET finished_at = finished_at - 86401")
    assert demand(http)["id"] == 2


def test_demands_leave_room_for_submissions_and_expire_when_their_own_is_full(serve):
    service = serve("--max-queued=2")
    http = service.http("submit")
    waiting = [demand(http, size)["id"] for size in (1, 2)]
    assert http.post("/v1/demands", json={"workload": SMALL, "target_key": KEY}).status_code == 429
    submitted = submit(http, target="cuda").raise_for_status().json()["id"]
    execute(service.database, "UPDATE jobs SET created_at = created_at - 86401")
    latest = demand(http, 3)["id"]
    states = {job.id: job.state for job in service.client().jobs()}
    assert states == dict.fromkeys(waiting, "cancelled") | {submitted: "queued", latest: "queued"}
    assert demand(http, 1)["id"] > latest


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_does_not_inherit_an_outage():
    on_demand._contacts["http://127.0.0.1"] = on_demand._Contact(is_silent=True)
    with on_demand._held_lock:
        if (child := os.fork()) == 0:
            os._exit(len(on_demand._contacts) + on_demand._held_lock.locked())
    assert os.waitpid(child, 0)[1] == 0


def test_the_next_compile_is_tuned_and_stays_so_while_the_service_is_away(serve, caplog):
    service = serve()
    with ms.Client(service.url, service.token("submit"), on_demand=True) as client:
        assert not client.compile(doubling(), TARGET).tuned
        with pytest.raises(ms.TuningError, match="no tuned schedule"):
            client.compile(doubling(), TARGET, require_tuned=True)
        (job,) = client.jobs()
        assert (job.asks, job.trials, job.target) == (2, 64, "cpu/x86-64-v3")
        keep(service.database, best := record(3, 1e-5))
        assert client.compile(doubling(), TARGET).schedule.trace == best.trace
        assert job.refresh().asks == 2
        service.kill()
        assert client.compile(doubling(), TARGET, require_tuned=True).schedule.trace == best.trace
        assert not client.compile(WORKLOAD, TARGET).tuned
    assert caplog.text.count("going on without the tuning service: cannot reach") == 1


@pytest.mark.large
def test_a_later_process_runs_on_what_an_earlier_one_fetched(serve, monkeypatch):
    service = serve()
    keep(service.database, record(3, 1e-5))
    monkeypatch.setenv("METASCHED_TOKEN", service.token("read"))
    monkeypatch.setenv("METASCHED_URL", service.url)
    monkeypatch.setenv("METASCHED_ON_DEMAND", " True\r\n")
    assert ms.compile(doubling(), TARGET).tuned
    service.kill()
    program = "import sys, metasched as ms; w = ms.Workload.from_json(sys.argv[1]); "
    program += f"ms.compile(w, {KEY!r}, require_tuned=True)"
    subprocess.run([sys.executable, "-c", program, doubling().to_json()], check=True)


def test_a_frozen_service_is_waited_for_only_once(serve, monkeypatch):
    service, waits = serve(), []
    result = on_demand.Future.result
    monkeypatch.setattr(on_demand, "_WAIT_SECONDS", 0.2)
    monkeypatch.setattr(on_demand.Future, "result", lambda x, s: waits.append(s) or result(x, s))
    with ms.Client(service.url, service.token("submit"), on_demand=True) as client:
        os.kill(service.process.pid, signal.SIGSTOP)
        assert not any(client.compile(WORKLOAD, TARGET).tuned for _ in range(5))
        assert sum(waits) == 0.2
        os.kill(service.process.pid, signal.SIGCONT)
        wait_until(lambda: list(client.jobs()))


def test_a_token_that_cannot_submit_still_compiles(serve, caplog):
    service = serve()
    with ms.Client(service.url, service.token("read"), on_demand=True) as client:
        assert not client.compile(WORKLOAD, TARGET).tuned and not list(client.jobs())
    assert "takes the role submit" in caplog.text


@pytest.mark.large
def test_the_variable_demands_a_model_as_one_job(serve, monkeypatch, tmp_path):
    service, model = serve("--demand-trials=5"), ms.load_onnx(perceptron(), {"batch": 4})
    monkeypatch.setenv("METASCHED_TOKEN", service.token("submit"))
    monkeypatch.setenv("METASCHED_ON_DEMAND", service.url)
    for database in (None, service.url, ":memory:"):
        assert not ms.compile_model(model, database=database).tuned
    (job,) = service.client().jobs()
    assert (job.kind, job.asks, job.trials) == ("model", 2, 10)


@pytest.mark.parametrize(("setting", "cause"), [("1", "needs a service"), ("often", "must be 1")])
def test_a_variable_that_cannot_work_says_why(monkeypatch, setting, cause):
    monkeypatch.delenv("METASCHED_URL", raising=False)
    monkeypatch.setenv("METASCHED_ON_DEMAND", setting)
    with pytest.raises(ms.ArgumentError, match=cause):
        ms.compile(WORKLOAD)


@pytest.mark.large
def test_a_real_worker_answers_a_demand(serve):
    service = serve("--demand-trials=3")
    service.worker()
    with ms.Client(service.url, service.token("submit"), on_demand=True) as client:
        assert not client.compile(WORKLOAD).tuned
        next(client.jobs()).wait(timeout=120)
        assert client.compile(WORKLOAD).tuned
