"""Tensors whose data is in a file beside the model's.

`onnx`'s own reader refuses every link, and a Hugging Face cache holds nothing else.
"""

import math
from pathlib import Path

import onnx

from metasched.errors import ModelError
from metasched.integers import ceil_div
from metasched.model.from_onnx.locations import fault_of, located
from metasched.model.from_onnx.outline import mapped_bytes
from metasched.model.from_onnx.small_integers import stored_type, widened
from metasched.runtime.arrays import Array

LFS_POINTER_START = b"version https://git-lfs"
LFS_POINTER = "a Git LFS pointer; fetch the file with `git lfs pull`"


def read_external(tensor: onnx.TensorProto, model_path: Path) -> Array:
    entries = {each.key: each.value for each in tensor.external_data}
    if fault := fault_of(location := entries.get("location", "")):
        raise ModelError(f"its data's location {location!r} {fault}")
    file = located(location, model_path)
    size, shape = _size_of(tensor), list(tensor.dims)
    offset = _byte_count("offset", entries.get("offset", "0"))
    length = _byte_count("length", entries.get("length", str(size)))
    if length != size or min(shape, default=0) < 0:
        raise ModelError(f"its data is said to have {length} bytes, which do not make {shape}")
    try:
        content = _read(file, offset, length)
    except FileNotFoundError:
        cause = f"is a broken link to {file.readlink()}" if file.is_symlink() else "does not exist"
        raise ModelError(f"its data is missing or truncated: {file} {cause}") from None
    except OSError as error:
        raise ModelError(f"cannot read its data in {file}: {error.strerror}") from None
    return from_bytes(tensor, content)


def from_bytes(tensor: onnx.TensorProto, content: Array) -> Array:
    (dtype, bits), shape = stored_type(tensor.data_type), list(tensor.dims)
    if content.size != _size_of(tensor) or min(shape, default=0) < 0:
        cause = f"{content.size} bytes do not make {shape}"
        raise ModelError(f"its data does not fit its shape: {cause}")
    stored = content.view(dtype.numpy)
    return widened(stored, shape, dtype, bits) if bits else stored.reshape(shape)


def _size_of(tensor: onnx.TensorProto) -> int:
    dtype, bits = stored_type(tensor.data_type)
    return ceil_div(math.prod(tensor.dims) * (bits or 8 * dtype.itemsize), 8)


def _byte_count(name: str, text: str) -> int:
    if not text.strip().isdecimal():
        raise ModelError(f"its data's {name} is {text!r}, which is no number of bytes")
    return int(text)


def _read(file: Path, offset: int, length: int) -> Array:
    available = file.stat().st_size
    if not file.is_file():  # Opening a pipe would wait for ever.
        raise ModelError(f"its data is in {file}, which is not a regular file")
    with file.open("rb") as opened:
        if opened.read(len(LFS_POINTER_START)) == LFS_POINTER_START:
            raise ModelError(f"its data is in {file}, which is {LFS_POINTER}")
        if offset + length > available:
            cause = f"it ends at byte {offset + length}, but {file} has only {available}"
            raise ModelError(f"its data is missing or truncated: {cause}")
        return mapped_bytes(opened, offset, length)
