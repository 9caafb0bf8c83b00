"""Cutting a graph into as few parts as the operators between them allow.

A view, or a node that depends on weights alone, *floats*: every part that reads it has a copy. So
weights stay constants in each part, and a view that leaves is made by PyTorch, and shares memory
as it does in eager mode.
"""

import operator
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from torch import fx

from metasched.model.from_torch.operators import is_random
from metasched.torch_backend.choosing import device_of, gives_tensors, is_view

_BEFORE_ALL = -1


@dataclass(eq=False)
class Piece:
    """The nodes of one part, in the graph's order. `own` are those that do not float."""

    own: list[fx.Node] = field(default_factory=list)
    nodes: list[fx.Node] = field(default_factory=list)
    inputs: list[fx.Node] = field(default_factory=list)
    outputs: list[fx.Node] = field(default_factory=list)


class Partition:
    """`steps` are the pieces, and the nodes that PyTorch runs, in an order that they can run in."""

    def __init__(
        self, graph: fx.Graph, refused: Collection[fx.Node], weights: Collection[fx.Node]
    ) -> None:
        self._nodes = list(graph.nodes)
        self._ours = _ours(self._nodes, refused)
        self._constant = _constant(self._nodes, self._ours, weights)
        self._floating = {x for x in self._ours if is_view(x) or x in self._constant}
        self._in_torch = self._needed_by_torch()
        turns = self._turns()
        pieces: defaultdict[tuple[int, object], Piece] = defaultdict(Piece)
        for node in self._nodes:
            if self._is_anchored(node):
                pieces[turns[node], device_of(node)].own.append(node)
        for piece in pieces.values():
            self._complete(piece)
        wanted = self._wanted(list(pieces.values()))
        for piece in pieces.values():
            piece.outputs = [node for node in piece.own if node in wanted]
        ordered: list[tuple[tuple[int, int], Piece | fx.Node]] = [
            ((turn, 0), piece) for (turn, _), piece in pieces.items() if piece.outputs
        ]
        ordered += [((turns[x], 1), x) for x in self._nodes if x in self._in_torch]
        self.steps = [step for _, step in sorted(ordered, key=lambda pair: pair[0])]

    @property
    def pieces(self) -> list[Piece]:
        return [step for step in self.steps if isinstance(step, Piece)]

    def _is_anchored(self, node: fx.Node) -> bool:
        return node in self._ours and (node not in self._floating or node in self._stored_constants)

    def _needed_by_torch(self) -> set[fx.Node]:
        """A constant that it needs is stored by a part, unless it is made from nothing."""
        needed = {node for node in self._nodes if node not in self._ours}
        self._stored_constants: set[fx.Node] = set()
        for node in reversed(self._nodes):
            if node not in self._floating:
                continue
            is_read = any(user in needed for user in node.users)
            if is_read and (is_view(node) or not any(map(gives_tensors, node.all_input_nodes))):
                needed.add(node)
            elif is_read:
                self._stored_constants.add(node)
        return needed

    def _turns(self) -> dict[fx.Node, int]:
        """A node of PyTorch's runs after the pieces of its turn, and before those of the next."""
        turns: dict[fx.Node, int] = {}
        ready: dict[fx.Node, int] = {}  # The first turn whose pieces can read it.
        last_effect = _BEFORE_ALL
        for node in self._nodes:
            sources = node.all_input_nodes
            if node in self._ours:
                ready[node] = max((ready[each] for each in sources), default=0)
            if self._is_anchored(node):
                # A piece has one device, and only PyTorch moves tensors between them.
                turns[node] = ready[node]
            elif node in self._in_torch:
                turns[node] = max((turns[each] for each in sources), default=_BEFORE_ALL)
                if node.op == "output" or _mutates(node):
                    turns[node] = max(turns.values())
                if node.op == "call_function" and (is_random(node.target) or node.is_impure()):
                    last_effect = turns[node] = max(turns[node], last_effect)
                ready.setdefault(node, turns[node] + 1)
        return turns

    def _complete(self, piece: Piece) -> None:
        members, waiting = set(piece.own), list(piece.own)
        while waiting:
            fresh = self._floating.intersection(waiting.pop().all_input_nodes) - members
            members |= fresh
            waiting += fresh
        piece.nodes = [node for node in self._nodes if node in members]
        read = (source for node in piece.nodes for source in node.all_input_nodes)
        piece.inputs = [source for source in dict.fromkeys(read) if source not in members]

    def _wanted(self, pieces: list[Piece]) -> set[fx.Node]:
        by_torch = {source for node in self._in_torch for source in node.all_input_nodes}
        return by_torch.union(*(piece.inputs for piece in pieces))


def _ours(nodes: list[fx.Node], refused: Collection[fx.Node]) -> set[fx.Node]:
    ours: set[fx.Node] = set()
    for node in nodes:
        if node.op != "call_function" or not gives_tensors(node):
            continue
        if node.args[0] in ours if node.target is operator.getitem else node not in refused:
            ours.add(node)
    return ours


def _constant(
    nodes: list[fx.Node], ours: set[fx.Node], weights: Collection[fx.Node]
) -> set[fx.Node]:
    constant = set(weights)
    for node in nodes:
        if node in ours and constant.issuperset(filter(gives_tensors, node.all_input_nodes)):
            constant.add(node)
    return constant


def _mutates(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return bool(schema and schema.is_mutable)


def written_back(graph: fx.Graph) -> Mapping[fx.Node, fx.Node]:
    """For each input that the program mutates, the node that does so at the graph's end."""
    writes = (node for node in graph.nodes if _mutates(node))
    return {node.args[0]: node for node in writes if isinstance(node.args[0], fx.Node)}
