"""What a release has written opens in every later one. The files here never change."""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import metasched as ms
from metasched.database.schema import REVISIONS
from metasched.messages.additions import WORKER_VERSION
from metasched.record import ALONE, IN_MODEL, Conditions
from metasched.runner.data import make_example
from metasched.storage.open import open_database
from metasched.workload import typical_dims
from support.checking import assert_right
from support.irregular import welford_variance
from support.processes import run_unprivileged
from support.records import doubling, export, load
from support.service import SMALL, WORKLOAD, ScriptedWorker, Service
from support.workloads import dense_relu, dividing_softmax, ragged_rows

HERE = Path(__file__).parent
TARGET = ms.Target("cpu/x86-64-v3", threads=2)
OLD_EXPORT = (HERE / "export_0002.jsonl").read_text()
CONVOLUTION = {"height": 9, "width": 9, "in_channels": 5, "out_channels": 40, "padding": 1}
PROGRAMS = {
    "78911b1dbc6cbb51": lambda: dense_relu(48, 80, 64),
    "8c0b24da8a01180c": ragged_rows,
    "5172dfbba1bad550": lambda: welford_variance()[0],
    "0d9af02fa3d5998d": lambda: dividing_softmax(64, 100),
    "3d195e410362c604": lambda: ms.Workload.from_op("conv2d", **CONVOLUTION, bias=True),
    "26841539ab948647": lambda: ms.Workload.from_op("argmax", rows=1, cols=100003),
}


def restored(revision, folder):
    with closing(sqlite3.connect(path := Path(folder, f"{revision}.db"))) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.executescript((HERE / f"database_{revision}.sql").read_text())
    return str(path)


@pytest.mark.large
@pytest.mark.parametrize("key", PROGRAMS)
@pytest.mark.parametrize("revision", REVISIONS)
def test_the_same_program_finds_its_records_and_they_replay(tmp_path, revision, key):
    path, workload = restored(revision, tmp_path), PROGRAMS[key]()
    with open_database(path, write=False) as store:
        assert store.workload(key).key == workload.key
        records = store.records(workload, TARGET.key)
    assert len(records) == 2
    arrays = make_example(workload, None, typical_dims(workload), 0).inputs
    for record in records:
        assert_right(record.trace.replay(), *arrays)
    assert ms.compile(workload, TARGET, database=path).tuned


def test_a_services_jobs_and_tokens_open(tmp_path):
    """The timings of its matmul are made up."""
    with Service(restored("0002", tmp_path), tmp_path) as service:
        jobs = [(job.state, job.trials_done) for job in service.start().client().jobs()]
        tokens = service.http("admin").get("/v1/tokens").json()["items"]
    assert sorted(jobs) == [("cancelled", 0), ("queued", 0), ("succeeded", 2)]
    assert "worker" in {token["role"] for token in tokens}


def test_an_old_database_is_read_where_it_cannot_be_upgraded():
    program = """
        workload = ms.Workload.from_op("matmul", m=24, n=48, k=32)
        give_up_privileges()
        print(ms.compile(workload, "cpu/x86-64-v3/threads=2").tuned)
        print("".join(administered(None).export()), end="")
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(restored("0002", folder))
        path.chmod(0o444)
        path.parent.chmod(0o555)
        assert run_unprivileged(program, path) == f"True\n{OLD_EXPORT}"


@pytest.mark.filterwarnings("ignore:there was no database")
def test_an_old_export_is_written_alike_and_adds_nothing_twice(tmp_path, any_database):
    old = restored("0002", tmp_path)
    assert export(old) == OLD_EXPORT
    assert load(old, OLD_EXPORT) == 0
    assert [load(any_database, OLD_EXPORT) for _ in "ab"] == [22, 0]
    assert export(old) == export(any_database) == OLD_EXPORT


def test_an_old_workers_records_are_taken_as_measured_alone(tmp_path):
    """A worker sends what an export's line holds, but for the fields that place it."""
    *_, line, _ = map(json.loads, OLD_EXPORT.splitlines())
    sent = {x: y for x, y in line.items() if x not in ("type", "workload_key", "round", "sender")}
    with Service(tmp_path / "service.db", tmp_path) as service:
        service.start().http("submit").post("/v1/jobs", json={"workload": SMALL, "trials": 1})
        worker = ScriptedWorker(service)
        worker.send(worker.claim(), "records", records=[sent]).raise_for_status()
        best = service.http("read").get(f"/v1/workloads/{WORKLOAD.key}/best").json()
    assert sent.items() <= best.items()
    assert (best["dims"], best["in_model"]) == (None, False)


@pytest.mark.filterwarnings("ignore:there was no database")
def test_how_records_were_measured_is_kept_by_a_database_and_its_export(tmp_path, any_database):
    """The timings inside a model are made up."""
    path = restored("0003", tmp_path)
    assert [load(any_database, export(path)), load(path, export(any_database))] == [31, 0]
    for location in (path, any_database):
        with open_database(location, write=False) as store:
            for workload, conditions, microseconds in [
                (doubling(), ALONE, 4.04),
                (doubling(), Conditions(dims=(16,)), 0.60),
                (WORKLOAD, ALONE, 2),
                (WORKLOAD, IN_MODEL, 4),
            ]:
                (best,) = store.ranked(workload, TARGET.key, 1, conditions)
                assert (best.conditions, round(best.latency * 1e6, 2)) == (conditions, microseconds)


def test_a_model_job_that_is_under_way_goes_on(tmp_path):
    """Its one timing is made up."""
    with Service(restored("0005", tmp_path), tmp_path) as service:
        (job,) = service.start().client().jobs(kind="model")
        (untuned,) = [each.workload_key for each in job.layers() if not each.latency]
        held = ScriptedWorker(service, version=WORKER_VERSION).claim()
    assert (job.trials_done, held["kind"], held["workload_key"]) == (1, "slice", untuned)
