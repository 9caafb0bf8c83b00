"""A bounded cache on disk, for what is slow to make and the same in every process.

An entry is a file that is named by a hash of its key and of this package's code, and starts with a
checksum. It is put in place by a rename, so processes need no lock. Whatever goes wrong with the
cache, the value is made afresh.
"""

import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

MOST_BYTES = 512 << 20
# Each folder keeps its own share of the bound, so that a write looks at only a few entries.
_FOLDERS = 16
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def remembered(key: Sequence[str], make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key before, in any process that ran the same code."""
    if (root := _usable_folder()) is None:
        return make()
    digest = hashlib.sha256(_code_digest())
    for part in key:
        digest.update(hashlib.sha256(part.encode(errors="surrogatepass")).digest())
    entry = root / f"{digest.digest()[0] % _FOLDERS:x}" / digest.hexdigest()
    if (value := _read(entry)) is None:
        value = make()
        with suppress(OSError):
            _write(entry, value)
    return value


def _usable_folder() -> Path | None:
    """Entries hold machine code, so a folder that others can write to is not used."""
    chosen = os.environ.get("METASCHED_CACHE", "").strip()
    if chosen.lower() == "off":
        return None
    try:
        root = Path(chosen or platformdirs.user_cache_path("metasched")).expanduser() / "compiled"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = root.stat()
    except (OSError, RuntimeError):  # The second means that the user has no home.
        return None
    is_private = status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return root if is_private else None


@cache
def _code_digest() -> bytes:
    """The version would not do, since a clone's code changes under one number."""
    digest = hashlib.sha256(sys.version.encode())
    for folder, _, names in sorted(os.walk(Path(__file__).parent)):
        for name in sorted(names):
            if name.endswith((".py", ".ll", ".cuh")):
                digest.update(Path(folder, name).read_bytes())
    return digest.digest()


def _checksum(entry: Path, value: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + value).digest()


def _read(entry: Path) -> bytes | None:
    try:
        content = entry.read_bytes()
    except OSError:
        return None
    value = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(entry, value):
        return None
    with suppress(OSError):  # Its time of change tells when it was last used.
        os.utime(entry)
    return value


def _write(entry: Path, value: bytes) -> None:
    entry.parent.mkdir(mode=0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix="draft-", dir=entry.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(entry, value) + value)
        os.replace(draft, entry)
    finally:
        Path(draft).unlink(missing_ok=True)
    _drop_oldest(entry.parent)


def _drop_oldest(folder: Path) -> None:
    """The drafts that killed processes have left behind go the same way."""
    files = []
    for each in os.scandir(folder):
        with suppress(FileNotFoundError):  # Another process has dropped it.
            files.append((each.stat().st_mtime_ns, each.stat().st_size, each.path))
    room = MOST_BYTES // _FOLDERS
    for _, size, path in sorted(files, reverse=True):
        if (room := room - size) < 0:
            Path(path).unlink(missing_ok=True)
