"""Transactions, and what users are told when one fails."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from metasched.database.connection.location import Location
from metasched.errors import DatabaseError

_CANNOT_WRITE = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)
_POSTGRES_LOCK_TIMEOUT = "55P03"


class InaccessibleError(DatabaseError):
    """The file system is in the way; nothing is known to be wrong with the database itself."""


@contextmanager
def transaction(engine: Engine, location: Location, *, write: bool) -> Iterator[Connection]:
    action = "write" if write else "read"
    try:
        with engine.connect() as connection, _begun(connection, write):
            yield connection
    except DBAPIError as error:
        raise _explained(error.orig, location, action) from None
    except PoolTimeoutError:
        raise DatabaseError(
            f"cannot {action} the database {location}: all of this process's connections to it "
            "have been busy for too long; try again"
        ) from None


@contextmanager
def _begun(connection: Connection, write: bool) -> Iterator[None]:
    is_sqlite = connection.dialect.name == "sqlite"
    # Postgres gives each query its own snapshot anyway, so only a write needs a transaction. A
    # reader that is slow with its rows then holds no lock, and is not cut off for idling.
    if write and not is_sqlite:
        connection.execution_options(isolation_level="READ COMMITTED")
    with connection.begin():
        if is_sqlite:
            # A reader that turns writer fails at once if another has written; this one waits.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        yield


def not_a_database(location: Location) -> DatabaseError:
    return DatabaseError(f"{location} is not a database; it was left untouched")


def _explained(error: BaseException | None, location: Location, action: str) -> DatabaseError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_NOTADB:
        return not_a_database(location)
    cause = str(error).partition("\n")[0]
    if code == sqlite3.SQLITE_CORRUPT:
        cause = "it is damaged; restore a copy, or move it away to start afresh"
    elif code == sqlite3.SQLITE_BUSY or getattr(error, "sqlstate", None) == _POSTGRES_LOCK_TIMEOUT:
        cause = "another process has kept it locked for too long; try again when that is done"
    kind = InaccessibleError if code in _CANNOT_WRITE else DatabaseError
    return kind(f"cannot {action} the database {location}: {cause}")
