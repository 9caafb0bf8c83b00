"""Reading a model's file, and its tensors."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from metasched.errors import ArgumentError, ModelError
from metasched.model.from_onnx.external_data import (
    LFS_POINTER,
    LFS_POINTER_START,
    from_bytes,
    read_external,
)
from metasched.model.from_onnx.outline import left_in_file, outline_of
from metasched.model.from_onnx.small_integers import stored_type, with_bits
from metasched.model.graph.buffers import TensorView, constant
from metasched.runtime.arrays import Array
from metasched.runtime.engine.weights import kept_on_disk

_LARGEST_FILE_BYTES = 2 << 30
_TELLING_BYTES = 64
_OTHER_FORMATS = {
    b"PK\3\4": "a zip archive, such as a PyTorch checkpoint",
    LFS_POINTER_START: LFS_POINTER,
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
}


def read_model(source: object) -> tuple[onnx.ModelProto, Path | None]:
    """With the file, if it came from one. Its large initializers are then still in there."""
    if isinstance(source, onnx.ModelProto):
        if not source.graph.output:
            raise ModelError("the model has no outputs")
        return source, None
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"load_onnx takes a path or a ModelProto, not {type(source).__name__}")
    path = Path(source)
    try:
        if path.stat().st_size > _LARGEST_FILE_BYTES:
            raise ModelError(f"{path} is over 2 GiB, which no ONNX file is")
        with path.open("rb") as file:
            content, model = _parsed(file, is_plain=path.is_file())
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    if model.graph.output and model.opset_import:
        return model, path
    for start, kind in _OTHER_FORMATS.items():
        if content.startswith(start):
            raise ModelError(f"{path} is not an ONNX model, but {kind}")
    # A model starts with the field that holds its format's version.
    if content[:1] == b"\x08" and b"\3" <= content[1:2] <= b"\x20":
        raise ModelError(f"{path} is an ONNX model that is truncated or damaged")
    raise ModelError(f"{path} is {'not an ONNX model' if content else 'empty'}")


def _parsed(file: BinaryIO, *, is_plain: bool) -> tuple[bytes, onnx.ModelProto]:
    """Its first bytes, and the model, which is empty if it is none. A pipe must be read whole."""
    content = file.read(_TELLING_BYTES if is_plain else -1)
    try:
        return content, outline_of(file) if is_plain else onnx.ModelProto.FromString(content)
    except (DecodeError, ValueError):
        return content, onnx.ModelProto()


def taken_apart(
    model: onnx.ModelProto, path: Path | None
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A copy without its initializers, and those by name. A faulty one stays, to be reported."""
    graph, faulty = model.graph, []

    def readable() -> Iterator[tuple[str, Array]]:
        for tensor in graph.initializer:
            try:
                yield tensor.name, _read_array(tensor, path)
            except ModelError:
                faulty.append(tensor)

    weights = kept_on_disk(readable())
    inputs = [each for each in graph.input if each.name not in weights]
    bare = onnx.GraphProto(
        name=graph.name, node=graph.node, input=inputs, output=graph.output, initializer=faulty
    )
    rest = onnx.ModelProto(graph=bare, opset_import=model.opset_import, functions=model.functions)
    return rest, weights


def read_tensor(tensor: onnx.TensorProto, path: Path | None) -> TensorView:
    _, bits = stored_type(tensor.data_type)
    return with_bits(constant(_read_array(tensor, path)), bits)


def _read_array(tensor: onnx.TensorProto, path: Path | None) -> Array:
    dtype, bits = stored_type(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        if path is None:
            raise ModelError("its data is in another file; pass load_onnx the model's path")
        return read_external(tensor, path)
    if (content := left_in_file(tensor, path)) is not None:
        return from_bytes(tensor, content)
    try:
        array = onnx.numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ModelError(f"its data does not fit its shape: {error}") from None
    return array.astype(dtype.numpy) if bits else array
