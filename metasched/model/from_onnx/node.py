"""One node as its converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.model.graph import Value
from metasched.runtime.arrays import Array

_TYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(each.numpy): each
    for each in DType
    if each is not DType.BFLOAT16
} | {onnx.TensorProto.BFLOAT16: DType.BFLOAT16}


@dataclass(frozen=True, slots=True)
class Node:
    """`attributes` are those that the node sets, and `defaults` the standard's in its opset.

    `outputs` are names, empty for one that is left out. `feeder` is the node that made the first
    input, if nothing else reads that.
    """

    operator: str
    name: str
    opset: int
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    defaults: dict[str, Any]
    outputs: Sequence[str]
    feeder: Node | None = None

    def __getitem__(self, position: int) -> Value:
        if (value := self.optional(position)) is None:
            raise ModelError(f"it lacks input {position}")
        return value

    def __call__(self, attribute: str, default: Any = None) -> Any:
        """`default` serves where the standard states none, or the opset lacks the attribute."""
        return self.attributes.get(attribute, self.defaults.get(attribute, default))

    @property
    def output_count(self) -> int:
        """Up to the last that is not left out."""
        return max((n + 1 for n, name in enumerate(self.outputs) if name), default=1)

    @property
    def operands(self) -> list[Value]:
        return [each for each in self.inputs if each is not None]

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def choice(self, attribute: str, *choices: Any) -> Any:
        """An attribute that has one of these values. The first serves as the default."""
        value = self(attribute, "")
        if value == "":  # Some exporters write that for the default.
            return choices[0]
        if value not in choices:
            listed = ", ".join(map(str, choices))
            raise ModelError(f"its {attribute} is {value!r}, which is none of {listed}")
        return value

    def labelled(self, result: Value) -> Value:
        """The operations behind it that belong to no node yet become this one's."""
        waiting = [result]
        while waiting:
            if (operation := waiting.pop().buffer.operation) and not operation.operator:
                operation.operator, operation.name = self.operator, self.name
                waiting += operation.operands
        return result

    def known(self, position: int) -> Array:
        """An input that decides a shape or an order, and so must not depend on data."""
        if (array := self[position].array) is None:
            raise ModelError(f"input {position} must be constant, but depends on the model's data")
        return array

    def listed(self, position: int, attribute: str, default: Any = None) -> Any:
        """What later opsets take as an input, and earlier ones as an attribute."""
        if self.optional(position) is None:
            return self(attribute, default)
        return self.known(position).reshape(-1).tolist()


Converter = Callable[[Node], Value | Sequence[Value]]
CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return register


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    return [axis_of(each, rank) for each in axes]


def distinct_axes_of(axes: Iterable[int], rank: int) -> list[int]:
    if len(set(listed := axes_of(axes, rank))) < len(listed):
        raise ModelError(f"its axes {listed} name one twice")
    return listed


def dtype_of(code: int) -> DType:
    if code not in _TYPES:
        names = {number: name for name, number in onnx.TensorProto.DataType.items()}
        raise ModelError(f"the data type {names.get(code, str(code)).lower()} is not supported")
    return _TYPES[code]
