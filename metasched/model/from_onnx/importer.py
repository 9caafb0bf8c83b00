"""From an ONNX file to a `Model`, or to one message with all that stands in the way."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx

from metasched.errors import ModelError
from metasched.model.cutting import model_of_graph, workloads_behind
from metasched.model.from_onnx.files import read_model, taken_apart
from metasched.model.from_onnx.former import former_converters, has_former_layers
from metasched.model.from_onnx.inference import with_sizes_inferred
from metasched.model.from_onnx.inputs import GivenSizes, Inputs, declared_shape, inputs_of
from metasched.model.from_onnx.node import Converter
from metasched.model.from_onnx.operators import CONVERTERS
from metasched.model.from_onnx.routes import UnsupportedError, explored
from metasched.model.from_onnx.scopes import Context, Scope
from metasched.model.from_onnx.small_integers import bits_of
from metasched.model.from_onnx.standard import opset_of
from metasched.model.from_onnx.state_layout import add_feedback
from metasched.model.graph.assumptions import Assumptions
from metasched.model.graph.buffers import TensorView, computed_behind, constant
from metasched.model.model import Model, parts_of
from metasched.model.routes import Route
from metasched.model.source import Source
from metasched.model.stored_states import Feedback, check_fixed_axes
from metasched.runtime.arrays import Array
from metasched.workload import Workload

_OLDEST_OPSET = 9
_PROBLEMS_SHOWN = 40


class _Graph(NamedTuple):
    name: str
    inputs: Mapping[str, TensorView]
    outputs: Sequence[tuple[str, TensorView]]
    assumptions: Assumptions
    feedback: Mapping[str, Feedback]


class _Round(NamedTuple):
    inputs: Mapping[str, TensorView]
    results: Sequence[TensorView | None]
    context: Context


def import_model(
    source: object, shapes: GivenSizes, *, winograd: bool, typical: GivenSizes, state: object = None
) -> Model:
    proto, path = read_model(source)
    inputs = inputs_of(proto.graph, shapes, typical)
    add_feedback(inputs, proto.graph, state)
    model = explored(inputs, partial(_model_on, proto, path, shapes, winograd))
    check_fixed_axes(parts_of(model).states, model.inputs, model.outputs)
    return model


def _model_on(
    proto: onnx.ModelProto,
    path: Path | None,
    shapes: GivenSizes,
    winograd: bool,
    inputs: Inputs,
    route: Route,
) -> Model:
    # No release took such a model, so it has no former layers.
    is_open = bool(inputs.typical or inputs.feedback)
    if is_open or not has_former_layers(proto):
        graph = _graph_of(proto, {}, path, inputs, CONVERTERS, route)
        # Only the import shows whether a mask is a band. The weights are then read once more.
        if is_open or not _tests_bands(graph):
            return model_of_graph(*graph, winograd=winograd, as_released=True)
        del graph
    proto, weights = taken_apart(proto, path)
    graph = _graph_of(proto, weights, path, inputs, CONVERTERS, route)
    kept = Source(proto.SerializeToString(), weights, path, deepcopy(dict(shapes)), winograd)
    return model_of_graph(*graph, winograd=winograd, source=kept, as_released=True)


def _tests_bands(graph: _Graph) -> bool:
    buffers = computed_behind([value.buffer for _, value in graph.outputs])
    return any(each.operation and each.operation.tests_band for each in buffers)


def former_model(source: Source) -> Model:
    graph = _former_graph(source, hollow=False)
    return model_of_graph(*graph, winograd=source.winograd, rounds_each_step=True, as_released=True)


def former_workloads(source: Source) -> list[Workload]:
    """Those of `former_model`, with no weight computed."""
    outputs = [value for _, value in _former_graph(source, hollow=True).outputs]
    return workloads_behind(outputs, rounds_each_step=True)


def _former_graph(source: Source, *, hollow: bool) -> _Graph:
    proto = onnx.ModelProto.FromString(source.skeleton)
    converters = former_converters(hollow=hollow)
    inputs = inputs_of(proto.graph, source.shapes, {})
    return _graph_of(proto, source.weights, source.path, inputs, converters, Route([]))


def _graph_of(
    proto: onnx.ModelProto,
    weights: Mapping[str, Array],
    path: Path | None,
    declared: Inputs,
    converters: Mapping[str, Converter],
    route: Route,
) -> _Graph:
    """`weights` are initializers that have been taken out of the model."""
    graph, title = proto.graph, str(path or "the model")
    opset, newest = opset_of(proto.opset_import), onnx.defs.onnx_opset_version()
    if opset is not None and not _OLDEST_OPSET <= opset <= newest:
        remedy = "upgrade onnx" if opset > newest else "convert it with onnx.version_converter"
        raise ModelError(f"{title} has opset {opset}, not {_OLDEST_OPSET} to {newest}; {remedy}")
    functions = {(x.domain, x.name, x.overload): x for x in proto.functions}
    output_shapes = {x.name: declared_shape(x.type.tensor_type) for x in graph.output}

    def build(inputs: dict[str, TensorView]) -> _Round:
        context = Context(
            path, functions, converters, output_shapes, inputs, list(declared.problems)
        )
        values = {each.name: inputs.get(each.name) for each in graph.input}
        values |= {name: constant(array) for name, array in weights.items()}
        return _Round(inputs, Scope(context, opset or newest, values).of_graph(graph), context)

    try:
        (inputs, results, context), assumptions = with_sizes_inferred(declared, build, route)
    except RecursionError as error:
        raise ModelError(f"{title} cannot be taken: {error}") from None
    for output, value in zip(graph.output, results, strict=True):
        if bits := bits_of(value):
            context.problems.append(f"output {output.name!r}: it has {bits} bits; add a Cast")
    if context.problems or context.unsupported:
        kind = UnsupportedError if context.unsupported else ModelError
        raise kind(f"{title} cannot be taken:{_listed(context)}")
    outputs = [(x.name, value) for x, value in zip(graph.output, results, strict=True) if value]
    name = path.stem if path else graph.name or "model"
    return _Graph(name, inputs, outputs, assumptions, declared.feedback)


def _listed(context: Context) -> str:
    counts = sorted(context.unsupported.items())
    names = ", ".join(f"{name} ({count} nodes)" if count > 1 else name for name, count in counts)
    lines = [f"unsupported operators: {names}"] if names else []
    shown = _PROBLEMS_SHOWN + sum(each.startswith("input ") for each in context.problems)
    lines += context.problems[:shown]
    if len(context.problems) > shown:
        lines.append(f"and {len(context.problems) - shown} more")
    return "".join(f"\n  {line}" for line in lines)
