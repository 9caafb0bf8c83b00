"""Reading what users give as `database`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from metasched.database.connection.paths import default_location, file_at
from metasched.errors import DatabaseError

_SCHEME = re.compile(r"\s*([a-z][a-z0-9+_]*)://", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Location:
    """A SQLite file, a Postgres server, or with `None` this process's memory."""

    address: Path | URL | None
    is_default: bool = False

    def __str__(self) -> str:
        if isinstance(self.address, URL):
            # A password may stand in the query too.
            return self.address.set(query={}).render_as_string(hide_password=True)
        return repr(str(self.address or ":memory:"))


def locate(given: object) -> Location:
    if given is not None:
        return Location(_address(given))
    return Location(_address(default_location()), is_default=True)


def _address(given: object) -> Path | URL | None:
    if isinstance(given, URL):
        return _from_url(given)
    if not isinstance(given, str | os.PathLike):
        raise DatabaseError(f"a database is a path or a URL, not {type(given).__name__}")
    scheme = _SCHEME.match(given) if isinstance(given, str) else None
    if not scheme:
        return _from_path(os.fsdecode(given))
    if scheme[1].lower() in ("http", "https"):
        raise DatabaseError(
            "this needs the database itself, not a service in front of it; "
            "give a file, or a sqlite:// or postgresql:// URL"
        )
    try:
        return _from_url(make_url(scheme.string.strip()))
    except (ArgumentError, ValueError):
        # The text may hold a password, so it is not shown.
        raise DatabaseError(f"the database's {scheme[1]}:// URL is malformed") from None


def _from_path(text: str) -> Path | None:
    if not text.strip() or "\0" in text:
        raise DatabaseError(f"{text!r} is not a path to a database")
    return file_at(text)


def _from_url(url: URL) -> Path | URL | None:
    backend, _, driver = url.drivername.lower().partition("+")
    if backend in ("postgresql", "postgres"):
        return url.set(drivername=f"postgresql+{driver or 'psycopg'}")
    if backend != "sqlite":
        raise DatabaseError(f"a database must be SQLite or PostgreSQL, not {backend!r}")
    if url.host or url.username or url.query:
        raise DatabaseError(
            "a SQLite URL is sqlite:///relative/path or sqlite:////absolute/path, with no options"
        )
    return _from_path(url.database or ":memory:")
