"""What the ONNX standard says of a node, as the `onnx` package knows it."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.model.from_onnx.operators import STANDARD_DOMAINS
from metasched.model.graph import Value


def opset_of(imports: Iterable[onnx.OperatorSetIdProto]) -> int | None:
    return next((each.version for each in imports if each.domain in STANDARD_DOMAINS), None)


def check_form(proto: onnx.NodeProto, opset: int) -> None:
    """A tensor among the attributes may be in a file that the checker would not find."""
    if any(each.ref_attr_name or each.HasField("t") for each in proto.attribute):
        return
    if proto.domain:  # The checker knows the standard only by its empty name.
        proto = copy.copy(proto)
        proto.domain = ""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": opset}
    try:
        onnx.checker.check_node(proto, context)
    except onnx.checker.ValidationError as error:
        # Upsample, and GroupNormalization of opset 18, are still found in files.
        if "deprecated" not in str(error):
            raise ModelError(str(error)) from None


def check_types(proto: onnx.NodeProto, opset: int, inputs: Sequence[Value | None]) -> None:
    """The standard promotes no types, so a result for mixed ones would be a guess."""
    formals = onnx.defs.get_schema(proto.op_type, opset).inputs
    chosen: dict[str, DType] = {}
    for position, value in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if value and (first := chosen.setdefault(formal.type_str, value.dtype)) != value.dtype:
            raise ModelError(f"its inputs mix {first} and {value.dtype}; add a Cast")


def definition_of(
    proto: onnx.NodeProto,
    opset: int,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, onnx.AttributeProto],
) -> onnx.FunctionProto:
    """The body by which the standard itself defines the operator."""
    schema: Any = onnx.defs.get_schema(proto.op_type, opset)
    call = onnx.helper.make_node(proto.op_type, proto.input, proto.output)
    for name, each in attributes.items():
        call.attribute.add().CopyFrom(each)
        call.attribute[-1].name = name
    types = [_type_of(each).SerializeToString() for each in inputs]
    if schema.has_context_dependent_function:
        body = schema.get_context_dependent_function(call.SerializeToString(), types)
    else:
        body = schema.function_body.SerializeToString()
    if not body:
        raise ModelError("its attributes do not fit together")
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    function.attribute_proto.extend(x.default_value for x in schema.attributes.values())
    return function


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
    return onnx.helper.make_tensor_type_proto(code, value.shape)
