"""Writing an export. Its files appear whole or not at all."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from metasched.errors import ArgumentError, ExportError
from metasched.figures import counted
from metasched.runtime.arrays import Array
from metasched.runtime.export.interface import HEADER_START
from metasched.runtime.export.library import Library, object_code
from metasched.runtime.export.processors import needed_features
from metasched.target.host import host_architecture
from metasched.target.target import Target

_ALIGNMENT = 64


class Packing:
    """Arrays and gaps end to end, each starting on a cache line."""

    def __init__(self, size: int = 0) -> None:
        self.size, self._arrays = size, list[Array]()

    def reserve(self, size: int) -> int:
        offset, self.size = self.size, self.size + size + -size % _ALIGNMENT
        return offset

    def add(self, array: Array) -> int:
        self._arrays.append(array)
        return self.reserve(array.nbytes)

    def pieces(self) -> Iterator[bytes]:
        for array in self._arrays:
            yield array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)


def checked_path(path: object, suffixes: Sequence[str]) -> Path:
    file = Path(path) if isinstance(path, str | os.PathLike) else Path()
    if file.suffix.lower() not in suffixes or "\0" in str(file):
        hint = "; a .cu is for a target such as cuda/sm_90" * (file.suffix.lower() == ".cu")
        wanted = " or ".join(suffixes)
        raise ArgumentError(f"this exports to a {wanted} file, not to {str(path)!r}{hint}")
    return file


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A path of the same name in a folder of its own. All that is written there moves beside it."""
    try:
        _require_replaceable(path)
        with tempfile.TemporaryDirectory(prefix=".metasched-", dir=path.parent) as folder:
            yield Path(folder, path.name)
            for written in Path(folder).iterdir():
                written.replace(path.with_name(written.name))
    except OSError as error:
        raise ExportError(f"cannot write {path}: {error.strerror}") from None


def _require_replaceable(path: Path) -> None:
    """The user never named the header, so it may be one of their own."""
    if path.is_dir():
        raise ExportError(f"cannot write {path}: it is a folder")
    header = path.with_suffix(".h")
    if header.exists() and (text := header.read_bytes()) and HEADER_START.encode() not in text:
        raise ExportError(
            f"the export's header would replace {header}, which metasched did not write; "
            "move that, or export to another path"
        )


def write_library(library: Library, path: Path, more_declarations: Iterable[str] = ()) -> None:
    """With its header."""
    interface, target = library.interface, library.target
    needs = " ".join(needed_features(target)) or "a 64-bit Arm processor"
    threads = counted(target.threads, "thread")
    summary = f"It uses {threads}, and needs:\n   {needs}.\n   Link with -pthread -lm."
    header = interface.header(summary, [interface.prototype(), *more_declarations])
    path.with_suffix(".h").write_text(header, "ascii")
    code = object_code(library)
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
