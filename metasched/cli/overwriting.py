"""Refusing an output that would replace what the command reads, or anyone's records."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from metasched.errors import ArgumentError, DatabaseError
from metasched.files import is_same_file
from metasched.storage.open import service_url

_SQLITE_START = b"SQLite format 3\0"
_SQLITE_ENDINGS = ("", "-wal", "-shm", "-journal")


def spare_inputs(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    for file in inputs:
        for output in outputs:
            if is_same_file(output, file):
                raise _refusal(output, f"{file}, which this command reads")


def spare_databases(outputs: Sequence[Path], database: str | None) -> None:
    """Call it before the database is opened: closing a file releases SQLite's locks on it."""
    own = [*_files_of(database), *_files_of(None)]
    for output in outputs:
        for file in own:
            if is_same_file(output, file):
                raise _refusal(output, f"the database's file {file}")
        if _is_sqlite(output):
            raise _refusal(output, "a SQLite database")


def _files_of(database: str | None) -> list[Path]:
    from metasched.database.connection.location import locate  # Late, since it loads SQLAlchemy.

    with suppress(DatabaseError):  # Opening it will say what is wrong, if it is needed at all.
        if not service_url(database) and isinstance(path := locate(database).address, Path):
            return [Path(f"{path}{ending}") for ending in _SQLITE_ENDINGS]
    return []


def _is_sqlite(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_SQLITE_START)) == _SQLITE_START
    return False


def _refusal(output: Path, victim: str) -> ArgumentError:
    return ArgumentError(f"writing {output} would overwrite {victim}; choose another output")
