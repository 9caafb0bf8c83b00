"""From an ONNX file to a `Model`, or to one message with all that stands in the way."""

from collections.abc import Mapping, Sequence

import onnx

from metasched.errors import ModelError
from metasched.model.from_onnx.files import read_model
from metasched.model.from_onnx.inputs import fixed_inputs
from metasched.model.from_onnx.scopes import Context, Scope
from metasched.model.from_onnx.standard import opset_of
from metasched.model.graph.buffers import TensorView
from metasched.model.model import Model

_OLDEST_OPSET = 9
_PROBLEMS_SHOWN = 40


def import_model(
    source: object, shapes: Mapping[str, Sequence[int] | int], *, winograd: bool
) -> Model:
    proto, path = read_model(source)
    graph, title = proto.graph, str(path or "the model")
    opset, newest = opset_of(proto.opset_import), onnx.defs.onnx_opset_version()
    if opset is not None and not _OLDEST_OPSET <= opset <= newest:
        remedy = "upgrade onnx" if opset > newest else "convert it with onnx.version_converter"
        raise ModelError(f"{title} has opset {opset}, not {_OLDEST_OPSET} to {newest}; {remedy}")
    context = Context(path, {(x.domain, x.name, x.overload): x for x in proto.functions})
    inputs = fixed_inputs(graph, shapes, context.problems)
    values: dict[str, TensorView | None] = {
        each.name: inputs.get(each.name) for each in graph.input
    }
    try:
        results = Scope(context, opset or newest, values).of_graph(graph)
    except RecursionError as error:
        raise ModelError(f"{title} cannot be taken: {error}") from None
    if context.problems or context.unsupported:
        raise ModelError(f"{title} cannot be taken:{_listed(context)}")
    outputs = [(x.name, value) for x, value in zip(graph.output, results, strict=True) if value]
    return Model(path.stem if path else graph.name or "model", inputs, outputs, winograd=winograd)


def _listed(context: Context) -> str:
    counts = sorted(context.unsupported.items())
    names = ", ".join(f"{name} ({count} nodes)" if count > 1 else name for name, count in counts)
    lines = [f"unsupported operators: {names}"] if names else []
    shown = _PROBLEMS_SHOWN + sum(each.startswith("input ") for each in context.problems)
    lines += context.problems[:shown]
    if len(context.problems) > shown:
        lines.append(f"and {len(context.problems) - shown} more")
    return "".join(f"\n  {line}" for line in lines)
