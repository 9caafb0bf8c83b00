"""Writing an export. Its files appear whole or not at all."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from metasched.errors import ArgumentError, ExportError
from metasched.figures import counted
from metasched.files import replacing
from metasched.integers import round_up
from metasched.runtime.arrays import Array
from metasched.runtime.export.interface import HEADER_START, WEIGHTS_SUFFIX
from metasched.runtime.export.library import Library, entries_of, object_code
from metasched.runtime.export.processors import needed_features
from metasched.target.host import host_architecture
from metasched.target.target import Target

STAMP_BYTES = 64

_ALIGNMENT = 64
_STAMP = re.compile(b"[0-9a-f]+")


class Packing:
    """Arrays and gaps end to end, each starting on a cache line."""

    def __init__(self, size: int = 0) -> None:
        self.size, self._arrays = size, list[Array]()
        self._offsets: dict[int, int] = {}

    def reserve(self, size: int) -> int:
        offset = self.size
        self.size += round_up(size, _ALIGNMENT)
        return offset

    def add(self, array: Array) -> int:
        """One that is added again keeps its place."""
        if id(array) not in self._offsets:
            self._arrays.append(array)
            self._offsets[id(array)] = self.reserve(array.nbytes)
        return self._offsets[id(array)]

    def pieces(self) -> Iterator[bytes]:
        for array in self._arrays:
            yield array.tobytes().ljust(round_up(array.nbytes, _ALIGNMENT), b"\0")


def checked_path(path: object, suffixes: Sequence[str]) -> Path:
    file = Path(path) if isinstance(path, str | os.PathLike) else Path()
    if file.suffix.lower() not in suffixes or "\0" in str(file):
        hint = "; a .cu is for a target such as cuda/sm_90" * (file.suffix.lower() == ".cu")
        wanted = " or ".join(suffixes)
        raise ArgumentError(f"this exports to a {wanted} file, not to {str(path)!r}{hint}")
    return file


def files_of_export(path: Path, *, has_weights: bool) -> list[Path]:
    """The code, its header, and a model's weights."""
    suffixes = [".h", WEIGHTS_SUFFIX] if has_weights else [".h"]
    return [path, *(path.parent / f"{path.stem}{suffix}" for suffix in suffixes)]


@contextmanager
def staging(path: Path, *, has_weights: bool = False) -> Iterator[list[Path]]:
    """A draft for each of `files_of_export`."""
    files = files_of_export(path, has_weights=has_weights)
    try:
        for companion in files[1:]:
            _require_replaceable(companion)
        with replacing(*files) as drafts:
            yield drafts
    except OSError as error:
        raise ExportError(f"cannot write {path}: {error.strerror}") from None


def _require_replaceable(companion: Path) -> None:
    """The user never named the header or the weights, so the file may be one of their own."""
    if not (companion.is_file() and companion.stat().st_size):
        return
    with companion.open("rb") as file:
        if companion.suffix == WEIGHTS_SUFFIX:
            role, is_ours = "weights", bool(_STAMP.fullmatch(file.read(STAMP_BYTES)))
        else:
            role, is_ours = "header", HEADER_START.encode() in file.read()
    if not is_ours:
        raise ExportError(
            f"the export's {role} would replace {companion}, which metasched did not write; "
            "move that, or export to another path"
        )


def write_library(library: Library, path: Path, header_path: Path) -> None:
    interface, target, entries = library.interface, library.target, entries_of(library)
    needs = " ".join(needed_features(target)) or "a 64-bit Arm processor"
    threads = counted(target.threads, "thread")
    summary = f"It uses {threads} by default, and needs:\n   {needs}.\n   Link with -pthread -lm."
    header = interface.header(summary, entries.declarations)
    header_path.write_text(header, "ascii")
    code = object_code(library, entries)
    if path.suffix.lower() == ".o":
        path.write_bytes(code)
    else:
        _link(code, path, target)


def _link(code: bytearray, path: Path, target: Target) -> None:
    architecture = target.triple.partition("-")[0]
    usual = "cc" if architecture == host_architecture() else f"{architecture}-linux-gnu-gcc"
    try:
        command = shlex.split(os.environ.get("CC", "")) or [usual]
    except ValueError as error:
        raise ExportError(f"CC is no command: {error}") from None
    if not shutil.which(command[0]):
        raise ExportError(f"a .so is linked by {command[0]}; install it, set CC, or export a .o")
    with tempfile.NamedTemporaryFile(suffix=".o") as file:
        Path(file.name).write_bytes(code)
        # The threads never end, so their code must stay mapped.
        command += ["-shared", "-Wl,-z,nodelete", "-o", str(path.absolute()), file.name]
        done = subprocess.run([*command, "-pthread", "-lm"], capture_output=True, text=True)
    if done.returncode:
        raise ExportError(f"{command[0]} could not link {path.name}: {done.stderr.strip()}")
