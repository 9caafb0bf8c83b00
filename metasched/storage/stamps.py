"""Telling that a database is as it was, without opening it or loading a SQL library."""

import os
from pathlib import Path

from metasched.database.connection.paths import default_location, file_at
from metasched.fingerprints import stamp_of

NO_RECORDS = "no records"


def stamp_of_records(location: object) -> str | None:
    """Text that every later commit changes. None unless it is a file that has been at rest.

    It is `NO_RECORDS` if the database is known to be empty.
    """
    given = default_location() if location is None else location
    if not isinstance(given, str | os.PathLike):
        return None
    text = os.fsdecode(given).removeprefix("sqlite:///")
    if not text.strip() or any(mark in text for mark in ("://", "?", "%", "\0")):
        return None
    if (path := file_at(text)) is None:
        return NO_RECORDS
    try:
        # A commit goes to the log, and from there to the file, so the log is looked at first.
        stamps = [_stamp_of_log(Path(f"{path}-wal")), stamp_of(path)]
    except FileNotFoundError:  # Opening any but the default one gives a warning.
        return NO_RECORDS if location is None else None
    except OSError:
        return None
    return None if None in stamps else repr(stamps)


def _stamp_of_log(log: Path) -> str | None:
    """A reader makes an empty one for as long as it reads."""
    try:
        return stamp_of(log) if log.stat().st_size else ""
    except FileNotFoundError:
        return ""
