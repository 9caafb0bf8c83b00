"""A database that is locked or busy gives a clear error in time, and only to those who wait."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from urllib.parse import quote

import psycopg
import pytest
from metasched.server.service import Service, Settings
from sqlalchemy import QueuePool, create_engine

import metasched as ms
from metasched.database.connect import connect_lasting
from metasched.database.connection import engines
from metasched.database.connection.location import Location
from metasched.database.connection.transactions import transaction
from metasched.database.queue.rows import Policy
from support.postgres import locked
from support.processes import wait_until
from support.service import KEY, WORKLOAD, ScriptedWorker, job_of, submit, trace_of

SETTINGS = Settings(Policy(20, 5, 10), 1000, 1 << 20)


def timeouts_of(store):
    names = ("lock_timeout", "idle_in_transaction_session_timeout")
    with store.transaction() as connection:
        return tuple(connection.exec_driver_sql(f"SHOW {name}").scalar() for name in names)


def assert_asks_to_retry(reply):
    assert (reply.status_code, reply.headers.get("Retry-After")) == (503, "1")


def test_a_pool_with_no_free_connection_gives_a_database_error():
    engine = create_engine(
        "sqlite://", poolclass=QueuePool, pool_size=1, max_overflow=0, pool_timeout=0.01
    )
    with (
        engine.connect(),
        pytest.raises(ms.DatabaseError, match="connections to it have been busy"),
        transaction(engine, Location(None), write=False),
    ):
        pass


def test_postgres_has_timeouts_and_a_server_waits_less(new_postgres):
    with connect_lasting(new_postgres()) as store:
        assert timeouts_of(store) == ("1min", "30s")
        Service(store, SETTINGS)
        with pytest.raises(ms.DatabaseError), store.transaction(write=True) as connection:
            connection.exec_driver_sql("SELECT 1 / 0")
        assert timeouts_of(store) == ("10s", "30s")


@pytest.mark.parametrize("where", ["url", "environment", "database"])
def test_the_users_own_timeout_and_other_options_are_kept(new_postgres, monkeypatch, where):
    url, chosen = new_postgres(), {"lock_timeout": "0", "work_mem": "7MB"}
    options = " ".join(f"-c{name}={value}" for name, value in chosen.items())
    if where == "url":
        url += f"?options={quote(options)}"
    elif where == "environment":
        monkeypatch.setenv("PGOPTIONS", options)
    else:
        with psycopg.connect(url) as owner:
            for name, value in chosen.items():
                owner.execute(f"ALTER DATABASE {owner.info.dbname} SET {name} = '{value}'")
    with connect_lasting(url) as store:
        Service(store, SETTINGS)
        assert timeouts_of(store) == ("0", "30s")
        with store.transaction() as connection:
            assert connection.exec_driver_sql("SHOW work_mem").scalar() == "7MB"


def test_only_idling_inside_a_write_is_cut_short(new_postgres, monkeypatch):
    with connect_lasting(url := new_postgres()) as store:
        store.add(ms.Record(trace_of(0), 1e-5, None, KEY, "0"))
    monkeypatch.setattr(engines, "BUSY_SECONDS", 0.1)
    monkeypatch.setattr(engines, "_IDLE_TRANSACTION_SECONDS", 0.3)
    with connect_lasting(url) as store:
        with store.transaction(write=True) as connection:
            connection.exec_driver_sql("SELECT pg_sleep(0.4)")
        with store.transaction() as reader:
            before = reader.exec_driver_sql("SELECT * FROM records").all()
            time.sleep(0.4)  # As when it replays the traces that it has read.
            assert reader.exec_driver_sql("SELECT * FROM records").all() == before

        with pytest.raises(ms.DatabaseError), store.transaction(write=True) as frozen:
            frozen.exec_driver_sql("DELETE FROM records")
            with locked(url, "records"):  # This waits for the frozen one to lose its lock.
                pass
        assert store.trial_count(WORKLOAD, KEY) == 1
        with locked(url, "records"), pytest.raises(ms.DatabaseError, match="locked for too long"):
            store.add(ms.Record(trace_of(1), 1e-5, None, KEY, "0"))


@pytest.mark.large
def test_a_locked_database_gives_503_before_a_worker_gives_up(serve, any_database):
    service = serve(database=any_database)
    http, worker = service.http("submit"), ScriptedWorker(service)
    submit(http)
    with ExitStack() as stack:
        if "://" in any_database:
            stack.enter_context(locked(any_database, "jobs"))
        else:
            stack.enter_context(closing(sqlite3.connect(any_database))).execute("BEGIN IMMEDIATE")
        worker.http.timeout = 30
        assert_asks_to_retry(worker.ask())
    assert worker.claim()["attempt"] == 1


@pytest.mark.large
def test_a_timeout_of_the_pool_gives_503_and_leases_still_lapse(serve, new_postgres):
    url = new_postgres()
    service = serve("--lease-seconds=1", database=f"{url}?options=-clock_timeout%3D0")
    http, worker = service.http("submit"), ScriptedWorker(service)
    submit(http)
    with ThreadPoolExecutor(16) as pool, locked(url, "tokens", "ACCESS EXCLUSIVE"):
        # One more than the pool has connections.
        replies = as_completed([pool.submit(http.get, "/v1/me") for _ in range(16)])
        assert_asks_to_retry(next(replies).result())
        wait_until(lambda: service.events("server", "reaping failed"))
    worker.claim()
    wait_until(lambda: job_of(http, 1)["state"] == "queued")
