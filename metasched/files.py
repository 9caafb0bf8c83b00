"""Writing output files, so that a reader finds the old content or all of the new."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Gives a draft to fill for each path. None takes its place unless the block completes.

    An old file's mode and owner are kept, and so is a symbolic link to it. A device, a pipe or a
    name such as `/dev/stdout` cannot be replaced, so it is sent the finished draft.
    """
    with ExitStack() as stack:
        outputs = [_Stream(path) if _is_stream(path) else _File(path) for path in paths]
        drafts = [
            Path(stack.enter_context(output.private_folder()), path.name)
            for output, path in zip(outputs, paths, strict=True)
        ]
        yield drafts
        # A full disk may show only when a draft is synced, so all are before the first one moves.
        for output, draft in zip(outputs, drafts, strict=True):
            output.prepare(draft)
        for output, draft in zip(outputs, drafts, strict=True):
            output.publish(draft)


def is_same_file(first: Path, second: Path) -> bool:
    """By any spelling or link. Neither needs to exist yet."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


class _File:
    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        folder = self._path.parent
        if self._path.is_dir():
            raise IsADirectoryError(errno.EISDIR, f"{path.name or path} is a folder")
        if not folder.is_dir():
            raise FileNotFoundError(errno.ENOENT, f"there is no folder {folder}")
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, f"the folder {folder} is read-only")
        # Renaming asks only the folder, and would pass over the file's own protection.
        if self._path.exists() and not os.access(self._path, os.W_OK):
            raise PermissionError(errno.EACCES, f"{path.name} is read-only")

    def private_folder(self) -> tempfile.TemporaryDirectory[str]:
        """Beside the file, because a rename cannot leave its file system."""
        return tempfile.TemporaryDirectory(prefix=".metasched-", dir=self._path.parent)

    def prepare(self, draft: Path) -> None:
        _sync(draft)
        if not self._path.exists():
            return
        old = self._path.stat()
        # Only root may give a file away, and some file systems have no owners.
        with suppress(OSError):
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
        if draft.stat().st_mode != old.st_mode:
            draft.chmod(stat.S_IMODE(old.st_mode))

    def publish(self, draft: Path) -> None:
        draft.replace(self._path)
        with suppress(OSError):  # The file is in place, though not every folder can be synced.
            _sync(self._path.parent)


class _Stream:
    def __init__(self, path: Path) -> None:
        self._path = path

    def private_folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="metasched-")

    def prepare(self, draft: Path) -> None:
        """A stream has no mode to keep, and nothing to sync."""

    def publish(self, draft: Path) -> None:
        # Opening a descriptor's name anew would empty a file that the shell is appending to.
        descriptor = descriptor_named(self._path)
        destination = self._path if descriptor is None else os.dup(descriptor)
        with open(destination, "wb") as stream, draft.open("rb") as content:
            shutil.copyfileobj(content, stream)


def descriptor_named(path: Path) -> int | None:
    """1 for `/dev/stdout`, 63 for `/dev/fd/63`, and None for an ordinary path."""
    if not path.exists():
        return None
    while not is_same_file(path.parent, Path("/dev/fd")):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name) if path.name.isdecimal() else None


def _is_stream(path: Path) -> bool:
    try:
        mode = path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return False
    return descriptor_named(path) is not None or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
