"""Opening a database. Importing this loads no SQL or HTTP library."""

import os
from typing import TypeAlias

from metasched.database.protocol import Database

__all__ = ["Database", "DatabaseLocation", "open_database", "service_url"]

DatabaseLocation: TypeAlias = str | os.PathLike[str] | Database | None


def open_database(
    location: DatabaseLocation = None, *, write: bool, or_memory: bool = False
) -> Database:
    """A file, a SQLAlchemy URL or a service's; by default `METASCHED_DB`, then the user's file.

    Without `write`, nothing is created or changed, and a missing file reads as empty. Tuning and
    compiling are of use without stored records, so they alone pass `or_memory`: if the default file
    is out of reach, they are warned and given an empty database.
    """
    if isinstance(location, Database):
        return location
    if url := service_url(location):
        from metasched.remote.database import open_remote

        return open_remote(url, write=write)
    from metasched.database.connect import connect
    from metasched.database.connection.location import locate

    return connect(locate(location), write=write, or_memory=or_memory)


def service_url(location: object) -> str | None:
    """The location, or the default one, if it is a service."""
    text = os.environ.get("METASCHED_DB") if location is None else location
    is_url = isinstance(text, str) and text.strip().lower().startswith(("http://", "https://"))
    return str(text).strip() if is_url else None
