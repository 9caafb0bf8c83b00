import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

import metasched as ms
from metasched.database import schema
from metasched.record import Failure, FailureKind
from metasched.storage.open import open_database
from support.workloads import dense_relu

WORKLOAD = dense_relu()
TRACES = [ms.design_space(WORKLOAD, "cpu/x86-64-v3").sample(seed).trace for seed in range(3)]


def record(number, outcome):
    failed = isinstance(outcome, FailureKind)
    error = Failure(outcome, "a reason") if failed else None
    return ms.Record(TRACES[number], None if failed else outcome, error, "cpu/any/threads=1", "0")


def order(store):
    return [TRACES.index(each.trace) for each in store.ranked(WORKLOAD, "cpu/any/threads=1", 9)]


def test_records_come_back_whole_and_once(tmp_path):
    records = [record(0, 0.5), record(1, FailureKind.CRASH)]
    with open_database(tmp_path / "a b%.db", write=True) as store:
        for each in records * 2:
            store.add(each)
    with open_database(f"sqlite:///{tmp_path}/a b%.db", write=False) as store:
        assert store.records(WORKLOAD, "cpu/any/threads=1") == records
        assert store.workload(WORKLOAD.key[:6]).to_json() == WORKLOAD.to_json()
        assert [(row.trials, row.latency) for row in store.workloads()] == [(2, 0.5)]


def test_the_latest_round_decides_and_a_wrong_answer_disqualifies():
    with open_database(write=True) as store:
        store.add(record(0, 1.0))
        store.add(record(1, 2.0))
        assert order(store) == [0, 1]
        store.add_round([record(0, 4.0), record(1, 3.0)])
        assert order(store) == [1, 0]
        store.add(record(2, 0.5))
        assert order(store) == [2, 1, 0]
        store.add(record(2, FailureKind.WRONG))
        assert order(store) == [1, 0]


def test_trials_are_counted_and_the_first_is_found(any_database):
    trials = [record(1, FailureKind.CRASH), record(0, 0.5), record(2, 0.25)]
    with open_database(any_database, write=True) as store:
        store.add_round([record(0, 4.0)])
        for each in trials:
            store.add(each)
        for key, first, count in [("cpu/any/threads=1", trials[0], 3), ("cpu/other", None, 0)]:
            assert store.first_record(WORKLOAD, key) == first
            assert store.trial_count(WORKLOAD, key) == count


def test_the_migrations_make_the_schema(tmp_path):
    open_database(tmp_path / "new.db", write=True).close()
    engine = create_engine(f"sqlite:///{tmp_path}/new.db")
    with engine.connect() as connection:
        assert (
            compare_metadata(
                MigrationContext.configure(
                    connection, opts={"version_table": schema.VERSION_TABLE}
                ),
                schema.metadata,
            )
            == []
        )
    engine.dispose()


@pytest.mark.large
def test_processes_create_and_share_one_file():
    program = """if True:
        import sys, metasched as ms
        from metasched.storage.open import open_database
        trace = ms.Schedule(ms.Workload.from_op("relu")).trace
        with open_database(write=True) as store:
            for n in range(60):
                store.add(ms.Record(trace, 1 + n + int(sys.argv[1]) * 100, None, "key", "0"))
    """
    writers = [subprocess.Popen([sys.executable, "-c", program, str(n)]) for n in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    with open_database(write=False) as store:
        assert len(store.records(ms.Workload.from_op("relu"), "key")) == 240


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def newer(path):
    open_database(path, write=True).close()
    execute(path, f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'")


@pytest.mark.parametrize("write", [False, True])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("x"), "not a"),
        (lambda path: path.write_text("notes\n" * 999), "not a"),
        (lambda path: execute(path, "CREATE TABLE songs (title)"), "another program's"),
        (newer, "newer metasched"),
    ],
)
def test_a_foreign_or_newer_file_is_named_and_left_untouched(tmp_path, make, message, write):
    make(path := tmp_path / "file.db")
    before = path.read_bytes()
    with pytest.raises(ms.DatabaseError, match=message):
        open_database(path, write=write)
    assert path.read_bytes() == before


def test_reading_creates_nothing(tmp_path):
    with pytest.warns(ms.TuningWarning, match="there is no database"):
        assert not ms.compile(WORKLOAD, database=tmp_path / "absent.db").tuned
    assert list(tmp_path.iterdir()) == []


def test_an_unwritable_database_fails_if_named_and_warns_if_default(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(ms.DatabaseError, match="its folder does not exist"):
        ms.tune(WORKLOAD, trials=1, database=tmp_path / "file" / "a.db")
    monkeypatch.setenv("METASCHED_DB", str(tmp_path / "file" / "a.db"))
    with pytest.warns(ms.TuningWarning, match="records will be lost"):
        assert ms.tune(WORKLOAD, trials=1).kernel.tuned
