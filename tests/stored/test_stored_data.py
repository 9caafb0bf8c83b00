"""What a release has written opens in every later one. The files here never change."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import metasched as ms
from metasched.runner.data import make_example, typical_dims
from metasched.storage.open import open_database
from support.checking import assert_right
from support.irregular import welford_variance
from support.service import Service
from support.workloads import dense_relu, dividing_softmax, ragged_rows

TARGET = ms.Target("cpu/x86-64-v3", threads=2)
CONVOLUTION = {"height": 9, "width": 9, "in_channels": 5, "out_channels": 40, "padding": 1}
PROGRAMS = {
    "78911b1dbc6cbb51": lambda: dense_relu(48, 80, 64),
    "8c0b24da8a01180c": ragged_rows,
    "5172dfbba1bad550": lambda: welford_variance()[0],
    "0d9af02fa3d5998d": lambda: dividing_softmax(64, 100),
    "3d195e410362c604": lambda: ms.Workload.from_op("conv2d", **CONVOLUTION, bias=True),
    "26841539ab948647": lambda: ms.Workload.from_op("argmax", rows=1, cols=100003),
}


@pytest.mark.parametrize("key", PROGRAMS)
@pytest.mark.parametrize("dump", sorted(Path(__file__).parent.glob("*.sql")), ids=lambda p: p.stem)
def test_the_same_program_finds_its_records_and_they_replay(tmp_path, dump, key):
    with closing(sqlite3.connect(path := tmp_path / "old.db")) as connection:
        connection.executescript(dump.read_text())
    workload = PROGRAMS[key]()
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
    with closing(sqlite3.connect(path := tmp_path / "old.db")) as connection:
        connection.executescript(Path(__file__).with_name("database_0002.sql").read_text())
    with Service(path, tmp_path) as service:
        jobs = [(job.state, job.trials_done) for job in service.start().client().jobs()]
        tokens = service.http("admin").get("/v1/tokens").json()["items"]
    assert sorted(jobs) == [("cancelled", 0), ("queued", 0), ("succeeded", 2)]
    assert "worker" in {token["role"] for token in tokens}
