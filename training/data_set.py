"""The data set's files. A part is an ordinary export, compressed, with a description beside it.

The description holds what an export lacks: the processor's caches, and each workload's family.
"""

import json
import lzma
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from metasched.database.records.archive import checked_archive, exported, import_into
from metasched.database.records.sql import SqlDatabase
from metasched.record import Record
from metasched.storage.open import open_database
from metasched.target.target import Target, described_target

FOLDER = Path(__file__).parent / "parts"
_EXPORT, _DESCRIPTION = ".jsonl.xz", ".json"


class Measured(NamedTuple):
    """One workload in one part: each trial's latest timing, in the order of the trials."""

    workload_key: str
    family: str
    target: Target
    records: list[Record]


def empty_store() -> SqlDatabase:
    store = open_database(":memory:", write=True)
    assert isinstance(store, SqlDatabase)
    return store


def parts_in(folder: Path) -> list[Path]:
    """Each is named by its description."""
    return sorted(folder.glob(f"*{_DESCRIPTION}"))


def part_named(folder: Path, name: str) -> Path:
    return folder / f"{name}{_DESCRIPTION}"


def write_part(part: Path, store: SqlDatabase, target: Target, families: Mapping[str, str]) -> None:
    """`families` are by the workloads' keys. The description comes last, and marks a whole part."""
    with lzma.open(part.with_suffix(_EXPORT), "wt", encoding="utf-8") as file:
        file.writelines(exported(store))
    description = {"target": json.loads(target.full_description), "families": families}
    part.write_text(json.dumps(description, indent=1) + "\n", encoding="utf-8")


def read_part(part: Path) -> Iterator[Measured]:
    description = json.loads(part.read_text(encoding="utf-8"))
    target = described_target(json.dumps(description["target"]))
    with empty_store() as store:
        file = lzma.open(part.with_suffix(_EXPORT), "rt", encoding="utf-8")  # noqa: SIM115
        with file, checked_archive(file) as entries:
            import_into(store, entries)
        for key, family in description["families"].items():
            workload = store.workload(key)
            trials = store.records(workload, target.key)
            latest = {x.trace: x for x in store.ranked(workload, target.key, len(trials))}
            records = [latest[each.trace] for each in trials if each.trace in latest]
            yield Measured(key, family, target, records)
