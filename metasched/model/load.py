"""`load_onnx`, `load_torch` and `load`. Importing this loads no `onnx`, PyTorch or LLVM."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from metasched.errors import ArgumentError, ModelError
from metasched.model.model import Model
from metasched.model.remembered import remembered_model


def load_onnx(
    model: str | os.PathLike[str] | Any,
    shapes: Mapping[str, Sequence[int] | int] | None = None,
    *,
    winograd: bool = True,
    typical: Mapping[str, Sequence[int] | int] | None = None,
    state: Mapping[str, str] | bool | None = None,
) -> Model:
    """From a path or a `ModelProto`.

    `shapes` fixes the sizes that the file leaves open: an input's shape, or a named dimension's
    size. A named dimension that one input's shape fixes is fixed for all. The others stay open, and
    `typical` says in the same way at which sizes to tune. Without `winograd`, no convolution uses
    that algorithm, which rounds differently.

    `state` names the inputs that outputs of the run before feed, as in `{"past.*": "present.*"}`.
    True stands for the usual names.
    """
    if not isinstance(winograd, bool):
        raise ArgumentError(f"winograd must be True or False, not {winograd!r:.80}")
    if not importlib.util.find_spec("onnx"):
        raise ModelError('ONNX models need the extra: in the clone, run pip install ".[onnx]"')
    # The importer gets its arguments only through this, which is part of the cache's key.
    arguments: dict[str, Any] = {
        "shapes": {} if shapes is None else shapes,
        "typical": {} if typical is None else typical,
        "state": state,
        "winograd": winograd,
    }

    def imported() -> Model:
        from metasched.model.from_onnx.importer import import_model

        return import_model(model, **arguments)

    return remembered_model(model, arguments, imported)


def load_torch(
    module: Any,
    example_inputs: Any = None,
    *,
    dynamic_shapes: Any = None,
    shapes: Mapping[str, Sequence[int] | int] | None = None,
    typical: Mapping[str, Sequence[int] | int] | None = None,
    winograd: bool = True,
) -> Model:
    """From a module with a tuple or a dict of example inputs, through `torch.export`.

    It may also be an exported program, or the path of a `.pt2` file, which may run code.
    `dynamic_shapes` is that of `torch.export.export`, and leaves sizes open. The other arguments
    are those of `load_onnx`. The weights are copied.
    """
    if not isinstance(winograd, bool):
        raise ArgumentError(f"winograd must be True or False, not {winograd!r:.80}")
    if not importlib.util.find_spec("torch"):
        raise ModelError('PyTorch models need the extra: in the clone, run pip install ".[torch]"')
    from metasched.model.from_torch.exported import model_of_program, program_in

    source = Path(module) if isinstance(module, str | os.PathLike) else module
    program, name = program_in(source, example_inputs, dynamic_shapes)
    return model_of_program(program, name, shapes or {}, typical or {}, winograd)


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Any:
    """An exported `.so`: a kernel, or a model with `run`. It runs the file's code, so trust it.

    It uses this many `threads`, or by default those of the target that it was exported for.
    """
    from metasched.model.loaded import LoadedModel
    from metasched.runtime.export.loaded import LoadedKernel, OpenLibrary

    library = OpenLibrary(path, threads)
    return LoadedKernel(library) if "workload" in library.description else LoadedModel(library)
