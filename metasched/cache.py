"""A bounded cache on disk, for what is slow to make and the same in every process.

An entry is a file that is named by a hash of its key and of this package's code, and starts with a
checksum. It is put in place by a rename, so processes need no lock. Whatever goes wrong with the
cache, the value is made afresh.
"""

import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import BinaryIO

MOST_BYTES = 512 << 20
# Each folder keeps its own share of the bound, so that a write looks at only a few entries.
_FOLDERS = 16
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_in_memory: ContextVar[dict[str, bytes] | None] = ContextVar("in_memory", default=None)


def remembered(key: Sequence[str], make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key before, in any process that ran the same code."""
    if (value := recalled(key)) is None:
        remember(key, value := make())
    if (held := _in_memory.get()) is not None:
        held[name_of(key)] = value
    return value


@contextmanager
def holding(entries: dict[str, bytes]) -> Iterator[None]:
    """Meanwhile this thread finds these entries too, and adds to them all that is `remembered`.

    So one process can hand its work to another, even if there is no cache on disk.
    """
    token = _in_memory.set(entries)
    try:
        yield
    finally:
        _in_memory.reset(token)


def recalled(key: Sequence[str]) -> bytes | None:
    if (held := _in_memory.get()) and (name := name_of(key)) in held:
        return held[name]
    if (entry := _entry_of(key)) is None:
        return None
    try:
        content = entry.read_bytes()
    except OSError:
        return None
    value = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(entry, value):
        return None
    note_use(entry)
    return value


def remember(key: Sequence[str], value: bytes) -> None:
    if (entry := _entry_of(key)) is None:
        return
    with suppress(OSError), drafting(entry) as file:
        file.write(_checksum(entry, value) + value)
    drop_oldest(entry.parent, MOST_BYTES // _FOLDERS)


def name_of(key: Sequence[str]) -> str:
    digest = hashlib.sha256(_code_digest())
    for part in key:
        digest.update(hashlib.sha256(part.encode(errors="surrogatepass")).digest())
    return digest.hexdigest()


def usable_folder() -> Path | None:
    """Entries hold machine code, so a folder that others can write to is not used."""
    chosen = os.environ.get("METASCHED_CACHE", "").strip()
    if chosen.lower() == "off":
        return None
    try:
        root = Path(chosen or _default_folder()).expanduser() / "compiled"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = root.stat()
    except (OSError, RuntimeError):  # The second means that the user has no home.
        return None
    is_private = status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return root if is_private else None


@contextmanager
def drafting(entry: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the entry's place unless the block raises."""
    import tempfile

    entry.parent.mkdir(mode=0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix="draft-", dir=entry.parent)
    try:
        with open(descriptor, "w+b") as file:
            yield file
        os.replace(draft, entry)
    finally:
        Path(draft).unlink(missing_ok=True)


def note_use(entry: Path) -> None:
    """Its time of change tells when it was last used."""
    with suppress(OSError):
        os.utime(entry)


def drop_oldest(folder: Path, room: int) -> None:
    """The drafts that killed processes have left behind go the same way."""
    files = []
    with suppress(OSError):
        for each in os.scandir(folder):
            with suppress(FileNotFoundError):  # Another process has dropped it.
                files.append((each.stat().st_mtime_ns, each.stat().st_size, each.path))
        for _, size, path in sorted(files, reverse=True):
            if (room := room - size) < 0:
                Path(path).unlink(missing_ok=True)


def _default_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("metasched")


def _entry_of(key: Sequence[str]) -> Path | None:
    if (root := usable_folder()) is None:
        return None
    name = name_of(key)
    return root / f"{int(name[:2], 16) % _FOLDERS:x}" / name


@cache
def _code_digest() -> bytes:
    """The version would not do, since a clone's code changes under one number."""
    digest = hashlib.sha256(sys.version.encode())
    for folder, folders, names in os.walk(Path(__file__).parent):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".ll", ".cuh", ".forest")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.digest()


def _checksum(entry: Path, value: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + value).digest()
