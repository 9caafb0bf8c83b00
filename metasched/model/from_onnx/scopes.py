"""Converting the nodes of a graph, of a branch, or of a function's body."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx

from metasched.errors import Error, ModelError
from metasched.model.builder.operations import labelled
from metasched.model.from_onnx.attributes import check_known
from metasched.model.from_onnx.contributed.table import Contributed
from metasched.model.from_onnx.files import read_tensor
from metasched.model.from_onnx.node import Converter, DeclaredShape, OnnxNode
from metasched.model.from_onnx.operators import STANDARD_DOMAINS, SUPPORTED, contributed_as
from metasched.model.from_onnx.routes import holds
from metasched.model.from_onnx.small_integers import small_type_read, typed_result
from metasched.model.from_onnx.standard import (
    check_form,
    check_types,
    defaults_of,
    definition_of,
    opset_of,
)
from metasched.model.graph.assumptions import current_assumptions
from metasched.model.graph.buffers import TensorView

_DEEPEST_NESTING = 32
_MOST_NODES = 1_000_000
# What a converter meets when a node's attributes or shapes make no sense.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass
class Context:
    """What all scopes of a model share. A tensor that could not be made is in no scope."""

    path: Path | None
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    converters: Mapping[str, Converter]
    output_shapes: Mapping[str, DeclaredShape]
    inputs: Mapping[str, TensorView]
    problems: list[str] = field(default_factory=list)
    unsupported: Counter[str] = field(default_factory=Counter)
    nodes_met: int = 0


@dataclass(frozen=True)
class Scope:
    """`arguments` are the attributes of the node whose function this is."""

    context: Context
    opset: int
    values: MutableMapping[str, TensorView | None]
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    depth: int = 0

    def of_graph(self, graph: onnx.GraphProto) -> list[TensorView | None]:
        outputs = [each.name for each in graph.output]
        nodes, read = _needed(graph.node, outputs)
        for tensor in graph.initializer:
            if tensor.name in read:
                self.values[tensor.name] = None
                try:
                    self.values[tensor.name] = read_tensor(tensor, self.context.path)
                except ModelError as error:
                    self.context.problems.append(f"tensor {tensor.name!r}: {error}")
        return self.convert(nodes, outputs)

    def convert(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
    ) -> list[TensorView | None]:
        readers = Counter([*outputs, *(name for proto in nodes for name in _names_read(proto))])
        left, feeders = readers.copy(), dict[str, OnnxNode]()
        for proto in nodes:
            self.context.nodes_met += 1
            if self.depth > _DEEPEST_NESTING or self.context.nodes_met > _MOST_NODES:
                limits = f"{_MOST_NODES} nodes, nested {_DEEPEST_NESTING} deep"
                raise RecursionError(f"a model may have at most {limits}")
            results: Sequence[TensorView | None] = [None] * len(proto.output)
            current_assumptions().node = f"{proto.op_type} {_name_of(proto)!r}"
            try:
                results = self._results(proto, feeders, readers) or results
            except (Error, MemoryError, *_MALFORMED) as error:
                self.context.problems.append(f"{proto.op_type} {_name_of(proto)!r}: {_told(error)}")
            self.values.update(zip(proto.output, results, strict=False))
            # Folding leaves copies of weights behind, which go as soon as nothing reads them.
            left.subtract(read := list(_names_read(proto)))
            for name in read:
                if not left[name]:
                    self.values[name] = None
        for name in outputs:
            if name not in self.values:
                self.context.problems.append(f"no node makes the output {name!r}")
        return [self.values.get(name) for name in outputs]

    def _results(
        self, proto: onnx.NodeProto, feeders: dict[str, OnnxNode], readers: Counter[str]
    ) -> Sequence[TensorView | None]:
        function = self.context.functions.get((proto.domain, proto.op_type, proto.overload))
        is_standard = proto.domain in STANDARD_DOMAINS
        contributed = contributed_as(proto, self.opset)
        if not (function or contributed or (is_standard and proto.op_type in SUPPORTED)):
            self.context.unsupported[f"{proto.domain}.{proto.op_type}".lstrip(".")] += 1
            return ()
        if undefined := [name for name in proto.input if name and name not in self.values]:
            raise ModelError(f"it reads {undefined[0]!r}, which no earlier node makes")
        if any(name and self.values[name] is None for name in proto.input):
            return ()
        inputs = [self.values[name] if name else None for name in proto.input]
        attributes = dict(self._attributes(proto))
        if function:
            return self._call(function, proto, inputs, attributes)
        if contributed:
            return self._contributed(contributed, proto, inputs, attributes)
        if proto.op_type == "If":
            condition = OnnxNode("If", "", self.opset, inputs, {}, {}, ())
            is_true = holds(condition, self.context.inputs)
            branch = attributes["then_branch" if is_true else "else_branch"].g
            return replace(self, values=ChainMap({}, self.values), depth=self.depth + 1).of_graph(
                branch
            )
        schema = check_form(proto, self.opset, attributes)
        if proto.op_type not in self.context.converters:
            definition = definition_of(proto, schema, inputs, attributes)
            return self._call(definition, proto, inputs, attributes)
        check_known(schema, attributes)
        check_types(schema, inputs)
        node = OnnxNode(
            proto.op_type,
            _name_of(proto),
            self.opset,
            inputs,
            attributes=self._values_of(attributes),
            defaults=self._values_of(defaults_of(schema)),
            outputs=proto.output,
            feeder=feeders.pop(proto.input[0], None) if proto.input else None,
        )
        if readers[proto.output[0]] == 1:
            feeders[proto.output[0]] = replace(node, feeder=None)
        return _converted(node, self.context.converters[proto.op_type])

    def _contributed(
        self,
        known: Contributed,
        proto: onnx.NodeProto,
        inputs: Sequence[TensorView | None],
        attributes: Mapping[str, onnx.AttributeProto],
    ) -> Sequence[TensorView]:
        defaults, given = known.defaults_beside(attributes), self._values_of(attributes)
        name = _name_of(proto)
        node = OnnxNode(proto.op_type, name, self.opset, inputs, given, defaults, proto.output)
        known.check_inputs(node)
        stated = [self.context.output_shapes.get(each) for each in proto.output if not self.depth]
        return _converted(replace(node, stated_shapes=stated), known.converter)

    def _attributes(self, proto: onnx.NodeProto) -> Iterator[tuple[str, onnx.AttributeProto]]:
        for each in proto.attribute:
            if not each.ref_attr_name:
                yield each.name, each
            elif each.ref_attr_name in self.arguments:
                yield each.name, self.arguments[each.ref_attr_name]

    def _values_of(self, attributes: Mapping[str, onnx.AttributeProto]) -> dict[str, Any]:
        return {name: self._value_of(each) for name, each in attributes.items()}

    def _value_of(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return read_tensor(value, self.context.path)
        return value.decode() if isinstance(value, bytes) else value

    def _call(
        self,
        function: onnx.FunctionProto,
        proto: onnx.NodeProto,
        inputs: Sequence[TensorView | None],
        attributes: Mapping[str, onnx.AttributeProto],
    ) -> Sequence[TensorView | None]:
        given = {name: x for name, x in zip(function.input, inputs, strict=False) if x}
        wanted = [own for own, name in zip(function.output, proto.output, strict=False) if name]
        nodes = _needed(function.node, wanted)[0]
        nodes = [_without(node, set(function.input) - given.keys(), proto) for node in nodes]
        arguments = {each.name: each for each in function.attribute_proto} | dict(attributes)
        opset = opset_of(function.opset_import) or self.opset
        scope = Scope(self.context, opset, dict(given), arguments, self.depth + 1)
        results = dict(zip(wanted, scope.convert(nodes, wanted), strict=True))
        return [results.get(name) for name in function.output]


def _converted(node: OnnxNode, converter: Converter) -> Sequence[TensorView]:
    bits_read = small_type_read(node)
    made = converter(node)
    results = [made] if isinstance(made, TensorView) else made
    if len(results) < node.output_count:
        raise ModelError(f"it has {len(results)} outputs, not {node.output_count}")
    return [typed_result(node, labelled(x, node.operator, node.name), bits_read) for x in results]


def _names_read(proto: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, proto.input)
    for attribute in proto.attribute:
        yield from (name for node in attribute.g.node for name in _names_read(node))
        yield from (each.name for each in attribute.g.output)


def _needed(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    kept, read = [], set(outputs)
    for proto in reversed(nodes):
        if not read.isdisjoint(proto.output):
            kept.append(proto)
            read.update(_names_read(proto))
    return kept[::-1], read


def _without(node: onnx.NodeProto, absent: set[str], caller: onnx.NodeProto) -> onnx.NodeProto:
    """A function's node, named after its caller, and not reading inputs that were left out."""
    own = onnx.NodeProto()
    own.CopyFrom(node)
    own.name = f"{_name_of(caller)}/{_name_of(node)}"
    own.input[:] = ["" if name in absent else name for name in node.input]
    return own


def _name_of(proto: onnx.NodeProto) -> str:
    return str(proto.name or next(iter(proto.output), ""))


def _told(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error).partition("\n")[0]
    if isinstance(error, MemoryError):
        return f"it does not fit into memory ({error})"
    return f"its attributes or shapes are malformed ({type(error).__name__}: {error})"
