"""Opening a database. Importing this loads no SQL library."""

import os

from metasched.database.protocol import Database

__all__ = ["Database", "open_database"]


def open_database(location: str | os.PathLike[str] | None = None, *, write: bool) -> Database:
    """Open a file or a SQLAlchemy URL; by default `METASCHED_DB`, then the user's own file.

    Without `write`, nothing is created or changed, and a missing file reads as empty.
    """
    from metasched.database.connect import connect
    from metasched.database.location import locate

    return connect(locate(location), write=write)
