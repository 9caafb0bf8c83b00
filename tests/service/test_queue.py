"""The queue's rules, with scripted workers."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import metasched as ms
from metasched.messages.additions import WORKER_VERSION
from support.processes import wait_until
from support.records import doubling
from support.service import KEY, WORKLOAD, ScriptedWorker, job_of, record_json, submit


def test_priority_then_age_decide_among_the_jobs_that_suit_a_worker(serve, any_database):
    service = serve(database=any_database)
    http = service.http("submit")
    wanted = [("cpu", 0), ("CUDA", 9), (KEY, 5), ("cpu/other/threads=2", 9), ("cpu/x86-64-v3", 0)]
    replies = [submit(http, target=target, priority=priority) for target, priority in wanted]
    assert {(r.status_code, r.json()["workload_key"]) for r in replies} == {(201, WORKLOAD.key)}
    claims = [ScriptedWorker(service).claim() for _ in range(4)]
    assert [job and job["id"] for job in claims] == [3, 1, 5, None]
    assert job_of(http, 2)["reason"] == f"no live worker offers the target cuda, only {KEY}"
    assert ScriptedWorker(service, KEY, "cuda/sm_90").claim()["target_key"] == "cuda/sm_90"

    first = http.get("/v1/jobs?limit=3").json()
    rest = http.get(f"/v1/jobs?limit=3&cursor={first['next']}").json()
    assert ([job["id"] for job in first["items"] + rest["items"]], rest["next"]) == (
        [5, 4, 3, 2, 1],
        None,
    )
    assert [job["id"] for job in http.get("/v1/jobs?state=queued").json()["items"]] == [4]


def test_an_older_worker_is_given_only_what_it_can_read(serve, any_database):
    service = serve(database=any_database)
    client = service.client()
    newer = client.submit(ms.Workload.from_op("conv2d", winograd=True), priority=1)
    plain = client.submit(ms.Workload(WORKLOAD.inputs, WORKLOAD.outputs, '"winograd":true'))
    older = [ScriptedWorker(service, version="0.1.0").claim() for _ in range(2)]
    assert [job and job["id"] for job in older] == [plain.id, None]
    assert "too old to read its workload" in client.job(newer.id).reason
    assert ScriptedWorker(service, version=WORKER_VERSION).claim()["id"] == newer.id


def test_a_workers_version_is_short_enough_for_every_server():
    assert len(WORKER_VERSION) <= 100


@pytest.mark.large
def test_two_servers_give_each_job_once_and_honour_one_idempotency_key(serve, any_database):
    services = [serve(database=any_database) for _ in range(2)]
    services[1]._tokens = services[0]._tokens
    clients = [each.http("submit") for each in services] * 4
    with ThreadPoolExecutor(8) as pool:
        same = list(pool.map(lambda http: submit(http, {"Idempotency-Key": "a"}), clients))
        assert len({(reply.status_code, reply.json()["id"]) for reply in same}) == 1
        ids = [same[0].json()["id"], *(submit(clients[0]).json()["id"] for _ in range(5))]
        workers = [ScriptedWorker(each) for each in services * 4]
        claims = list(pool.map(ScriptedWorker.claim, workers))
    assert sorted(job["id"] for job in claims if job) == ids
    other = submit(clients[0], {"Idempotency-Key": "a"}, trials=3)
    assert other.status_code == 422 and "another request" in other.json()["detail"]
    assert submit(services[0].http("admin"), {"Idempotency-Key": "a"}).json()["id"] not in ids


def test_only_the_holder_writes_and_a_resent_batch_counts_once(serve, any_database):
    service = serve(database=any_database)
    http, holder, other = service.http("submit"), ScriptedWorker(service), ScriptedWorker(service)
    submit(http, trials=3)
    job, records = holder.claim(), [record_json(0, 2e-5), record_json(1, 1e-5)]
    assert holder.claim()["attempt"] == job["attempt"]
    assert other.send(job, "records", records=records).status_code == 409
    assert [holder.send(job, "records", records=records).json()["added"] for _ in "ab"] == [2, 0]
    for refused in (
        [record_json(2, 1e-5, "cpu/other/threads=1")],
        [record_json(n, 1) for n in (2, 3)],
    ):
        assert holder.send(job, "records", records=refused).status_code == 422
    assert (job_of(http, 1)["trials_done"], job_of(http, 1)["latency"]) == (2, 1e-5)
    best = http.get(f"/v1/workloads/{WORKLOAD.key}/best?target=cpu").json()
    assert (best["latency"], best["sender"], best["job_id"]) == (1e-5, "worker #2 on scripted", 1)

    assert holder.send(job, "end", outcome="returned").json()["state"] == "queued"
    again = holder.claim()
    assert holder.send(job, "heartbeat").status_code == 409
    assert holder.send(again, "heartbeat").status_code == 204
    assert http.post("/v1/jobs/1/cancel").json()["state"] == "cancelled"
    assert holder.send(again, "records", records=[record_json(2, 1e-6)]).status_code == 409
    assert len(http.get(f"/v1/workloads/{WORKLOAD.key}/records").json()["items"]) == 2


@pytest.mark.large
def test_a_silent_workers_job_goes_on_with_the_rest_but_not_for_ever(serve, any_database):
    service = serve("--lease-seconds=1", "--max-attempts=2", database=any_database)
    http, first, second = service.http("submit"), ScriptedWorker(service), ScriptedWorker(service)
    submit(http, trials=9)
    job = first.claim()
    first.send(job, "records", records=[record_json(0, 1e-5)])
    wait_until(lambda: job_of(http, 1)["state"] == "queued")
    again = second.claim()
    assert (again["attempt"], again["trials_done"], again["seconds_used"]) == (2, 1, 1)
    assert first.send(job, "end", outcome="succeeded").status_code == 409
    wait_until(lambda: job_of(http, 1)["state"] == "failed")
    assert (
        job_of(http, 1)["reason"]
        == "2 attempts were lost; in the last, worker scripted went silent"
    )
    assert http.post("/v1/jobs/1/cancel").status_code == 409


def test_a_jobs_latency_is_that_at_the_typical_dims(serve):
    service, workload = serve(), doubling()
    http, worker = service.http("submit"), ScriptedWorker(service)
    http.post("/v1/jobs", json={"workload": json.loads(workload.to_json())}).raise_for_status()
    typical, small = (record_json(n, t, workload=workload) for n, t in enumerate((1e-4, 1e-7)))
    worker.send(worker.claim(), "records", records=[typical, small | {"dims": [1]}])
    assert (job_of(http, 1)["trials_done"], job_of(http, 1)["latency"]) == (2, 1e-4)
    assert http.get("/v1/jobs/1/improvements").json() == [{"trial": 1, "latency": 1e-4}]


@pytest.mark.large
def test_the_servers_absence_costs_no_lease(serve):
    service = serve("--lease-seconds=4")
    submit(service.http("submit"))
    job = (worker := ScriptedWorker(service)).claim()
    service.kill()
    time.sleep(4)
    service.start().http(None).get("/healthz").raise_for_status()
    time.sleep(0.6)
    assert worker.send(job, "heartbeat").status_code == 204


def test_events_follow_a_job_to_its_end(serve):
    service = serve()
    http, worker = service.http("submit"), ScriptedWorker(service)
    submit(http)
    steps = iter(
        [
            worker.claim,
            lambda: worker.send(job, "records", records=[record_json(0, 1e-5)]),
            lambda: worker.send(job, "end", outcome="failed", reason="no luck"),
        ]
    )
    seen = []
    with http.stream("GET", "/v1/jobs/1/events") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        for line in filter(lambda line: line.startswith("data:"), stream.iter_lines()):
            job = json.loads(line.removeprefix("data:"))
            seen.append((job["state"], job["trials_done"]))
            next(steps, lambda: None)()
    assert seen == [("queued", 0), ("running", 0), ("running", 1), ("failed", 1)]
    assert job["reason"] == "no luck"
