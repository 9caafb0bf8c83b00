"""Telling whose a database is, and bringing it to this release's tables."""

import shutil
import sqlite3
import threading
from contextlib import closing
from importlib import resources
from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import Connection, column, func, inspect, select, table

from metasched.database.connection.location import Location
from metasched.database.schema import REVISION, REVISIONS, VERSION_TABLE
from metasched.errors import DatabaseError
from metasched.files import replacing

_POSTGRES_LOCK = int.from_bytes(b"metasche")
_alembic_lock = threading.Lock()  # Alembic keeps the running migration in a global.


def revision_of(connection: Connection, location: Location) -> str | None:
    """None for an empty database. A newer release's, or another program's, is refused."""
    inspector = inspect(connection)
    names = inspector.get_table_names()
    if VERSION_TABLE not in names:
        if names := names or inspector.get_view_names():
            raise DatabaseError(
                f"{location} is another program's database, not metasched's (it holds the table "
                f"{names[0][:80]!r}); it was left untouched"
            )
        return None
    revision: str | None = connection.scalar(select(table(VERSION_TABLE, column("version_num"))))
    if revision not in REVISIONS:
        raise DatabaseError(
            f"{location} is a database from a newer metasched (revision {revision!r:.40}; this "
            f"release reads {REVISION!r}); it was left untouched. Upgrade metasched to use it."
        )
    return revision


def migrate(connection: Connection, location: Location) -> None:
    """Run the migrations in the caller's writing transaction, so that all or none take effect."""
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
    revision = revision_of(connection, location)
    if revision == REVISION:  # Another process came first.
        return
    if revision and isinstance(location.address, Path):
        _back_up(location.address, revision)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", _migrations_folder().replace("%", "%%"))
    with _alembic_lock:
        command.upgrade(config, REVISION)


def _backup_path(path: Path, revision: str) -> Path:
    return path.with_name(f"{path.name}.{revision}.backup")


def _back_up(path: Path, revision: str) -> None:
    backup = _backup_path(path, revision)
    try:
        with replacing(backup) as [draft]:
            with closing(sqlite3.connect(path)) as old, closing(sqlite3.connect(draft)) as copy:
                old.backup(copy)
            shutil.copymode(path, draft)  # It is as private as what it copies.
    except (sqlite3.Error, OSError) as error:
        raise DatabaseError(f"cannot back up {path} to {backup}: {error}") from None


def _migrations_folder() -> str:
    """Python that starts in a clone imports the clone, whose migrations lie beside the package."""
    if find_spec("metasched.migrations"):
        return str(resources.files("metasched.migrations"))
    return str(Path(__file__).parents[3] / "migrations")
