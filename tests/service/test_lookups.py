"""A service answers from its table of leaders just what a ranking of the records gives."""

import asyncio
import random
import warnings
from contextlib import closing

import psycopg
import pytest

import metasched as ms
from metasched.database.connect import connect_lasting
from metasched.database.records.leaders import refresh_some
from metasched.database.records.lookups import LEADERS_OF_ONE, settled_best
from metasched.record import FailureKind
from metasched.remote.database import RemoteDatabase
from metasched.remote.session import Session
from metasched.storage.open import open_database
from support.models import perceptron
from support.records import KEY, doubling, execute, export, keep, load, record
from support.service import wait_until_fresh

KEYS = [KEY, KEY.replace("=2", "=8"), "cpu/other/threads=2"]


def random_events(rng, workload):
    def one(second, **shared):
        outcome = rng.choice([rng.uniform(1e-5, 2e-5)] * 6 + [FailureKind.CRASH])
        return record(rng.randrange(6), outcome, second, workload=workload, **shared)

    for second in rng.sample(range(1000), 6):
        shared = rng.choice([{}, {}, {"in_model": True}, {"dims": {"n": rng.choice([1, 9])}}])
        shared["key"] = rng.choice([KEY, *KEYS])
        yield (
            [one(second, **shared) for _ in "abc"] if rng.random() < 0.4 else one(second, **shared)
        )


@pytest.mark.large
def test_fresh_or_stale_it_agrees_with_the_database(serve, any_database, tmp_path):
    service, rng = serve(database=any_database), random.Random(0)
    workloads = [doubling(n) for n in range(100, 108)]
    remote = RemoteDatabase(Session(service.url, service.token("read")))

    def assert_agrees():
        with open_database(any_database, write=False) as direct:
            for in_model in (False, True):
                theirs, ours = (
                    [(sorted(keys), set(best), rest) for keys, best, rest in found]
                    for store in (direct, remote)
                    for found in [store.winners([*workloads, doubling()], KEY, in_model=in_model)]
                )
                assert [x[:2] for x in ours] == [x[:2] for x in theirs]
                assert [set(x[2]) for x in ours] == [set(x[2]) for x in theirs]
            assert remote.workloads() == direct.workloads()

    def store(database):
        keep(database, *(event for each in workloads for event in random_events(rng, each)))

    def import_some():
        store(other := str(tmp_path / "other.db"))
        load(any_database, export(other))

    def prune():
        assert service.http("admin").post("/v1/prune", json={"keep": 1}).json()["removed"]

    with remote:
        for change in (lambda: store(any_database), import_some, prune):
            change()
            assert_agrees()
            wait_until_fresh(service)
            assert_agrees()


def test_a_glance_gives_the_rows_that_a_transaction_gives(any_database):
    keep(any_database, record(0, 1e-5), record(1, 2e-5, key=KEYS[1], dims={"n": 3}))

    async def glanced(store):
        with closing(store.glances()) as glances:
            return [await glances.rows(LEADERS_OF_ONE, key=key) for key in (doubling().key, "'%s?")]

    with connect_lasting(any_database) as store:
        refresh_some(store, quiet_seconds=0)
        with store.transaction() as connection:
            rows = connection.execute(LEADERS_OF_ONE, {"key": doubling().key}).mappings().all()
        assert asyncio.run(glanced(store)) == [list(map(dict, rows)), []]
    assert settled_best(rows, KEY).latency == 1e-5


def test_a_leader_that_is_damaged_later_gives_way(serve):
    service = serve()
    keep(service.database, record(0, 1e-5), record(1, 2e-5))
    wait_until_fresh(service)
    execute(service.database, "UPDATE records SET trace = 'x' WHERE id = 1")
    assert service.http("read").get(f"/v1/workloads/{doubling().key}/best").json()["id"] == 2


@pytest.mark.parametrize("tuned", [1, 2])
def test_a_models_workloads_are_looked_up_in_one_request(serve, tuned):
    service, model = serve("--verbose"), ms.load_onnx(perceptron())
    keep(service.database, *(record(0, 1e-5, workload=x) for x in list(model.workloads)[:tuned]))
    with warnings.catch_warnings(action="error"):
        kernels = service.client("read").compile_model(model, KEY).kernels
    assert sum(each.tuned for each in kernels.values()) == tuned
    assert [each["route"] for each in service.events("server", "request")] == ["/v1/lookups"]


def test_a_connection_that_postgres_has_dropped_is_replaced(new_postgres):
    keep(url := new_postgres(), record(0, 1e-5))
    with open_database(url, write=False) as store, psycopg.connect(url) as other:
        other.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        other.execute("SELECT pg_sleep(0.2)")
        assert store.trial_count(doubling(), KEY) == 1


def test_workloads_are_found_by_any_name_and_by_whole_sizes(serve, any_database):
    client = serve(database=any_database).client()
    first, other = (ms.Workload.from_op("matmul", m=m, n=48, k=320) for m in (2400, 32000))
    for each in (first, other, ms.Workload(first.inputs, first.outputs, "Query projection")):
        client.submit(each)
    for text, found in [
        ("2400", [first]),
        ("m=32000", [other]),
        ("2400x320", [first]),
        ("MATMUL 2400×48", [first]),
        ("float32[2400, 320]", [first]),
        ("query PROJ", [first]),
        ("320", [other, first]),
        ("48x320", []),
        ("32000 query", []),
        (first.key[:9].upper(), [first]),
    ]:
        assert [each.key for each in client.workloads(text)] == [x.key for x in found], text
    assert next(client.workloads("2400")).other_names == ["Query projection"]
    assert [job.id for job in client.jobs(search="32000")] == [2]
    assert [job.name for job in client.jobs(search="2400")] == ["Query projection", "matmul"]
