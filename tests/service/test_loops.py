"""No single error ends a loop that runs in the background."""

import asyncio
import itertools
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from metasched.server import own_worker
from metasched.server.reaping import reap_for_ever
from metasched.server.service import Service, Settings

from metasched.database.connect import connect_lasting
from metasched.database.queue.rows import Policy
from metasched.database.tokens import Tokens
from metasched.messages.jobs import Offer
from metasched.worker.attempt import Attempt
from metasched.worker.link import Link
from support.processes import wait_until
from support.service import KEY, WORKLOAD, ScriptedWorker, job_of, submit


def test_the_reaper_outlives_an_error_that_nobody_foresaw(tmp_path, caplog):
    calls = []

    def reap():
        calls.append(None)
        return [1 / 0] if len(calls) == 1 else []

    async def run(service):
        reaping = asyncio.create_task(reap_for_ever(service))
        await asyncio.to_thread(wait_until, lambda: len(calls) > 1, 5)
        reaping.cancel()

    with connect_lasting(tmp_path / "service.db") as store:
        service = Service(store, Settings(Policy(0.01, 5, 10), 1000, 1 << 20))
        service.leases.reap = reap
        asyncio.run(run(service))
    assert "ZeroDivisionError" in caplog.text


def test_the_built_in_worker_is_started_again_after_a_start_has_failed(
    tmp_path, monkeypatch, caplog
):
    python, started = tmp_path / "python", tmp_path / "started"
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(own_worker, "_RESTART_SECONDS", 0.05)
    with connect_lasting(tmp_path / "service.db") as store:
        worker = own_worker.OwnWorker("unused", Tokens(store))
        try:
            wait_until(lambda: "built-in worker failed" in caplog.messages, 5)
            python.write_text(f"#!/bin/sh\ntouch '{started}'\n")
            python.chmod(0o755)
            wait_until(started.exists, 5)
        finally:
            worker.stop()


@pytest.fixture
def claimed(serve, monkeypatch):
    """A service, and a worker's link to it with the lease of job 1."""
    service = serve("--lease-seconds=3")
    monkeypatch.setenv("METASCHED_TOKEN", service.token("worker"))
    submit(service.http("submit"))
    link, worker = Link(service.url, SimpleNamespace(is_asked=False)), ScriptedWorker(service)
    worker.secret = link.secret
    with closing(link.session):
        yield service, link, Offer.model_validate(worker.ask().json()).lease


def test_heartbeats_go_on_after_an_error_that_nobody_foresaw(claimed):
    service, link, lease = claimed
    attempt, http = Attempt(link, lease, None), service.http("submit")
    clock = itertools.chain([OSError()], itertools.repeat(7))
    attempt._started, attempt._working_clock = 0, Mock(side_effect=clock)
    with attempt._heartbeats():
        wait_until(lambda: job_of(http, 1)["seconds_used"] == 7, 10)


def test_a_job_for_hardware_that_has_left_is_handed_back(claimed):
    service, link, lease = claimed
    Attempt(link, lease, None).run({})
    job = job_of(service.http("submit"), 1)
    assert job["state"] == "queued" and job["reason"].endswith(f"no longer offers {KEY}")


@pytest.mark.large
def test_a_worker_outlives_a_fault_in_the_server_but_not_its_token(serve):
    service = serve()
    client = service.client("admin")
    first = client.submit(WORKLOAD, trials=5000)
    worker = service.worker()
    wait_until(lambda: first.refresh().trials_done)
    with closing(sqlite3.connect(service.database, isolation_level=None)) as database:
        # With a count that is no number, storing a record and ending the job both give 500.
        database.execute("UPDATE jobs SET trials_done = 'many'")
        wait_until(lambda: service.events("worker", "no job could be done") or worker.poll())
        database.execute("UPDATE jobs SET trials_done = 1, state = 'cancelled'")
        assert worker.poll() is None
        client.submit(WORKLOAD, trials=1).wait(timeout=60)
        database.execute("UPDATE tokens SET revoked_at = 1")
    assert worker.wait(30) == 1 and "revoked" in service.log("worker")


@pytest.mark.large
def test_a_worker_with_a_wrong_url_ends_at_once(serve):
    service = serve()
    service.url += "/elsewhere"
    assert service.worker().wait(60) == 1 and "404" in service.log("worker")
