"""`metasched db`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer

from metasched.cli import retiming, stored
from metasched.cli.options import Location
from metasched.cli.overwriting import spare_databases
from metasched.cli.quantities import count, quantity
from metasched.errors import DatabaseError
from metasched.figures import plain
from metasched.files import descriptor_named, replacing

if TYPE_CHECKING:
    from metasched.storage.administration import Direct, ThroughService

_STANDARD_INPUT = 0

db = Typer(help="List, export, import, prune, re-time or upgrade a database.", no_args_is_help=True)

db.command("list")(stored.best)
db.command()(retiming.retime)


def administered(database: str | None) -> Direct | ThroughService:
    """The import is late, since it loads SQLAlchemy."""
    from metasched.storage import administration

    return administration.administered(database)


@db.command()
def export(
    file: Annotated[Path | None, Argument(help="Default: standard output.")] = None,
    database: Location = None,
) -> None:
    """Write every workload and record as JSON Lines."""
    if file is None or str(file) == "-":
        sys.stdout.buffer.writelines(line.encode() for line in administered(database).export())
        return
    try:
        _require_export_or_new(file)
        spare_databases([file], database)
        lines = administered(database).export()
        with replacing(file) as [draft], draft.open("w", encoding="utf-8") as new:
            new.writelines(lines)
    except OSError as error:
        raise DatabaseError(f"cannot write {file}: {error.strerror}") from None


def _require_export_or_new(file: Path) -> None:
    if file.is_file() and file.stat().st_size and descriptor_named(file) is None:
        with file.open("rb") as old:
            if b'"start"' not in old.read(64):
                raise DatabaseError(f"{file} exists and is not an export; it was left untouched")


@db.command("import")
def import_(
    file: Annotated[Path, Argument(help="What `db export` wrote, or - for standard input.")],
    database: Location = None,
) -> None:
    """Add a file's workloads and records: all or none, and none twice."""
    try:
        source = _STANDARD_INPUT if str(file) == "-" else file
        with open(source, encoding="utf-8-sig") as lines:
            added = administered(database).import_from(lines)
    except OSError as error:
        raise DatabaseError(f"cannot read {file}: {error.strerror}") from None
    print(f"imported {added} new records")


@db.command()
def prune(
    keep: Annotated[
        int, quantity(count, "Schedules for each workload and target.", least=1, most=1000)
    ],
    database: Location = None,
) -> None:
    """Remove the records of all but the best schedules."""
    print(f"removed {administered(database).prune(keep)} records")


@db.command()
def upgrade(database: Location = None) -> None:
    """Bring an older release's database up to this one. A SQLite file is backed up first."""
    print(plain(administered(database).upgrade()))
