"""An exported `.so`, opened from Python. Nothing is compiled."""

import ctypes
import json
import os
import struct
from collections.abc import Mapping, Sequence
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from metasched.errors import ArgumentError, BoundsError, ExportError, OutOfMemoryError, TargetError
from metasched.runtime.arrays import Array, address_of, as_dense
from metasched.runtime.bounds import located
from metasched.runtime.export.interface import DESCRIPTION_SYMBOL, FORMAT, Status
from metasched.runtime.host_kernel import HostKernel
from metasched.runtime.kernel import Sizes
from metasched.runtime.results import Results
from metasched.schedule.schedule import Trace
from metasched.schedule.variants import Variants
from metasched.target.target import MAX_THREADS, Target
from metasched.workload import Workload


class _NoMemoryError(OutOfMemoryError, ExportError):
    """Programs catch it as either."""


# Where the table of sections lies, which ends the file.
_ELF_HEADER = struct.Struct("<40xQ10xHH")
_ERRORS = {
    Status.UNSUPPORTED_CPU: TargetError,
    Status.OUT_OF_MEMORY: _NoMemoryError,
    Status.BAD_SIZE: ArgumentError,
}
_WITH_ARRAYS = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)


class OpenLibrary:
    """Several may share one loaded file, so each passes its own `threads` to every call."""

    def __init__(self, given: object, threads: int | None = None) -> None:
        is_whole = isinstance(threads, Integral) and not isinstance(threads, bool)
        if threads is not None and not (is_whole and 1 <= threads <= MAX_THREADS):
            raise ArgumentError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}")
        if not isinstance(given, str | os.PathLike):
            raise ArgumentError(f"load takes the path of an exported .so, not {given!r}")
        self.path = path = Path(given).absolute()
        try:
            _require_whole(path)
            self._library = _opened(path, path.stat().st_ino)
            text = ctypes.c_char.in_dll(self._library, DESCRIPTION_SYMBOL)
        except OSError as error:
            reason = str(error).rpartition(f"{path.name}: ")[2]
            cause = error.strerror or f"it is no shared library for this machine ({reason})"
            raise ExportError(f"cannot open {given}: {cause}") from None
        except ValueError:
            raise ExportError(f"{given} is a library that metasched did not export") from None
        self.description = json.loads(ctypes.string_at(ctypes.addressof(text)))
        if self.description["format"] > FORMAT:
            raise ExportError(f"{given} is from a newer metasched")
        self.threads, self._with_arrays = threads, None
        if self.description["format"] > 1:
            self._with_arrays = ctypes.cast(self.function("_with_arrays"), _WITH_ARRAYS)
        elif threads:
            raise ExportError(f"{given} has a fixed number of threads; export it again")

    def call(self, arrays: Sequence[Array], dims: Sequence[int] = ()) -> None:
        self.check(self.status_of_call(np.array(list(map(address_of, arrays)), np.int64), dims))

    def status_of_call(self, addresses: Array, dims: Sequence[int]) -> int:
        """For an int64 array of the inputs' and the outputs' addresses."""
        if self._with_arrays is None:
            pointers = map(ctypes.c_void_p, addresses.tolist())
            return int(self.function("")(*pointers, *map(ctypes.c_int64, dims)))
        sizes = struct.pack(f"{len(dims)}q", *dims)
        return int(self._with_arrays(address_of(addresses), sizes, self.threads or 0))

    def size_fault(self, dims: Sequence[int]) -> str:
        """Why these dims have given `BAD_SIZE`."""
        (explain := self.function("_size_fault")).restype = ctypes.c_char_p
        return (explain(*map(ctypes.c_int64, dims)) or b"they are too large").decode()

    def function(self, suffix: str) -> Any:
        return getattr(self._library, self.description["function"] + suffix)

    def check(self, status: int) -> None:
        if status:
            (message := self.function("_message")).restype = ctypes.c_char_p
            kind = BoundsError if status > 0 else _ERRORS.get(Status(status), ExportError)
            raise kind(f"{self.path.name}: {message(status).decode()}")


def _require_whole(path: Path) -> None:
    """The loader would map the missing pages, and the process would die of reading them."""
    with path.open("rb") as file:
        header = file.read(_ELF_HEADER.size)
    if header.startswith(b"\x7fELF") and len(header) == _ELF_HEADER.size:
        table, entry_size, count = _ELF_HEADER.unpack(header)
        if path.stat().st_size < table + entry_size * count:
            raise ExportError(f"{path} is cut short")


@cache
def _opened(path: Path, inode: int) -> ctypes.CDLL:
    """The loader knows libraries by their paths, so a replaced file needs a new spelling."""
    return ctypes.CDLL(f"{path.parent}/{'./' * _opened.cache_info().currsize}{path.name}")


class LoadedKernel(HostKernel):
    def __init__(self, library: OpenLibrary) -> None:
        description, self._library = library.description, library
        workload = Workload.from_json(description["workload"])
        target = Target(description.get("target", "cpu"))
        choose = partial(_variants, description, workload)
        super().__init__(workload, target, choose, description["tuned"])
        # Only their shapes are ever looked at.
        self._embedded = {
            int(slot): np.broadcast_to(np.zeros((), self._dtypes[int(slot)]), shape)
            for slot, shape in description["embedded"].items()
        }
        self._bound = dict(self._embedded)
        self._results = Results(workload, self._bound)

    @property
    def source(self) -> str:
        raise ExportError("a kernel that was loaded from a library has no source")

    @property
    def assembly(self) -> str:
        raise ExportError(f"this kernel's code is in {self._library.path}; objdump -d prints it")

    def export(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        raise ExportError(f"this kernel is an export already: {self._library.path}")

    def __reduce__(self) -> tuple[Any, ...]:
        later = {self._names[n]: x for n, x in self._bound.items() if n not in self._embedded}
        return _reopen, (self._library.path, later, self._library.threads)

    def _compile(self) -> None:
        pass

    def _lower(self, listing: object) -> NoReturn:
        raise ExportError("a library holds no loops; see ms.build(kernel.schedule) in its place")

    def _with_timers(self) -> NoReturn:
        raise ExportError("a library has no timers; profile ms.build(kernel.schedule) in its place")

    def _take_bound(self, *, complete: bool) -> None:
        """What is bound after the export is passed in every call."""

    def _plan(self, dims: dict[str, int]) -> None:
        pass

    def _run(self, inputs: list[Array], outputs: list[Array], sizes: Sizes) -> None:
        given = {slot: as_dense(x) for slot, x in enumerate(inputs) if slot not in self._embedded}
        new = [x for number, x in enumerate(outputs) if number not in self._results.updated]
        try:
            self._library.call([*given.values(), *new], list(sizes.dims.values()))
        except BoundsError as error:
            raise located(error, self.workload, sizes.dims, given.get) from None


def _variants(description: Mapping[str, Any], workload: Workload) -> Variants:
    if "variants" in description:
        return Variants.from_json(description["variants"], workload)
    return Variants([Trace.from_json(description["trace"], workload)], [{}])


def _reopen(path: Path, bound: Mapping[str, Array], threads: int | None = None) -> LoadedKernel:
    return LoadedKernel(OpenLibrary(path, threads)).bind(**bound)
