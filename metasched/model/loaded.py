"""A model that was exported as a library, opened again."""

import os
from pathlib import Path

import numpy as np

from metasched.errors import ExportError
from metasched.model.state import Startable
from metasched.runtime.arrays import Array, address_of
from metasched.runtime.engine.blocks import HostMemory, Memory
from metasched.runtime.engine.signature import Signature, UnfitSizesError
from metasched.runtime.export.interface import WEIGHTS_SUFFIX, Status
from metasched.runtime.export.loaded import OpenLibrary


class LoadedModel(Startable):
    def __init__(self, library: OpenLibrary) -> None:
        super().__init__(Signature.decoded(library.description["function"], library.description))
        weights = library.path.with_suffix(WEIGHTS_SUFFIX)
        if (status := library.function("_load")(os.fsencode(weights))) == Status.NO_WEIGHTS:
            fault = "is unreadable, cut short or another export's"
            raise ExportError(f"{weights} {fault if weights.exists() else 'is missing'}")
        library.check(status)
        self._library = library

    def __repr__(self) -> str:
        return f"<Model {self.name}({', '.join(self.inputs)}), from {self._library.path}>"

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen, (self._library.path, self._library.threads)

    def _run(self, ends: list[Array], dims: tuple[int, ...]) -> None:
        self._run_at(np.array(list(map(address_of, ends)), np.int64), dims)

    def _memory(self) -> Memory:
        return HostMemory()

    def _run_at(self, ends: Array, dims: tuple[int, ...]) -> None:
        if (status := self._library.status_of_call(ends, dims)) == Status.BAD_SIZE:
            raise UnfitSizesError(self._library.size_fault(dims))
        self._library.check(status)


def _reopen(path: Path, threads: int | None = None) -> LoadedModel:
    return LoadedModel(OpenLibrary(path, threads))
