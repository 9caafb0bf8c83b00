"""Parsing a model's file without its large initializers, which protobuf would copy twice.

Their bytes stay in the file, and each such tensor notes where. They are mapped when they are read.
"""

import mmap
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx

from metasched.errors import ModelError
from metasched.runtime.arrays import Array

_SMALLEST_LEFT_BYTES = 32 << 10
_NOTE = "metasched.left_in_file"
# Numbers of fields, and the wire format's kinds of field.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_NUMBER, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_LONGEST_HEADER = 20

_mappings: weakref.WeakValueDictionary[str, mmap.mmap] = weakref.WeakValueDictionary()


class _Field(NamedTuple):
    """Places in the file. `number` is 0 unless the field has a length."""

    number: int
    start: int
    contents: int
    stop: int


def outline_of(file: BinaryIO) -> onnx.ModelProto:
    """Raises `ValueError` or protobuf's `DecodeError` if the file is no message."""
    model = onnx.ModelProto()
    for field in _fields(file, 0, os.fstat(file.fileno()).st_size):
        if field.number == _GRAPH:
            _merge_graph(file, field, model.graph)
        else:
            model.MergeFromString(_read(file, field.start, field.stop))
    return model


def left_in_file(tensor: onnx.TensorProto, path: Path | None) -> Array | None:
    """Its bytes, if the outline has left them out."""
    note = next((each.value for each in tensor.external_data if each.key == _NOTE), None)
    if not (note and path):
        return None
    try:
        with path.open("rb") as file:
            version, start, stop = note.split()
            if version == _version_of(file):
                return mapped_bytes(file, int(start), int(stop) - int(start))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    raise ModelError(f"{path} changed while it was being read")


def mapped_bytes(file: BinaryIO, offset: int, length: int) -> Array:
    """Only for the time of an import, since the user may then overwrite the file."""
    if length >= _SMALLEST_LEFT_BYTES:
        try:
            if not (mapping := _mappings.get(version := _version_of(file))):
                mapping = _mappings[version] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return np.ndarray((length,), np.uint8, mapping, offset)
        except OSError:  # Some file systems cannot map.
            pass
    return np.frombuffer(_read(file, offset, offset + length), np.uint8)


def _merge_graph(file: BinaryIO, whole: _Field, graph: onnx.GraphProto) -> None:
    merged = whole.contents
    for field in _fields(file, whole.contents, whole.stop):
        if field.number == _INITIALIZER and field.stop - field.contents >= _SMALLEST_LEFT_BYTES:
            graph.MergeFromString(_read(file, merged, field.start))
            _merge_tensor(file, field, graph.initializer.add())
            merged = field.stop
    graph.MergeFromString(_read(file, merged, whole.stop))


def _merge_tensor(file: BinaryIO, whole: _Field, tensor: onnx.TensorProto) -> None:
    merged, data = whole.contents, None
    for field in _fields(file, whole.contents, whole.stop):
        if field.number == _RAW_DATA:
            tensor.MergeFromString(_read(file, merged, field.start))
            merged, data = field.stop, field
    tensor.MergeFromString(_read(file, merged, whole.stop))
    if data and not onnx.external_data_helper.uses_external_data(tensor):
        tensor.external_data.add(
            key=_NOTE, value=f"{_version_of(file)} {data.contents} {data.stop}"
        )


def _fields(file: BinaryIO, start: int, stop: int) -> Iterator[_Field]:
    while start < stop:
        header = _read(file, start, min(start + _LONGEST_HEADER, stop))
        tag, used = _number_at(header, 0)
        number, kind = divmod(tag, 8)
        if kind == _DELIMITED:
            length, used = _number_at(header, used)
        elif kind == _NUMBER:
            length, used = 0, _number_at(header, used)[1]
        elif (length := _FIXED_BYTES.get(kind, 0)) == 0:
            raise ValueError("a field is of no known kind")
        if (end := start + used + length) > stop:
            raise ValueError("a field is cut short")
        yield _Field(number if kind == _DELIMITED else 0, start, start + used, end)
        start = end


def _number_at(header: bytes, start: int) -> tuple[int, int]:
    """With the place behind it. Each byte holds seven bits, and says whether more follow."""
    number = 0
    for count, byte in enumerate(header[start:]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, start + count + 1
    raise ValueError("a number is cut short")


def _read(file: BinaryIO, start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def _version_of(file: BinaryIO) -> str:
    status = os.fstat(file.fileno())
    return f"{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"
