"""From a location to an open database: what is checked, what is created, and in which order."""

import os
import stat
import warnings
from pathlib import Path

from sqlalchemy import URL, Engine

from metasched.database import engines, revisions, schema
from metasched.database.location import Location
from metasched.database.sql import SqlDatabase
from metasched.database.transactions import InaccessibleError, not_a_database, transaction
from metasched.errors import DatabaseError, TuningWarning

_SMALLEST_SQLITE_FILE = 512


def connect(location: Location, *, write: bool) -> SqlDatabase:
    try:
        engine = _engine(location, write=write)
    except InaccessibleError as error:
        if not location.is_default:
            raise
        _warn(f"{error}. " + ("This run's records will be lost" if write else "Going on without"))
        engine = _in_memory()
    return SqlDatabase(engine, location, write=write)


def _engine(location: Location, *, write: bool) -> Engine:
    match location.address:
        case URL() as url:
            return _checked(engines.postgres(url), location, write=write)
        case Path() as path:
            try:
                return _writer(path, location) if write else _reader(path, location)
            except OSError as error:
                message = f"cannot open the database {location}: {error.strerror}"
                raise InaccessibleError(message) from None
    return _in_memory()


def _reader(path: Path, location: Location) -> Engine:
    if _exists(path, location):
        return _checked(engines.file_reader(path), location, write=False)
    if not location.is_default:
        _warn(f"there is no database {location}, so no records were found")
    return _in_memory()


def _writer(path: Path, location: Location) -> Engine:
    if _exists(path, location):
        # A writer's connection changes the file's header, so a reader's looks first.
        _is_set_up(engines.file_reader(path), location)
        if not os.access(path, os.W_OK):
            raise InaccessibleError(f"cannot write the database {location}: it is read-only")
    elif location.is_default:
        path.parent.mkdir(parents=True, exist_ok=True)
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        cause = "is read-only" if path.parent.is_dir() else "does not exist"
        raise InaccessibleError(f"cannot write the database {location}: its folder {cause}")
    return _checked(engines.file_writer(path), location, write=True)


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


def _checked(engine: Engine, location: Location, *, write: bool) -> Engine:
    try:
        if _is_set_up(engine, location):
            return engine
        if write:
            with transaction(engine, location, write=True) as connection:
                revisions.set_up(connection, location)
            return engine
    except BaseException:
        engine.dispose()
        raise
    engine.dispose()
    return _in_memory()


def _is_set_up(engine: Engine, location: Location) -> bool:
    with transaction(engine, location, write=False) as connection:
        return revisions.is_set_up(connection, location)


def _in_memory() -> Engine:
    """No later release will open it, so it can do without Alembic, which is slow to import."""
    engine = engines.memory()
    schema.metadata.create_all(engine)
    return engine


def _warn(message: str) -> None:
    warnings.warn(message, TuningWarning, stacklevel=2)
