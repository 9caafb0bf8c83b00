"""Making a part's `Model`, for given weights and for the layouts that its inputs have."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import fx

from metasched.model.builder.views import transpose
from metasched.model.cutting import model_of_graph
from metasched.model.from_torch.building import Builder, stored_input
from metasched.model.from_torch.sizes import array_of, order_of
from metasched.model.from_torch.symbols import GraphSymbols, require_ranges
from metasched.model.graph.assumptions import Assumptions
from metasched.model.graph.buffers import Order, TensorView, constant
from metasched.model.model import Model
from metasched.model.updates import with_updates
from metasched.torch_backend.partition import Piece


class Made(NamedTuple):
    """`orders` are the outputs'. `updates` gives the model's input that an output overwrites."""

    model: Model
    orders: list[Order]
    updates: dict[int, int]


@dataclass(frozen=True, slots=True)
class Recipe:
    """The `free` outputs may have any layout. `updates` gives the input that an output replaces."""

    piece: Piece
    symbols: GraphSymbols
    free: Collection[fx.Node]
    updates: Mapping[fx.Node, fx.Node]

    def made(
        self,
        orders: Mapping[fx.Node, Order],
        weights: Mapping[fx.Node, torch.Tensor],
        winograd: bool,
    ) -> Made:
        """The model's inputs are the nodes that have `orders`."""
        assumptions, sizes = Assumptions(), self.symbols.sizes
        with assumptions.collecting():
            require_ranges(sizes, self.symbols.ranges)
            inputs = {x: stored_input(x.meta["val"], order, sizes) for x, order in orders.items()}

            def outside(node: fx.Node) -> TensorView:
                return inputs[node][1] if node in inputs else constant(array_of(weights[node]))

            builder = Builder(sizes, outside)
            for node in self.piece.nodes:
                builder.add(node)
            results = {node: builder.value_of(node) for node in self.piece.outputs}
            stored_as = [self._order_for(node, value, orders) for node, value in results.items()]
            pairs = zip(results.items(), stored_as, strict=True)
            outputs = [(node.name, transpose(value, order)) for (node, value), order in pairs]
        stored = {node.name: each for node, (each, _) in inputs.items()}
        model = model_of_graph("graph", stored, outputs, assumptions, winograd=winograd)
        wanted = {
            self.piece.outputs.index(output): list(orders).index(replaced)
            for output, replaced in self.updates.items()
        }
        model, updates = with_updates(model, wanted)
        return Made(model, stored_as, updates)

    def _order_for(
        self, node: fx.Node, value: TensorView, orders: Mapping[fx.Node, Order]
    ) -> Order:
        if node in self.updates:
            return orders[self.updates[node]]
        return value.order if node in self.free else order_of(node.meta["val"])
