"""From a program of `torch.export` to a `Model`, or to one message with all that is in the way."""

import logging
import operator
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from metasched.errors import ArgumentError, ModelError, unknown_choice
from metasched.ir.open_sizes import Size, open_size
from metasched.ir.tensor import DEFAULT_TYPICAL
from metasched.model.cutting import model_of_graph
from metasched.model.from_torch.building import Builder, stored_input, why_not_built
from metasched.model.from_torch.guards import require_guards
from metasched.model.from_torch.operators import decompositions
from metasched.model.from_torch.sizes import array_of, expression_of
from metasched.model.from_torch.symbols import require_ranges
from metasched.model.graph.assumptions import Assumptions
from metasched.model.graph.buffers import TensorView, constant
from metasched.model.model import Model

GivenSizes = Mapping[str, Sequence[int] | int]


def program_in(
    source: Any, example_inputs: Any, dynamic_shapes: Any
) -> tuple[ExportedProgram, str]:
    """With its name. PyTorch raises errors of many kinds, which all become a `ModelError`."""
    if not isinstance(source, torch.nn.Module | ExportedProgram | Path):
        raise ArgumentError(
            f"load_torch takes a module or a .pt2 file, not {type(source).__name__}"
        )
    is_module = isinstance(source, torch.nn.Module)
    if is_module == (example_inputs is None):
        raise ArgumentError("a module needs example_inputs, and an exported program takes none")
    if not is_module and dynamic_shapes is not None:
        raise ArgumentError("dynamic_shapes is for a module; an exported program has its own")
    if isinstance(source, Path) and not source.is_file():
        raise ModelError(f"cannot read {source}: there is no such file")
    try:
        if isinstance(source, Path):
            with source.open("rb") as file, _quietly():
                return torch.export.load(file), source.stem
        if isinstance(source, ExportedProgram):
            return source, "model"
        if isinstance(example_inputs, Mapping):
            args, kwargs = (), dict(example_inputs)
        else:
            is_listed = isinstance(example_inputs, list | tuple)
            args, kwargs = tuple(example_inputs) if is_listed else (example_inputs,), {}
        exported = torch.export.export(source, args, kwargs, dynamic_shapes=dynamic_shapes)
        return exported, type(source).__name__
    except Exception as error:
        action = f"read {source}" if isinstance(source, Path) else "export the module"
        raise ModelError(f"PyTorch cannot {action}: {error}") from error


@contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch logs a traceback before it raises, and warns of its own use of its interface."""
    logger = logging.getLogger("torch.export")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)


def model_of_program(
    program: ExportedProgram, name: str, shapes: GivenSizes, typical: GivenSizes, winograd: bool
) -> Model:
    if any(each.is_meta for each in program.state_dict.values()):
        raise ModelError(f"{name} cannot be taken: its weights are on the device 'meta'")
    guards = program._guards_code  # Decomposing drops them.
    with _quietly():
        program = program.run_decompositions(dict(decompositions()))
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = dict(zip(placeholders, program.graph_signature.input_specs, strict=True))
    given = [node for node, spec in specs.items() if spec.kind is InputKind.USER_INPUT]
    given = [node for node in given if isinstance(node.meta.get("val"), torch.Tensor)]
    symbols = _symbols_of(given, shapes, typical)
    nodes = _needed(program.graph)
    if problems := _problems(program, nodes, symbols):
        raise ModelError("\n  ".join([f"{name} cannot be taken:", *problems]))

    weights, assumptions = {**program.state_dict, **program.constants}, Assumptions()
    with assumptions.collecting():
        require_ranges(symbols, program.range_constraints)
        inputs = {
            node.name: stored_input(x := node.meta["val"], tuple(range(x.ndim)), symbols)[0]
            for node in given
        }
        require_guards(guards, {name: each.shape for name, each in inputs.items()})

        def outside(node: fx.Node) -> TensorView:
            return inputs.get(node.name) or constant(array_of(weights[specs[node].target]).copy())

        builder = Builder(symbols, outside)
        for node in nodes:
            builder.add(node)
    results = [each for each in program.graph.output_node().args[0] if _is_tensor(each)]
    outputs = [(f"output{n}", builder.value_of(node)) for n, node in enumerate(results)]
    return model_of_graph(name, inputs, outputs, assumptions, winograd=winograd)


def _is_tensor(node: object) -> bool:
    return isinstance(node, fx.Node) and isinstance(node.meta.get("val"), torch.Tensor)


def _needed(graph: fx.Graph) -> list[fx.Node]:
    """The operators behind the outputs, without the assertions and the arithmetic of sizes."""
    needed = set(graph.output_node().all_input_nodes)
    for node in reversed(graph.nodes):
        if node in needed and not isinstance(node.meta.get("val"), torch.SymInt):
            needed.update(node.all_input_nodes)
    calls = [node for node in graph.nodes if node in needed and node.op == "call_function"]
    return [node for node in calls if not isinstance(node.meta.get("val"), torch.SymInt)]


def _problems(
    program: ExportedProgram, nodes: Sequence[fx.Node], symbols: Mapping[Any, Size]
) -> list[str]:
    changed = [
        f"it changes {spec.target!r} as it runs; call eval(), or return the new value"
        for spec in program.graph_signature.output_specs
        if spec.kind is not OutputKind.USER_OUTPUT
    ]
    refused = Counter(
        f"{node.target}: {reason}"
        for node in nodes
        if node.target is not operator.getitem and (reason := why_not_built(node, symbols))
    )
    return changed + [text + f" ({count} nodes)" * (count > 1) for text, count in refused.items()]


def _symbols_of(
    inputs: Sequence[fx.Node], shapes: GivenSizes, typical: GivenSizes
) -> dict[sympy.Symbol, Size]:
    """Each is named for the first axis that has it, as in `ids_1`."""
    names: dict[sympy.Symbol, str] = {}
    hints: dict[sympy.Symbol, int] = {}
    for node in inputs:
        for axis, size in enumerate(node.meta["val"].shape):
            for symbol in expression_of(size).free_symbols - names.keys():
                names[symbol] = f"{node.name}_{axis}"
                is_plain = expression_of(size) == symbol
                hints[symbol] = (is_plain and size.node.hint) or DEFAULT_TYPICAL
    pinned, usual = (_values_in(each, inputs, names) for each in (shapes, typical))
    return {
        symbol: pinned[symbol]
        if symbol in pinned
        else open_size(name, usual.get(symbol, hints[symbol]))
        for symbol, name in names.items()
    }


def _values_in(
    given: GivenSizes, inputs: Sequence[fx.Node], names: Mapping[sympy.Symbol, str]
) -> dict[sympy.Symbol, int]:
    """`given` has inputs' shapes, and single sizes by their names."""
    declared = {node.name: list(map(expression_of, node.meta["val"].shape)) for node in inputs}
    declared |= {name: [symbol] for symbol, name in names.items()}
    values: dict[sympy.Symbol, int] = {}
    for name, sizes in given.items():
        if name not in declared:
            raise ArgumentError(unknown_choice("input or size", str(name), declared))
        listed = [sizes] if isinstance(sizes, int) else list(sizes)
        values |= {x: n for x, n in zip(declared[name], listed, strict=False) if x.is_Symbol}
        if [each.xreplace(values) for each in declared[name]] != listed:
            shown = [names.get(each, each) for each in declared[name]]
            raise ArgumentError(f"{name!r} was exported as {shown}, which {listed} does not fit")
    return values
