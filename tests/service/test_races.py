"""Requests that overlap on Postgres. A locked table holds them back until all are under way."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.postgres import locked
from support.service import WORKLOAD, ScriptedWorker, job_of, record_json, submit


def overlapping(service, table, *requests, **lock):
    """The requests' results. They begin to wait in this order."""
    with (
        ThreadPoolExecutor(len(requests)) as pool,
        locked(service.database, table, **lock) as wait_for,
    ):
        futures = []
        for request in requests:
            futures.append(pool.submit(request))
            wait_for(len(futures))
    return [future.result() for future in futures]


@pytest.fixture
def service(serve, new_postgres):
    # With so long a lease, the reaper is never among those who wait.
    return serve("--max-queued=3", "--lease-seconds=600", database=new_postgres())


def test_a_resent_claim_gets_the_job_of_the_first(service):
    http, newcomer, known = service.http("submit"), ScriptedWorker(service), ScriptedWorker(service)
    assert known.claim() is None
    for id, worker in enumerate([newcomer, known], 1):
        while submit(http).is_success:
            pass
        jobs = overlapping(service, "workers", *[worker.claim] * 3)
        assert [(job["id"], job["attempt"]) for job in jobs] == [(id, 1)] * 3
    assert [job["id"] for job in http.get("/v1/jobs?state=running").json()["items"]] == [2, 1]


def test_a_farewell_hands_back_the_job_of_a_claim_that_is_under_way(service):
    http, worker = service.http("submit"), ScriptedWorker(service)
    assert worker.claim() is None
    submit(http)

    def leave():
        return worker.http.post("/v1/workers/leave", json={"worker": worker.secret})

    job, farewell = overlapping(service, "workloads", worker.claim, leave, mode="ACCESS EXCLUSIVE")
    assert (job["id"], farewell.status_code, job_of(http, 1)["state"]) == (1, 204, "queued")


def test_the_queues_last_place_goes_to_one_submission_however_often_it_is_sent(service):
    http = service.http("submit")
    assert submit(http).is_success and submit(http).is_success
    requests = [lambda key=key: submit(http, {"Idempotency-Key": key}) for key in "aabc"]
    replies = overlapping(service, "jobs", *requests)
    outcomes = [(reply.status_code, reply.json().get("id")) for reply in replies]
    assert outcomes == [(201, 3), (201, 3), (429, None), (429, None)]


@pytest.mark.large
def test_a_workers_other_requests_count_once_and_do_not_deadlock_with_its_claim(service):
    http, worker = service.http("submit"), ScriptedWorker(service)
    submit(http, trials=1)
    job, records = worker.claim(), [record_json(0, 1e-5)]

    def store():
        return worker.send(job, "records", records=records).json()["added"]

    def finish():
        return worker.send(job, "end", outcome="succeeded").status_code

    first, again, second = overlapping(service, "jobs", store, worker.claim, store)
    assert (first + second, again["id"], again["attempt"]) == (1, 1, 1)
    assert sorted(overlapping(service, "jobs", finish, finish)) == [200, 409]
    assert (job_of(http, 1)["state"], job_of(http, 1)["trials_done"]) == ("succeeded", 1)

    def share():
        batch = {"records": records, "round": True}
        return http.post(f"/v1/workloads/{WORKLOAD.key}/records", json=batch).json()["added"]

    assert sorted(overlapping(service, "rounds", share, share)) == [0, 1]
