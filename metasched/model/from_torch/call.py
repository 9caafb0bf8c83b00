"""One node as its converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx

from metasched.ir.dtypes import DType
from metasched.ir.open_sizes import Size
from metasched.model.builder.operations import cast
from metasched.model.builder.views import reshape
from metasched.model.from_torch.sizes import Symbols, dtype_of, size_of
from metasched.model.graph.buffers import Shape, TensorView

Operand = TensorView | Size | float
"""A tensor, or a number that stands in for one."""

Converter = Callable[..., Any]
"""It takes the `Call`, and then the operator's own arguments, with tensors as `TensorView`s."""

CONVERTERS: dict[str, Converter] = {}

_Function = TypeVar("_Function", bound=Converter)
# They say where a result lies, which is the caller's business.
_PLACING = ("device", "layout", "memory_format", "non_blocking", "pin_memory", "requires_grad")


def converts(*names: str) -> Callable[[_Function], _Function]:
    """`add.Tensor` names an overload of ATen's, and `relu` its default one."""

    def register(converter: _Function) -> _Function:
        for name in names:
            whole = name if name.startswith("prims.") else f"aten.{name}"
            CONVERTERS[whole if whole.count(".") == 2 else f"{whole}.default"] = converter
        return converter

    return register


@dataclass(frozen=True, slots=True)
class Call:
    """`value_of` gives what a node of the graph has become, and `is_inside` if it was built."""

    node: fx.Node
    symbols: Symbols
    value_of: Callable[[fx.Node], Any]
    is_inside: Callable[[fx.Node], bool]

    @property
    def operator(self) -> str:
        return str(self.node.target)

    @property
    def args(self) -> list[Any]:
        return [self._translated(each) for each in self.node.args]

    @property
    def kwargs(self) -> dict[str, Any]:
        named = self.node.kwargs.items()
        return {name: self._translated(each) for name, each in named if name not in _PLACING}

    @property
    def dtype(self) -> DType:
        """Of its result, or of the first."""
        return dtype_of(self._result(0).dtype)

    @property
    def shape(self) -> Shape:
        return self.shape_of(0)

    def shape_of(self, position: int) -> Shape:
        return tuple(size_of(each, self.symbols) for each in self._result(position).shape)

    def shaped(self, x: TensorView, position: int = 0) -> TensorView:
        """In its result's type, with axes of size 1 added or dropped as that has them."""
        return reshape(cast(x, dtype_of(self._result(position).dtype)), self.shape_of(position))

    def common_dtype(self) -> DType:
        """To which PyTorch promotes its first two arguments."""
        first, second = (x.meta["val"] if isinstance(x, fx.Node) else x for x in self.node.args[:2])
        return dtype_of(
            torch.result_type(*(0 if isinstance(x, torch.SymInt) else x for x in (first, second)))
        )

    def feeder(self, operator: str) -> Call | None:
        """The node that gives its first argument, if it is of this kind and has no other user."""
        source = self.node.args[0]
        if not (isinstance(source, fx.Node) and self.is_inside(source) and len(source.users) == 1):
            return None
        found = Call(source, self.symbols, self.value_of, self.is_inside)
        return found if found.operator == operator else None

    def _result(self, position: int) -> torch.Tensor:
        value = self.node.meta["val"]
        result: torch.Tensor = value[position] if isinstance(value, list | tuple) else value
        return result

    def _translated(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._translated(each) for each in argument]
        if isinstance(argument, fx.Node):
            return self.value_of(argument)
        return dtype_of(argument) if isinstance(argument, torch.dtype) else argument
