"""From a location to an open database: what is checked, what is created, and in which order."""

import os
import sqlite3
import stat
import warnings
from functools import partial
from pathlib import Path

from sqlalchemy import URL, Engine, event

from metasched.database import schema
from metasched.database.connection import engines, revisions
from metasched.database.connection.location import Location, locate
from metasched.database.connection.transactions import (
    InaccessibleError,
    not_a_database,
    transaction,
)
from metasched.database.records.sql import SqlDatabase
from metasched.errors import DatabaseError, TuningWarning

_SMALLEST_SQLITE_FILE = 512
# Later revisions only add tables and columns with defaults, which running servers do not notice.
_UPGRADED_UNASKED_FROM = "0002"


def connect(location: Location, *, write: bool, or_memory: bool = False) -> SqlDatabase:
    """With `or_memory`, a default database that is out of reach is replaced by an empty one."""
    try:
        engine = _engine(location, write=write)
        engine, revision = _checked(engine, location, write=write, upgrade=False)
    except InaccessibleError as error:
        if not (or_memory and location.is_default):
            raise
        _warn(f"{error}. " + ("This run's records will be lost" if write else "Going on without"))
        engine, revision = _in_memory()
    return SqlDatabase(engine, location, revision, write=write)


def connect_lasting(given: object, *, upgrade: bool = False) -> SqlDatabase:
    """For what must not vanish with this process, so there is no falling back on memory."""
    location = locate(given)
    if location.address is None:
        raise DatabaseError("this needs a database that lasts, not one in memory")
    engine = _engine(location, write=True)
    engine, revision = _checked(engine, location, write=True, upgrade=upgrade)
    return SqlDatabase(engine, location, revision, write=True)


def _engine(location: Location, *, write: bool) -> Engine | None:
    match location.address:
        case URL() as url:
            return engines.postgres(url)
        case Path() as path:
            try:
                engine = _writer(path, location) if write else _reader(path, location)
            except OSError as error:
                message = f"cannot open the database {location}: {error.strerror}"
                raise InaccessibleError(message) from None
            if engine:
                event.listen(engine, "connect", _tolerate_damaged_text)
            return engine
        case _:
            return None


def _tolerate_damaged_text(connection: sqlite3.Connection, _: object) -> None:
    """One cell that is not UTF-8 would otherwise fail every query that meets it."""
    connection.text_factory = partial(str, encoding="utf-8", errors="replace")


def _reader(path: Path, location: Location) -> Engine | None:
    if _exists(path, location):
        return engines.file_reader(path)
    if not location.is_default:
        _warn(f"there is no database {location}, so no records were found")
    return None


def _writer(path: Path, location: Location) -> Engine:
    if _exists(path, location):
        # A writer's connection changes the file's header, so a reader's looks first.
        _revision(engines.file_reader(path), location)
        if not os.access(path, os.W_OK):
            raise InaccessibleError(f"cannot write the database {location}: it is read-only")
    elif location.is_default:
        path.parent.mkdir(parents=True, exist_ok=True)
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        cause = "is read-only" if path.parent.is_dir() else "does not exist"
        raise InaccessibleError(f"cannot write the database {location}: its folder {cause}")
    return engines.file_writer(path)


def _exists(path: Path, location: Location) -> bool:
    """The file is not opened here: closing it would release the locks of this process's SQLite."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    if stat.S_ISDIR(status.st_mode):
        raise DatabaseError(f"{location} is a folder, not a database; name a file in it")
    # SQLite takes a file of one byte for an empty database, and would overwrite it.
    if not stat.S_ISREG(status.st_mode) or 0 < status.st_size < _SMALLEST_SQLITE_FILE:
        raise not_a_database(location)
    return True


def _checked(
    engine: Engine | None, location: Location, *, write: bool, upgrade: bool
) -> tuple[Engine, str]:
    """A writer upgrades. Others may be using a Postgres, so a large change needs `upgrade`."""
    if engine is None:
        return _in_memory()
    try:
        revision = _revision(engine, location)
        if revision == schema.REVISION or (revision and not write):
            return engine, revision
        is_large_change = revision and revision < _UPGRADED_UNASKED_FROM
        if is_large_change and isinstance(location.address, URL) and not upgrade:
            raise DatabaseError(
                f"{location} is at revision {revision}, and this release writes {schema.REVISION}; "
                "back it up, then run `metasched db upgrade`"
            )
        if write:
            with transaction(engine, location, write=True) as connection:
                revisions.migrate(connection, location)
            return engine, schema.REVISION
    except BaseException:
        engine.dispose()
        raise
    engine.dispose()
    return _in_memory()


def _revision(engine: Engine, location: Location) -> str | None:
    with transaction(engine, location, write=False) as connection:
        return revisions.revision_of(connection, location)


def _in_memory() -> tuple[Engine, str]:
    """No later release will open it, so it can do without Alembic, which is slow to import."""
    engine = engines.memory()
    schema.metadata.create_all(engine)
    return engine, schema.REVISION


def _warn(message: str) -> None:
    warnings.warn(message, TuningWarning, stacklevel=2)
