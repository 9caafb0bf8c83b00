"""Tensors whose data is in a file beside the model's.

`onnx`'s own reader refuses every link, and a Hugging Face cache holds nothing else.
"""

import math
import os
from pathlib import Path

import numpy as np
import onnx

from metasched.errors import ModelError
from metasched.integers import ceil_div
from metasched.model.from_onnx.small_integers import stored_type, widened
from metasched.runtime.arrays import Array

LFS_POINTER_START = b"version https://git-lfs"
LFS_POINTER = "a Git LFS pointer; fetch the file with `git lfs pull`"


def read_external(tensor: onnx.TensorProto, model_path: Path) -> Array:
    entries = {each.key: each.value for each in tensor.external_data}
    file = _located(entries.get("location", ""), model_path)
    (dtype, bits), shape = stored_type(tensor.data_type), list(tensor.dims)
    size = ceil_div(math.prod(shape) * (bits or 8 * dtype.itemsize), 8)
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
    stored = np.frombuffer(content, dtype.numpy)
    return widened(stored, shape, dtype, bits) if bits else stored.reshape(shape)


def places_of(location: str, model_path: Path) -> list[Path]:
    """If the model alone was linked, its data is still beside the original."""
    return [each.parent / os.path.normpath(location) for each in (model_path, model_path.resolve())]


def _located(location: str, model_path: Path) -> Path:
    """The model's own text must stay in its folder. Links in that folder may lead anywhere."""
    if not location or "\0" in location:
        raise ModelError(f"its data's location {location!r} is no file's name")
    relative = Path(os.path.normpath(location))
    if relative.is_absolute() or os.pardir in relative.parts:
        fault = "is absolute" if relative.is_absolute() else "leaves the model's folder"
        remedy = "save the model again with its data beside it"
        raise ModelError(f"its data's location {location!r} {fault}; {remedy}")
    places = places_of(location, model_path)
    return next(filter(os.path.lexists, places), places[0])


def _byte_count(name: str, text: str) -> int:
    if not text.strip().isdecimal():
        raise ModelError(f"its data's {name} is {text!r}, which is no number of bytes")
    return int(text)


def _read(file: Path, offset: int, length: int) -> bytes:
    available = file.stat().st_size
    if not file.is_file():  # Opening a pipe would wait for ever.
        raise ModelError(f"its data is in {file}, which is not a regular file")
    with file.open("rb") as opened:
        if opened.read(len(LFS_POINTER_START)) == LFS_POINTER_START:
            raise ModelError(f"its data is in {file}, which is {LFS_POINTER}")
        if offset + length > available:
            cause = f"it ends at byte {offset + length}, but {file} has only {available}"
            raise ModelError(f"its data is missing or truncated: {cause}")
        opened.seek(offset)
        return opened.read(length)
