"""The files that a model is made of."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import Message

from metasched.model.from_onnx.files import read_model
from metasched.model.from_onnx.locations import places_of


def files_of_model(path: Path) -> list[Path]:
    """Its own, and those that hold its tensors' data, whether or not a node reads the tensor."""
    return [path, *(place for each in data_locations(path) for place in places_of(each, path))]


def data_locations(path: Path) -> list[str]:
    model, _ = read_model(path)
    locations = {
        entry.value
        for tensor in _tensors_in(model)
        for entry in tensor.external_data
        if entry.key == "location" and "\0" not in entry.value
    }
    return sorted(locations)


def _tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    """They stand in graphs, attributes, branches and functions, so every field is searched."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(part)
