"""A model that was exported as a library, opened again."""

import os
from pathlib import Path

from metasched.errors import ExportError
from metasched.model.runnable import Runnable
from metasched.runtime.arrays import Array
from metasched.runtime.engine.layer import TensorType
from metasched.runtime.engine.signature import Signature
from metasched.runtime.export.interface import WEIGHTS_SUFFIX, Status
from metasched.runtime.export.loaded import OpenLibrary


class LoadedModel(Runnable):
    def __init__(self, library: OpenLibrary) -> None:
        inputs, outputs = (
            [
                (name, TensorType(tuple(shape), dtype))
                for name, (shape, dtype) in library.description[x]
            ]
            for x in ("inputs", "outputs")
        )
        super().__init__(Signature(library.description["function"], dict(inputs), outputs))
        weights = library.path.with_suffix(WEIGHTS_SUFFIX)
        if (status := library.function("_load")(os.fsencode(weights))) == Status.NO_WEIGHTS:
            fault = "is unreadable, cut short or another export's"
            raise ExportError(f"{weights} {fault if weights.exists() else 'is missing'}")
        library.check(status)
        self._library = library

    def __repr__(self) -> str:
        return f"<Model {self.name}({', '.join(self.inputs)}), from {self._library.path}>"

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen, (self._library.path,)

    def _run(self, ends: list[Array], dims: tuple[int, ...]) -> None:
        self._library.call(ends, dims)


def _reopen(path: Path) -> LoadedModel:
    return LoadedModel(OpenLibrary(path))
