"""What the ONNX standard says of a node, as the `onnx` package knows it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.model.from_onnx.operators import STANDARD_DOMAINS
from metasched.model.graph.buffers import TensorView

_EMPTY_TENSOR = onnx.helper.make_attribute(
    "value", onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [0], [])
)


def opset_of(imports: Iterable[onnx.OperatorSetIdProto]) -> int | None:
    return next((each.version for each in imports if each.domain in STANDARD_DOMAINS), None)


def check_form(
    proto: onnx.NodeProto, opset: int, attributes: Mapping[str, onnx.AttributeProto]
) -> onnx.defs.OpSchema:
    """The schema that the node follows."""
    if not onnx.defs.has(proto.op_type, opset):
        raise ModelError(f"opset {opset} has no such operator")
    schema = onnx.defs.get_schema(proto.op_type, opset)
    if schema.deprecated:
        # Upsample, and GroupNormalization of opset 18, are still found in files. The checker
        # refuses them before it looks at their attributes.
        if unknown := sorted(attributes.keys() - schema.attributes.keys()):
            raise ModelError(f"it has no attribute {unknown[0]} in opset {opset}")
        return schema
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": opset}
    try:
        onnx.checker.check_node(_bare_call(proto, attributes), context)
    except onnx.checker.ValidationError as error:
        raise ModelError(str(error)) from None
    return schema


def defaults_of(schema: onnx.defs.OpSchema) -> dict[str, onnx.AttributeProto]:
    return {name: x.default_value for name, x in schema.attributes.items() if x.default_value.name}


def check_types(schema: onnx.defs.OpSchema, inputs: Sequence[TensorView | None]) -> None:
    """The standard promotes no types, so a result for mixed ones would be a guess."""
    formals = schema.inputs
    chosen: dict[str, DType] = {}
    for position, value in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if value and (first := chosen.setdefault(formal.type_str, value.dtype)) != value.dtype:
            raise ModelError(f"its inputs mix {first} and {value.dtype}; add a Cast")


def definition_of(
    proto: onnx.NodeProto,
    schema: Any,
    inputs: Sequence[TensorView | None],
    attributes: Mapping[str, onnx.AttributeProto],
) -> onnx.FunctionProto:
    """The body by which the standard itself defines the operator."""
    call = _bare_call(proto, attributes)
    types = [_type_of(each).SerializeToString() for each in inputs]
    if schema.has_context_dependent_function:
        body = schema.get_context_dependent_function(call.SerializeToString(), types)
    else:
        body = schema.function_body.SerializeToString()
    if not body:
        raise ModelError("its attributes do not fit together")
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    function.attribute_proto.extend(defaults_of(schema).values())
    return function


def _bare_call(
    proto: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto]
) -> onnx.NodeProto:
    """With these attributes, and in the empty domain, by which alone `onnx` knows the standard."""
    call = onnx.helper.make_node(proto.op_type, proto.input, proto.output, proto.name)
    for name, each in attributes.items():
        # A tensor may be large, or in a file that the checker would not find.
        call.attribute.append(_EMPTY_TENSOR if each.HasField("t") else each)
        call.attribute[-1].name = name
    return call


def _type_of(value: TensorView | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return onnx.helper.make_tensor_type_proto(code, shape)
