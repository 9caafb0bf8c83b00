"""Export, import, pruning and upgrades."""

import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine

import metasched as ms
from metasched.database.connection import revisions
from metasched.database.connection.location import locate
from metasched.messages.tokens import NewToken
from metasched.storage.administration import administered
from metasched.storage.open import open_database
from support.service import KEY, Service

pytestmark = pytest.mark.filterwarnings("ignore:there was no database")


@pytest.fixture
def first_format(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "old.db")) as connection:
        connection.executescript(
            (Path(__file__).parents[1] / "stored/database_0001.sql").read_text()
        )
    return str(path)


def export(database):
    return "".join(administered(database).export())


def load(database, text):
    return administered(database).import_from(io.StringIO(text))


def leaders(database):
    with open_database(database, write=False) as store:
        workloads = [store.workload(each.key) for each in store.workloads()]
        return [store.ranked(each, KEY, 9) for each in workloads]


def beginnings(database):
    with open_database(database, write=False) as store:
        workloads = [store.workload(each.key) for each in store.workloads()]
        return [(store.first_record(x, KEY), store.trial_count(x, KEY)) for x in workloads]


def assert_best_schedules_build(database):
    best = [ranked[0] for ranked in leaders(database)]
    assert len(best) == 6
    for record in best:
        kernel = ms.compile(record.trace.workload, KEY, database=database, require_tuned=True)
        assert kernel.schedule.trace == record.trace


def test_a_writer_upgrades_a_file_after_a_backup_and_a_reader_does_not(first_format):
    content = Path(first_format).read_bytes()
    before = export(first_format)
    assert Path(first_format).read_bytes() == content
    assert "from revision 0001 to 0005" in administered(first_format).upgrade()
    assert export(first_format) == export(f"{first_format}.0001.backup") == before
    assert before.count('"type":"record"') == 20
    assert "the newest" in administered(first_format).upgrade()
    assert_best_schedules_build(first_format)


def postgres_copy(first_format, url, revision):
    old, new = create_engine(f"sqlite:///{first_format}"), create_engine(locate(url).address)
    with old.connect() as source, new.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", revisions._migrations_folder())
        command.upgrade(config, "0001")
        (tables := MetaData()).reflect(source, only=["workloads", "rounds", "records"])
        connection.exec_driver_sql("SET TIME ZONE 'UTC'")
        for table in tables.sorted_tables:
            connection.execute(
                table.insert(), list(map(dict, source.execute(table.select()).mappings()))
            )
        command.upgrade(config, revision)
    old.dispose()
    new.dispose()
    return url


@pytest.mark.large
def test_a_writer_adds_the_conditions_to_postgres_unasked(first_format, new_postgres):
    url = postgres_copy(first_format, new_postgres(), "0002")
    assert leaders(url) == leaders(first_format)
    open_database(url, write=True).close()
    assert "the newest" in administered(url).upgrade()
    assert export(url) == export(first_format)


def test_the_first_postgres_is_upgraded_only_when_asked(first_format, new_postgres):
    url = postgres_copy(first_format, new_postgres(), "0001")
    assert export(url) == export(first_format)
    with pytest.raises(ms.DatabaseError, match="metasched db upgrade"):
        open_database(url, write=True)
    administered(url).upgrade()
    assert export(url) == export(first_format)
    assert_best_schedules_build(url)


def test_an_import_is_whole_and_repeatable_however_the_file_was_saved(first_format, any_database):
    text = export(first_format)
    assert load(any_database, text.replace("\n", "\r\n\r\n")) == 20
    assert load(any_database, text + text) == load(first_format, text) == 0
    assert export(any_database) == text
    assert leaders(any_database) == leaders(first_format)


def test_a_faulty_file_imports_nothing(first_format, any_database):
    start, *lines, end = export(first_format).splitlines()
    for faulty, cause in [
        ([start, *lines], "cut short"),
        ([*lines, end], "line 1: an export runs from"),
        ([start, *lines, lines[-1][:50], end], "line 28: .*JSON"),
        ([start, *lines[1:], end], "no earlier line holds the workload"),
        ([start, *lines, json.dumps(json.loads(lines[-1]) | {"latency": -1}), end], "latency"),
        ([start.replace("1", "2"), *lines, end], "newer metasched"),
    ]:
        with pytest.raises(ms.DatabaseError, match=cause):
            load(any_database, "\n".join(faulty))
        assert leaders(any_database) == []


def test_a_mistyped_path_is_refused_or_pointed_out(first_format, tmp_path, recwarn):
    admin = administered(str(tmp_path / "mistyped.db"))
    for action in (admin.tokens, admin.upgrade, lambda: admin.prune(1)):
        with pytest.raises(ms.DatabaseError, match="there is no database"):
            action()
    for _ in "ab":
        admin.create_token(NewToken(role="read"))
        load(str(tmp_path / "other.db"), export(first_format))
    told = [str(each.message) for each in recwarn if each.category is ms.TuningWarning]
    assert told == [
        f"there was no database '{tmp_path / name}', so a new one was made"
        for name in ("mistyped.db", "other.db")
    ]


def test_pruning_keeps_the_best(first_format, any_database):
    load(any_database, export(first_format))
    assert 0 < administered(any_database).prune(1) < 20
    assert leaders(any_database) == [ranked[:1] for ranked in leaders(first_format)]
    assert load(first_format, export(any_database)) == 0


@pytest.mark.large
def test_all_of_it_works_through_a_service(first_format, tmp_path, monkeypatch):
    with Service(tmp_path / "service.db", tmp_path) as service:
        url = service.start().url
        monkeypatch.setenv("METASCHED_TOKEN", service.token("admin"))
        assert [load(url, export(first_format)) for _ in "ab"] == [20, 0]
        assert leaders(url) == leaders(first_format)
        assert beginnings(url) == beginnings(first_format)
        assert administered(url).prune(1) > 0
        assert load(first_format, export(url)) == 0
        assert [each.role for each in administered(url).tokens()] == ["admin"]
