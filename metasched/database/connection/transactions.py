"""Transactions, and what users are told when one fails."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from metasched.database.connection.location import Location
from metasched.errors import DatabaseError

_CANNOT_WRITE = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)


class InaccessibleError(DatabaseError):
    """The file system is in the way; nothing is known to be wrong with the database itself."""


@contextmanager
def transaction(engine: Engine, location: Location, *, write: bool) -> Iterator[Connection]:
    try:
        with engine.begin() as connection:
            if engine.dialect.name == "sqlite":
                # A reader that turns writer fails at once if another has written; this one waits.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
    except DBAPIError as error:
        raise _explained(error.orig, location, "write" if write else "read") from None


def not_a_database(location: Location) -> DatabaseError:
    return DatabaseError(f"{location} is not a database; it was left untouched")


def _explained(error: BaseException | None, location: Location, action: str) -> DatabaseError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_NOTADB:
        return not_a_database(location)
    cause = str(error).partition("\n")[0]
    if code == sqlite3.SQLITE_CORRUPT:
        cause = "it is damaged; restore a copy, or move it away to start afresh"
    elif code == sqlite3.SQLITE_BUSY:
        cause = "another process has kept it locked for too long"
    kind = InaccessibleError if code in _CANNOT_WRITE else DatabaseError
    return kind(f"cannot {action} the database {location}: {cause}")
