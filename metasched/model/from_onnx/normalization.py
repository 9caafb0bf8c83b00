"""Softmax and the norms. A batch norm behind a convolution is folded into its weights."""

from dataclasses import replace

import onnx

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.model.builder import normalization
from metasched.model.builder.axes import axis_of
from metasched.model.builder.normalization import BatchNorm
from metasched.model.builder.operations import cast, labelled
from metasched.model.from_onnx.images import convolve
from metasched.model.from_onnx.masks import logits_of
from metasched.model.from_onnx.node import OnnxNode, converts, dtype_of
from metasched.model.graph.buffers import TensorView


def stash_type_of(node: OnnxNode) -> DType:
    dtype = dtype_of(node("stash_type") or onnx.TensorProto.FLOAT)
    if not dtype.is_float:
        raise ModelError(f"its stash_type is {dtype}, which is no float")
    return dtype


def trailing_axes(node: OnnxNode) -> range:
    rank = node[0].rank
    return range(axis_of(node("axis"), rank), rank)


@converts("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode) -> TensorView:
    return softmax_of(node, logits_of(node))


def softmax_of(node: OnnxNode, logits: TensorView) -> TensorView:
    """Before opset 13, it spans all axes from the given one on."""
    axes = trailing_axes(node)
    function = normalization.softmax if node.operator == "Softmax" else normalization.log_softmax
    return function(logits, axes[:1] if node.opset >= 13 else axes)


@converts("LayerNormalization")
def layer_norm(node: OnnxNode) -> list[TensorView]:
    axes, stash_type = trailing_axes(node), stash_type_of(node)
    result, *statistics = normalization.layer_norm(
        node[0], node[1], node.optional(2), axes, node("epsilon"), stash_type
    )
    return [result, *(cast(each, stash_type) for each in statistics[: node.output_count - 1])]


@converts("RMSNormalization")
def _rms_norm(node: OnnxNode) -> TensorView:
    axes = trailing_axes(node)
    return normalization.rms_norm(node[0], node[1], axes, node("epsilon"), stash_type_of(node))


@converts("InstanceNormalization", "GroupNormalization")
def _group_norm(node: OnnxNode) -> TensorView:
    x = node[0]
    groups = node("num_groups", x.shape[1])
    return normalization.group_norm(
        x, node[1], node[2], groups, node("epsilon"), stash_type_of(node)
    )


@converts("BatchNormalization")
def _batch_norm(node: OnnxNode) -> TensorView:
    if node("training_mode") or node.output_count > 1:
        raise ModelError("training mode is not supported")
    norm = BatchNorm.of(node[1], node[2], node[3], node[4], node("epsilon"))
    feeder = node.feeder
    if feeder and feeder.operator == "Conv":
        parameters = norm.folded_into(feeder[1], feeder.optional(2))
        if parameters:
            folded = convolve(replace(feeder, inputs=[feeder[0], *parameters]))
            return labelled(folded, feeder.operator, feeder.name)
    return norm.applied_to(node[0])


@converts("LpNormalization")
def _lp_norm(node: OnnxNode) -> TensorView:
    return normalization.unit_vectors(node[0], node("axis"), node.choice("p", 2, 1))


@converts("LRN")
def _local_response_norm(node: OnnxNode) -> TensorView:
    return normalization.local_response_norm(
        node[0], node("size"), node("bias"), node("alpha"), node("beta")
    )
