"""Building the nodes of an ATen graph, and saying why one cannot be built."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx

from metasched.errors import ModelError
from metasched.ir.open_sizes import Size, typical_of
from metasched.model.builder.operations import labelled, model_input
from metasched.model.builder.views import transpose
from metasched.model.from_torch.call import Call
from metasched.model.from_torch.operators import CONVERTERS
from metasched.model.from_torch.sizes import Symbols, dtype_of, size_of
from metasched.model.graph.assumptions import Assumptions, equal
from metasched.model.graph.buffers import Order, Shape, TensorView


def shape_of(tensor: torch.Tensor, symbols: Symbols) -> Shape:
    return tuple(size_of(each, symbols) for each in tensor.shape)


def stored_input(
    tensor: torch.Tensor, order: Order, symbols: Symbols
) -> tuple[TensorView, TensorView]:
    """The model's input, whose axes are in this order, and the tensor as its readers see it."""
    shape = shape_of(tensor, symbols)
    stored = model_input(tuple(shape[axis] for axis in order), dtype_of(tensor.dtype))
    return stored, transpose(stored, [order.index(axis) for axis in range(len(order))])


class Builder:
    """`outside` gives the tensor of each node that was not built here."""

    def __init__(self, symbols: Symbols, outside: Callable[[fx.Node], TensorView]) -> None:
        self._symbols, self._outside = symbols, outside
        self._built: dict[fx.Node, Any] = {}
        self._given: dict[fx.Node, TensorView] = {}

    def value_of(self, node: fx.Node) -> Any:
        if node in self._built:
            return self._built[node]
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt | int | float):
            return value if isinstance(value, float) else size_of(value, self._symbols)
        if not isinstance(value, torch.Tensor):
            raise ModelError("it takes a number or an object that is known only in the call")
        if node not in self._given:
            self._given[node] = self._outside(node)
        return self._given[node]

    def add(self, node: fx.Node) -> None:
        if node.target is operator.getitem:
            source, position = node.args
            assert isinstance(source, fx.Node)
            self._built[node] = self._built[source][position]
            if self._built[node] is None and node.users:
                raise ModelError("a result of it is used that has no meaning here")
            return
        call = Call(node, self._symbols, self.value_of, self._built.__contains__)
        if call.operator not in CONVERTERS:
            raise ModelError("there is no kernel for it")
        built = self._built[node] = CONVERTERS[call.operator](call, *call.args, **call.kwargs)
        expected = node.meta["val"]
        pairs = (
            zip(built, expected, strict=True) if isinstance(built, list) else [(built, expected)]
        )
        for result, tensor in pairs:
            if result:
                self._check(
                    labelled(result, call.operator.split(".")[1].strip("_"), node.name), tensor
                )

    def _check(self, result: TensorView, expected: torch.Tensor) -> None:
        shape, dtype = shape_of(expected, self._symbols), dtype_of(expected.dtype)
        if _typical(result.shape) != _typical(shape) or result.dtype is not dtype:
            own, theirs = f"{result.dtype}{list(result.shape)}", f"{dtype}{list(shape)}"
            raise ModelError(f"its result would be {own} here, and is {theirs} in PyTorch")
        for size, wanted in zip(result.shape, shape, strict=True):
            equal(size, wanted)


def why_not_built(node: fx.Node, symbols: Symbols) -> str | None:
    """It is built once on trial, together with the nodes that pick its results."""

    def outside(source: fx.Node) -> TensorView:
        tensor = source.meta["val"]
        return model_input(shape_of(tensor, symbols), dtype_of(tensor.dtype))

    if str(node.target) not in CONVERTERS:
        return "there is no kernel for it"
    builder = Builder(symbols, outside)
    try:
        with Assumptions().collecting():
            for each in (node, *(user for user in node.users if user.target is operator.getitem)):
                builder.add(each)
    # A converter that meets arguments which nobody foresaw must not end the user's program.
    except Exception as error:
        return str(error) or type(error).__name__
    return None


def _typical(shape: Iterable[Size]) -> list[int]:
    return list(map(typical_of, shape))
