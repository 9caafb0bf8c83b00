"""A model as one library, with its packed weights in a file beside it."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from metasched.codegen.program import Program
from metasched.errors import ExportError
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Const
from metasched.model.memory import MemoryPlan
from metasched.model.model import TensorType
from metasched.model.on_cpu import Argument
from metasched.model.runnable import Runnable
from metasched.runtime.arrays import Array
from metasched.runtime.export.files import (
    STAMP_BYTES,
    WEIGHTS_SUFFIX,
    Packing,
    staging,
    write_library,
)
from metasched.runtime.export.interface import Interface, Parameter, Status
from metasched.runtime.export.kernels import FORMAT
from metasched.runtime.export.library import MEMORY, WEIGHTS, Address, Library, Step
from metasched.runtime.export.loaded import OpenLibrary
from metasched.target.target import Target

Ends = Sequence[tuple[str, TensorType]]


def export_model(
    function: str,
    ends: tuple[Ends, Ends],
    layers: Sequence[tuple[str, Program, Sequence[Argument]]],
    plan: MemoryPlan,
    target: Target,
    path: Path,
) -> None:
    """`ends` are the inputs and the outputs. Each layer has its name, program and buffers."""
    inputs, outputs = ([Parameter(n, DType(x.dtype), x.shape) for n, x in each] for each in ends)
    callers = [f"%in{n}" for n in range(len(inputs))] + [f"%out{n}" for n in range(len(outputs))]
    places = {number: Address(base) for number, base in enumerate(callers)}
    places |= {number: Address(MEMORY, offset) for number, offset in plan.buffers.items()}
    weights, steps, failures = Packing(STAMP_BYTES), [], list[str]()
    for (name, program, arguments), scratch in zip(layers, plan.scratch, strict=True):
        buffers = [_address(each, places, weights) for each in arguments]
        steps.append(Step(program, "run", buffers, Address(MEMORY, scratch), len(failures)))
        failures += [f"in layer {name!r}, {reason}" for reason in program.failures]
    interface = Interface(function, inputs, outputs, (), failures)
    description = {"format": FORMAT, "function": function, "inputs": ends[0], "outputs": ends[1]}
    remark = f"/* Call it first, with the {WEIGHTS_SUFFIX} file. */"
    loader = f"{remark}\nint {function}_load(const char *path)"
    with staging(path, has_weights=True) as [code_draft, header_draft, weights_draft]:
        stamp = _write_weights(weights, weights_draft)
        text, memory = json.dumps(description), Const(plan.size)
        library = Library(interface, target, steps, memory, text, stamp, weights.size)
        write_library(library, code_draft, header_draft, [loader])


def _address(argument: Argument, places: Mapping[int, Address], weights: Packing) -> Address:
    if isinstance(argument, int):
        return places[argument]
    return Address("null") if argument is None else Address(WEIGHTS, weights.add(argument))


def _write_weights(weights: Packing, path: Path) -> bytes:
    """The file starts with its hash, by which the library knows it."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        file.seek(STAMP_BYTES)
        for piece in weights.pieces():
            digest.update(piece)
            file.write(piece)
        file.seek(0)
        file.write(stamp := digest.hexdigest().encode())
    return stamp


class LoadedModel(Runnable):
    def __init__(self, library: OpenLibrary) -> None:
        inputs, outputs = (
            [
                (name, TensorType(tuple(shape), dtype))
                for name, (shape, dtype) in library.description[x]
            ]
            for x in ("inputs", "outputs")
        )
        super().__init__(library.description["function"], dict(inputs), outputs)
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

    def _run(self, ends: list[Array]) -> None:
        self._library.call(ends)


def _reopen(path: Path) -> LoadedModel:
    return LoadedModel(OpenLibrary(path))
