"""A model's contents as JSON and arrays, which is how the cache keeps them. None of it is code.

An object is written with all its fields, whatever they are, so one that is added cannot be lost.
A value of a kind that is not known here is refused.
"""

import dataclasses
import importlib
import json
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from pathlib import Path, PosixPath
from typing import Any

import numpy as np

from metasched.ir.open_sizes import OpenSize, decoded_size, encoded_size
from metasched.model.model import Model
from metasched.runtime.arrays import Array
from metasched.workload import Workload

_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, Counter)}


class NotDataError(TypeError):
    pass


def as_data(model: Model) -> tuple[str, list[Array]]:
    writer = _Writer()
    writer.written(model)
    return json.dumps(writer.objects, separators=(",", ":")), writer.arrays


def from_data(text: str | bytes, arrays: Sequence[Array]) -> Model:
    reader = _Reader(arrays)
    for each in json.loads(text):
        reader.objects.append(reader.built(each))
    model: Model = reader.objects[-1]
    return model


class _Writer:
    """`objects` lists each once, after its parts, so what was one object is one again."""

    def __init__(self) -> None:
        self.objects: list[list[Any]] = []
        self.arrays: list[Array] = []
        # The value is held too, so that no other gets its `id`.
        self._numbers: dict[int, tuple[int, object]] = {}

    def written(self, value: Any) -> Any:
        """A plain value, or an object's number in a list."""
        if type(value) in _PLAIN:
            return value
        if id(value) not in self._numbers:
            self.objects.append(self._described(value))
            self._numbers[id(value)] = len(self.objects) - 1, value
        return [self._numbers[id(value)][0]]

    def _described(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in _COLLECTIONS.values():
            return [kind.__name__, *map(self.written, value)]
        if kind in _MAPPINGS.values():
            return [kind.__name__, *map(self.written, [*value, *value.values()])]
        if kind is np.ndarray or kind is bytes:
            self.arrays.append(value if kind is np.ndarray else np.frombuffer(value, np.uint8))
            return [kind.__name__, len(self.arrays) - 1]
        if kind is Workload:
            return ["workload", value.to_json()]
        if kind is OpenSize:
            return ["size", encoded_size(value)]
        if kind is PosixPath:
            return ["path", str(value)]
        if isinstance(value, np.integer):
            return ["number", kind.__name__, int(value)]
        if not _is_record(kind):
            raise NotDataError(f"a {kind.__name__} cannot be written as data")
        fields = {name: self.written(each) for name, each in _fields_of(value).items()}
        return ["record", kind.__module__, kind.__name__, fields]


class _Reader:
    def __init__(self, arrays: Sequence[Array]) -> None:
        self.objects: list[Any] = []
        self._arrays = arrays

    def built(self, described: list[Any]) -> Any:
        kind, *parts = described
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](self._values(parts))
        if kind in _MAPPINGS:
            values, count = self._values(parts), len(parts) // 2
            return _MAPPINGS[kind](dict(zip(values[:count], values[count:], strict=True)))
        match described:
            case ["record", module, name, fields]:
                values = self._values(list(fields.values()))
                return _record(module, name, dict(zip(fields, values, strict=True)))
            case ["ndarray", number]:
                return self._arrays[number]
            case ["bytes", number]:
                return self._arrays[number].tobytes()
            case ["workload", text]:
                return Workload.from_json(text)
            case ["size", encoded]:
                return decoded_size(encoded)
            case ["path", text]:
                return Path(text)
            case ["number", dtype, number]:
                return np.dtype(dtype).type(number)
            case _:
                raise NotDataError(f"nothing is written as {kind!r}")

    def _values(self, written: list[Any]) -> list[Any]:
        return [self.objects[each[0]] if type(each) is list else each for each in written]


def _is_record(kind: type) -> bool:
    """A class of this package whose objects are their fields and no more."""
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    has_fields = is_named_tuple or dataclasses.is_dataclass(kind) or issubclass(kind, Enum | Model)
    is_findable = kind.__module__.startswith("metasched.") and kind.__name__ == kind.__qualname__
    return has_fields and is_findable


def _fields_of(record: Any) -> dict[str, Any]:
    if isinstance(record, Enum):
        return {"value": record.value}
    if isinstance(record, tuple):
        return dict(record._asdict())  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(record):
        return {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}
    return dict(vars(record))


def _record(module: str, name: str, fields: dict[str, Any]) -> Any:
    kind = module.startswith("metasched.") and getattr(importlib.import_module(module), name)
    if not (isinstance(kind, type) and _is_record(kind)):
        raise NotDataError(f"{module}.{name} is no record")
    if issubclass(kind, tuple | Enum):
        return kind(*fields.values())
    record: object = object.__new__(kind)
    for field, value in fields.items():
        object.__setattr__(record, field, value)
    return record
