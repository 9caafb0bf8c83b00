"""One ATen graph as our parts, with PyTorch's operators between them."""

import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext

from metasched.errors import ModelError
from metasched.model.from_torch.symbols import GraphSymbols
from metasched.torch_backend.choosing import gives_tensors, is_product, is_view, refusals
from metasched.torch_backend.fallbacks import note_fallback
from metasched.torch_backend.options import Options
from metasched.torch_backend.part import Part
from metasched.torch_backend.partition import Partition, Piece, written_back
from metasched.torch_backend.recipe import Recipe

# In a graph's budget, a product counts as so many other operators.
_WEIGHT_OF_A_PRODUCT = 20
_COPY_BACK = "aten.copy_.default"
_VIEWS_BY_STRIDES = ("aten.view.default", "aten._unsafe_view.default")


def compiled_graph(kind: str, options: Options, module: fx.GraphModule) -> Callable[..., Any]:
    """Each part is built when it first runs, since only then are its weights known."""
    graph = module.graph
    symbols = GraphSymbols.of(graph.find_nodes(op="placeholder"))
    weights = _weights_of(graph) if kind == "inference" else set()
    partition = _partition(graph, symbols, weights, kind, options)
    free = _free_in_layout(graph, partition) if kind == "forward" else set()
    efforts = {piece: _effort_of(piece) for piece in partition.pieces}

    def part_of(piece: Piece) -> Part:
        piece.inputs += {
            x.node: None for x in symbols.sources.values() if x.node not in piece.inputs
        }
        recipe = Recipe(piece, symbols, free, _updates(graph, partition, piece))
        share = options.share(efforts[piece] / sum(efforts.values()))
        return Part(recipe, weights, _in_torch(module, piece), share, kind)

    forward: Callable[..., Any] = fx.GraphModule(module, _with_parts(partition, part_of)).forward
    return forward


def _weights_of(graph: fx.Graph) -> set[fx.Node]:
    """The parameters, buffers and constants that the program does not mutate."""
    inputs, context = graph.find_nodes(op="placeholder"), TracingContext.try_get()
    static = context.fw_metadata.static_input_indices if context and context.fw_metadata else ()
    found = [
        *(inputs[position] for position in static),
        *graph.find_nodes(op="get_attr", sort=False),
    ]
    fixed = [
        x for x in found if gives_tensors(x) and all(type(n) is int for n in x.meta["val"].shape)
    ]
    return set(fixed) - written_back(graph).keys()


def _partition(
    graph: fx.Graph, symbols: GraphSymbols, weights: set[fx.Node], kind: str, options: Options
) -> Partition:
    refused = refusals(graph, symbols.sizes)
    partition = Partition(graph, refused, weights)
    told = {x: why for x, why in refused.items() if str(x.target) != _COPY_BACK}
    if told and not options.fallback:
        lines = dict.fromkeys(f"{node.target}: {reason}" for node, reason in told.items())
        raise ModelError("\n  ".join(["fallback is off, and PyTorch would have to run:", *lines]))
    if lone := [piece.own[0] for piece in partition.pieces if told and _is_lone(piece)]:
        told |= dict.fromkeys(lone, "it has nothing to be fused with")
        partition = Partition(graph, refused | told, weights)
    for node, reason in told.items():
        note_fallback(node, reason, kind)
    return partition


def _is_lone(piece: Piece) -> bool:
    """Between PyTorch's operators, one step on each element gains nothing from a kernel of ours."""
    worked = [node for node in piece.nodes if not is_view(node)]
    return len(worked) == 1 and torch.Tag.pointwise in getattr(worked[0].target, "tags", ())


def _effort_of(piece: Piece) -> int:
    return sum(_WEIGHT_OF_A_PRODUCT if is_product(node) else 1 for node in piece.own)


def _free_in_layout(graph: fx.Graph, partition: Partition) -> set[fx.Node]:
    """What only the backward graph gets may stay as our kernels store it. Its parts adapt."""
    context = TracingContext.try_get()
    if not (context and context.fw_metadata) or any(
        "as_strided" in str(x.target) for x in graph.nodes
    ):
        return set()
    output = graph.output_node()
    strict = set(output.args[0][: context.fw_metadata.num_forward])
    in_torch = {step for step in partition.steps if isinstance(step, fx.Node)} - {output}
    for node in reversed(graph.nodes):
        if node in in_torch and (node in strict or not is_view(node)):
            strict.update(node.all_input_nodes)
    return set(graph.nodes) - strict


def _updates(graph: fx.Graph, partition: Partition, piece: Piece) -> Mapping[fx.Node, fx.Node]:
    """The outputs that only replace an input, whose old contents nothing else reads."""
    others = [step for step in partition.steps if step is not piece]
    readers = [(x, x.inputs if isinstance(x, Piece) else x.all_input_nodes) for x in others]
    updates = {}
    for mutated, write in written_back(graph).items():
        if str(write.target) != _COPY_BACK or (value := write.args[1]) not in piece.outputs:
            continue
        is_shared = any(mutated in read or value in read for x, read in readers if x is not write)
        if mutated in piece.inputs and not is_shared:
            updates[value] = mutated
    return updates


def _in_torch(module: fx.GraphModule, piece: Piece) -> Callable[..., Any]:
    graph = fx.Graph()
    values = {node: graph.placeholder(node.name) for node in piece.inputs}
    for node in piece.nodes:
        values[node] = _copied(node, graph, values)
    graph.output([values[node] for node in piece.outputs])
    forward: Callable[..., Any] = fx.GraphModule(module, graph).forward
    return forward


def _with_parts(partition: Partition, part_of: Callable[[Piece], Part]) -> fx.Graph:
    graph, values = fx.Graph(), dict[fx.Node, fx.Node]()
    for step in partition.steps:
        if isinstance(step, fx.Node):
            values[step] = _copied(step, graph, values)
            continue
        results = graph.call_function(_named(part_of(step)), tuple(values[x] for x in step.inputs))
        for position, node in enumerate(step.outputs):
            values[node] = graph.call_function(operator.getitem, (results, position))
    return graph


def _named(part: Part) -> Callable[..., Collection[torch.Tensor]]:
    """A graph calls only what has a function's name."""

    def metasched_part(*arguments: Any) -> Collection[torch.Tensor]:
        return part.run(arguments)

    return metasched_part


def _copied(node: fx.Node, graph: fx.Graph, values: Mapping[fx.Node, fx.Node]) -> fx.Node:
    """A saved tensor may have other strides than were traced, and then allows no `view`."""
    copy = graph.node_copy(node, values.__getitem__)
    if str(node.target) in _VIEWS_BY_STRIDES:
        copy.target = torch.ops.aten.reshape.default
    return copy
