"""How connections are made: to a SQLite file, to memory, and to Postgres."""

import math
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, NullPool, QueuePool, create_engine, event
from sqlalchemy.exc import ArgumentError, InvalidatePoolError

from metasched.errors import DatabaseError

BUSY_SECONDS = 60.0
_CONNECT_SECONDS = 10
_POOL_SECONDS = 10
# Less than Postgres takes to restart.
_TRUSTED_SECONDS = 0.1
# A process that froze or lost its network inside a transaction keeps its locks for this long.
_IDLE_TRANSACTION_SECONDS = 30


def file_reader(path: Path) -> Engine:
    """It connects anew each time, since the way to read depends on whether a writer is there."""
    return _sqlite_engine(lambda: _connect_to_read(path), poolclass=NullPool)


def file_writer(path: Path) -> Engine:
    return _sqlite_engine(lambda: _connect_to_write(path), poolclass=QueuePool, max_overflow=-1)


def memory() -> Engine:
    """The one connection is the database, so threads take turns with it."""
    return _sqlite_engine(
        lambda: _connect("file::memory:"), poolclass=QueuePool, pool_size=1, max_overflow=0
    )


def postgres(url: URL) -> Engine:
    options = {"connect_timeout": str(_CONNECT_SECONDS), **url.query}
    try:
        engine = create_engine(
            url.set(query=options),
            isolation_level="AUTOCOMMIT",  # `transactions.py` changes that for a write.
            pool_timeout=_POOL_SECONDS,
            pool_use_lifo=True,
        )
    except ImportError as error:
        raise DatabaseError(
            f"PostgreSQL needs the module {error.name or 'psycopg'}; "
            "install metasched with its extra 'postgres'"
        ) from None
    except ArgumentError as error:
        raise DatabaseError(f"cannot use the database's URL: {error}") from None
    timeouts = _postgres_timeouts(
        lock_timeout=BUSY_SECONDS, idle_in_transaction_session_timeout=_IDLE_TRANSACTION_SECONDS
    )
    _run_on_connect(engine, timeouts)
    _ping_after_idling(engine)
    return engine


def limit_lock_waits(engine: Engine, seconds: float) -> None:
    """From now on, wait this long for a lock, in place of `BUSY_SECONDS`."""
    if engine.dialect.name == "sqlite":
        _run_on_connect(engine, f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
    else:
        _run_on_connect(engine, _postgres_timeouts(lock_timeout=seconds))
    engine.dispose()  # The connections in the pool have the old limit.


def _ping_after_idling(engine: Engine) -> None:
    """A connection that has just answered needs no test, which costs as much as a query."""

    @event.listens_for(engine, "checkin")
    def note_time(_: object, record: Any) -> None:
        record.info["used_at"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def ping(connection: Any, record: Any, _: object) -> None:
        if time.monotonic() - record.info.get("used_at", math.inf) > _TRUSTED_SECONDS:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise InvalidatePoolError from error


def _postgres_timeouts(**seconds: float) -> str:
    """A statement that sets those of the timeouts that the user has not chosen.

    Postgres knows where each value came from: the URL, `PGOPTIONS`, the role, the database or its
    own files. Only this statement gives one the source `session`.
    """
    rows = ", ".join(f"('{name}', '{limit:g}s')" for name, limit in seconds.items())
    return (
        f"SELECT set_config(name, wanted, false) FROM (VALUES {rows}) AS timeouts (name, wanted) "
        "JOIN pg_settings USING (name) WHERE source IN ('default', 'session')"
    )


def _run_on_connect(engine: Engine, statement: str) -> None:
    @event.listens_for(engine, "connect")
    def run(connection: Any, _: object) -> None:
        with closing(connection.cursor()) as cursor:
            cursor.execute(statement)
        connection.commit()  # Postgres undoes a setting if its transaction is rolled back.


def _sqlite_engine(connect: Callable[[], sqlite3.Connection], **pooling: Any) -> Engine:
    engine = create_engine("sqlite://", creator=connect, **pooling)

    @event.listens_for(engine, "handle_error")
    def keep_connection(context: Any) -> None:
        # SQLAlchemy drops a connection on Ctrl-C, and a database in memory would go with it.
        context.is_disconnect = False

    return engine


def _connect(uri: str, *pragmas: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}").close()
    except BaseException:
        connection.close()
        raise
    return connection


def _connect_to_read(path: Path) -> sqlite3.Connection:
    uri = path.as_uri()
    writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    if os.path.exists(f"{path}-wal"):
        if writable or os.path.exists(f"{path}-shm"):
            return _connect(f"{uri}?mode=ro")
        # A copy whose log has no index, and cannot get one: this builds the index in memory.
        return _connect(f"{uri}?mode=ro&vfs=unix-none", "locking_mode = EXCLUSIVE")
    if writable:
        # With mode=ro, SQLite would make its two side files and leave them behind.
        return _connect(f"{uri}?mode=rw", "query_only = ON")
    return _connect(f"{uri}?immutable=1")


def _connect_to_write(path: Path) -> sqlite3.Connection:
    # With a log, NORMAL survives a killed process, and a power cut loses only the last commits.
    pragmas = ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON")
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return _connect(path.as_uri(), *pragmas)
        except sqlite3.OperationalError as error:
            # When two processes turn the log on at once, one fails without waiting.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
