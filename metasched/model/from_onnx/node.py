"""One node as its converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.model.builder.operations import decoded
from metasched.model.builder.sizes import dims_behind, sizes_in
from metasched.model.graph.buffers import TensorView
from metasched.runtime.arrays import Array

_TYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(each.numpy): each
    for each in DType
    if each is not DType.BFLOAT16
} | {onnx.TensorProto.BFLOAT16: DType.BFLOAT16}

DeclaredShape = list[int | str] | None
"""A size that is open has a name, or else "?". None leaves even the rank open."""


@dataclass(frozen=True, slots=True)
class OnnxNode:
    """`attributes` are those that the node sets, and `defaults` the standard's in its opset.

    `outputs` are names, empty for one that is left out. `feeder` is the node that made the first
    input, if nothing else reads that. `stated_shapes` are what the file says of the outputs.
    """

    operator: str
    name: str
    opset: int
    inputs: Sequence[TensorView | None]
    attributes: dict[str, Any]
    defaults: dict[str, Any]
    outputs: Sequence[str]
    feeder: OnnxNode | None = None
    stated_shapes: Sequence[DeclaredShape] = ()

    def __getitem__(self, position: int) -> TensorView:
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
    def operands(self) -> list[TensorView]:
        return [each for each in self.inputs if each is not None]

    def optional(self, position: int) -> TensorView | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def stated_size(self, output: int, axis: int) -> int | None:
        """None unless that output is one of the model's, and the file fixes that size."""
        shape = self.stated_shapes[output] if output < len(self.stated_shapes) else None
        size = shape[axis] if shape else None
        return size if isinstance(size, int) else None

    def choice(self, attribute: str, *choices: Any) -> Any:
        """An attribute that has one of these values. The first serves as the default."""
        value = self(attribute, "")
        if value == "":  # Some exporters write that for the default.
            return choices[0]
        if value not in choices:
            listed = ", ".join(map(str, choices))
            raise ModelError(f"its {attribute} is {value!r}, which is none of {listed}")
        return value

    def known(self, position: int) -> Array:
        """An input that decides a shape or an order, and so must not depend on data."""
        if (array := decoded(self[position]).array) is None:
            is_of_sizes = self[position].buffer.is_formula or self[position].is_constant
            sizes = " and ".join(dims_behind(self[position])) or "an open size"
            cause = f"{sizes}; fix that in shapes=" if is_of_sizes else "the model's data"
            raise ModelError(f"input {position} must be constant, but depends on {cause}")
        return array

    def listed(self, position: int, attribute: str, default: Any = None) -> Any:
        """Numbers or sizes: an input in later opsets, and an attribute in earlier ones."""
        if self.optional(position) is None:
            return self(attribute, default)
        return sizes_in(self[position]) or self.known(position).reshape(-1).tolist()


Converter = Callable[[OnnxNode], TensorView | Sequence[TensorView]]
CONVERTERS: dict[str, Converter] = {}

_C = TypeVar("_C", bound=Converter)


def converts(*operators: str) -> Callable[[_C], _C]:
    def register(converter: _C) -> _C:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return register


def dtype_of(code: int) -> DType:
    if code not in _TYPES:
        names = {number: name for name, number in onnx.TensorProto.DataType.items()}
        raise ModelError(f"the data type {names.get(code, str(code)).lower()} is not supported")
    return _TYPES[code]
