"""Bad records are refused, and one that is stored already never blocks the good ones."""

import json
import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

import metasched as ms
from metasched.cli import stored, taking
from metasched.report.page import report_page
from metasched.storage.administration import administered
from metasched.storage.open import open_database
from support.processes import run_unprivileged
from support.records import KEY, doubling, execute, export, keep, load, order, record
from support.service import Service

pytestmark = [
    pytest.mark.filterwarnings("ignore:there was no database"),
    pytest.mark.filterwarnings("ignore:skipping"),
    pytest.mark.filterwarnings("ignore:the export leaves out"),
]

ANYWHERE = [
    "trace = 'garbage'",
    "trace = '[]'",
    "trace = '" + "[" * 5000 + "'",
    "target_key = 'cpu/x86-64-v3/threads=0'",
    "target_key = 'cpu/x86-64-v3/threads=two'",
    "target_key = ''",
    "latency = 5e-324",
    "latency = -1",
    "latency = NULL, error_kind = 'odd'",
    "spread = -1",
    "dims = 'garbage'",
]
ON_SQLITE = [
    *(f"{name} = 'garbage'" for name in ("latency", "spread", "taken_at")),
    *(f"{name} = X'ff00'" for name in ("trace", "target_key", "taken_at", "compiler", "dims")),
    *(f"{name} = CAST(X'ff' AS TEXT)" for name in ("trace", "target_key")),
    "taken_at = '2020-13-45 00:00:00'",
    "taken_at = 7",
    "latency = 9e999",
    "workload_id = 99",
]
ON_POSTGRES = ["latency = 'NaN'", "spread = 'NaN'", "taken_at = 'infinity'"]


@pytest.fixture
def served(any_database, tmp_path, monkeypatch):
    with Service(any_database, tmp_path) as service:
        monkeypatch.setenv("METASCHED_TOKEN", service.start().token("admin"))
        yield service


def assert_the_good_record_serves(database, capsys):
    workload, good = doubling(), record(1, 1e-3)
    assert ms.compile(workload, KEY, database=database).schedule.trace == good.trace
    stored.best(target=KEY, database=database, as_json=True)
    rows = json.loads(capsys.readouterr().out)
    assert [row["latency"] for row in rows if row["target"] == KEY] == [1e-3]
    with open_database(database, write=False) as store:
        assert store.records(workload, KEY) == [good]
        assert store.tried([record(2, 1).trace, good.trace], KEY) == {good.trace}
    with tempfile.TemporaryDirectory() as folder:
        load(f"{folder}/copy.db", export(database))
        assert order(f"{folder}/copy.db") == [1]


@pytest.mark.large
def test_damaged_cells_block_nothing(served, capsys):
    """Each kind of damage hits a winner and a later trial, both faster than the good record."""
    database = served.database
    keep(database, record(1, 1e-3))
    for number, damage in enumerate(
        ANYWHERE + (ON_POSTGRES if "://" in database else ON_SQLITE), 2
    ):
        keep(database, [record(number, 1e-4, 1)], record(number, 1e-4, 2))
        execute(database, f"UPDATE records SET {damage} WHERE id >= {2 * number - 2}")
    for location in (database, served.url):
        assert_the_good_record_serves(location, capsys)
    assert served.client("read").compile(doubling(), KEY).schedule.trace == record(1, 1).trace
    path = f"/v1/workloads/{doubling().key}/best/text?target={KEY}"
    assert served.http("read").get(path).json()["latency"] == 1e-3
    administered(served.url).prune(1)
    assert order(database) == [1]


def test_a_target_key_with_no_threads_is_passed_over(capsys, tmp_path):
    keep(None, record(0, 1e-4, key="cpu/x86-64-v3/threads=0"), record(1, 1e-3))
    assert_the_good_record_serves(None, capsys)
    stored.show(doubling().key, target=KEY)
    assert "1 ms on cpu/x86-64-v3/threads=2 at n = 4096" in capsys.readouterr().out
    taking.export(doubling().key, output=tmp_path / "kernel.o", target=KEY, require_tuned=True)
    with open_database(write=False) as store:
        assert "1 ms" in report_page(store, "x", {doubling(): 1}, ms.Target(KEY), is_model=False)


def test_a_damaged_copy_of_a_trace_does_not_hide_a_whole_one(any_database):
    keep(any_database, record(0, 1e-3), [record(0, 1e-3, 1)])
    execute(any_database, "UPDATE records SET trace = 'garbage' WHERE round_id IS NOT NULL")
    assert order(any_database) == [0]


def test_a_damaged_workload_is_named_and_tuning_it_again_restores_it(served):
    database, other = served.database, doubling(8)
    keep(database, record(0, 1e-3, workload=other), record(1, 1e-3), record(2, 2e-3))
    for location in (database, served.url):
        execute(database, "UPDATE workloads SET document = 'garbage' WHERE id = 2")
        with open_database(location, write=False) as store:
            assert [each.key for each in store.newest_workloads(KEY, 9)] == [other.key]
            assert len(store.workloads()) == 2
            with pytest.raises(ms.DatabaseError, match="its JSON is damaged"):
                store.workload(doubling().key)
        with pytest.warns(ms.TuningWarning, match="leaves out 2 damaged records"):
            assert export(location).count('"type":"record"') == 1
        assert administered(location).prune(1) == 0
        assert order(location) == [1, 2]
        keep(location, record(1, 1e-3))
        assert export(location).count('"type":"record"') == 3


def test_an_impossible_latency_is_refused_at_every_entrance(served):
    keep(served.url, record(0, np.float32(0.5)))
    start, workload, line, end = export(served.database).splitlines()
    body = {
        x: y
        for x, y in json.loads(line).items()
        if x not in ("type", "workload_key", "round", "sender")
    }
    for latency in (5e-324, 1e-30, 0, 1e300, True):
        reply = served.http("submit").post(
            f"/v1/workloads/{doubling().key}/records",
            json={"records": [body | {"latency": latency}]},
        )
        assert (reply.status_code, "latency" in reply.json()["detail"]) == (422, True)
        odd = json.dumps(json.loads(line) | {"latency": latency})
        for location in (served.database, served.url):
            with pytest.raises(ms.DatabaseError, match="latency must be a number of seconds"):
                keep(location, record(1, latency))
            # A release has exported the numbers, so they cost only their own line.
            refusal = (
                pytest.raises(ms.DatabaseError, match="line 3: .*latency")
                if latency is True
                else pytest.warns(ms.TuningWarning, match="skipping 1 record .* line 3: .*latency")
            )
            with refusal:
                assert load(location, "\n".join([start, workload, odd, end])) == 0
    assert export(served.database).count('"type":"record"') == 1


def test_a_stalled_import_blocks_no_writer(served, tmp_path):
    keep(
        source := str(tmp_path / "source.db"),
        record(0, 1e-3),
        record(3, 1e-3, workload=doubling(8)),
    )
    *lines, end = export(source).splitlines(keepends=True)
    for number, location in enumerate((served.database, served.url), 1):
        reading, writing = os.pipe()
        with open(reading) as pipe, open(writing, "w") as feeder:
            importer = threading.Thread(target=administered(location).import_from, args=[pipe])
            importer.start()
            # This is more than a pipe holds, so the importer is past the records once it is sent.
            feeder.writelines([*lines, *[" " * 1000 + "\n"] * 200])
            feeder.flush()
            writer = threading.Thread(target=keep, args=[served.url, record(number, 1.0)])
            writer.start()
            writer.join(20)
            was_blocked = writer.is_alive()
            feeder.write(end)
            feeder.close()
            importer.join()
        assert not was_blocked
    assert sorted(order(served.database)) == [0, 1, 2]


@pytest.mark.large
def test_only_tuning_and_compiling_go_on_without_an_unreadable_database():
    program = """
        import os, warnings
        from pathlib import Path
        from metasched.cli import administration, stored, taking
        os.chdir(Path(os.environ["METASCHED_DB"]).parent)
        relu = ms.Workload.from_op("relu")
        ms.compile(relu, database=":memory:").export("rehearsal.o")
        give_up_privileges()
        admin = administered(None)
        for action in (
            lambda: administration.export(Path("backup.jsonl")), admin.tokens, admin.upgrade,
            lambda: admin.prune(1), stored.best, lambda: stored.show("relu"),
        ):
            try:
                action()
            except ms.DatabaseError as error:
                print(error)
        with warnings.catch_warnings(record=True) as told:
            print(ms.compile(relu).tuned, told[0].message)
            taking.export("relu", output=Path("kernel.o"))
    """
    with tempfile.TemporaryDirectory() as folder:
        keep(path := Path(folder, "records.db"), record(0, 1e-3))
        (backup := Path(folder, "backup.jsonl")).write_text(earlier := export(path))
        Path(folder).chmod(0o777)
        backup.chmod(0o666)
        path.chmod(0)
        *errors, compiled, code, _ = run_unprivileged(program, path).splitlines()
        assert backup.read_text() == earlier
    assert errors == [f"cannot read the database '{path}': unable to open database file"] * 6
    assert compiled.startswith("False cannot read") and compiled.endswith("Going on without")
    assert code == "kernel.o"


def test_memory_is_no_database_to_export():
    with pytest.raises(ms.DatabaseError, match="a database that lasts"):
        export(":memory:")
