"""Norms. A batch norm behind a convolution is folded into its weights."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

import onnx

from metasched.errors import ModelError
from metasched.ir.dtypes import DType, promote
from metasched.ir.language import elementwise as ew
from metasched.ir.language import reductions
from metasched.ir.language.expr import Expr
from metasched.model.from_onnx.convolution import convolve
from metasched.model.from_onnx.node import Node, axis_of, converts, dtype_of
from metasched.model.from_onnx.reducing import mean
from metasched.model.graph import Kind, Reader, Value, constant
from metasched.model.operations import cast, operation, pointwise, reduction, widened
from metasched.model.views import along, reshape


def _inverse_root(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    return reduction(lambda v, k: ew.rsqrt(reductions.sum(v * v, k) / count + epsilon), x, axes)


def _stash_type(node: Node) -> DType:
    dtype = dtype_of(node("stash_type") or onnx.TensorProto.FLOAT)
    if not dtype.is_float:
        raise ModelError(f"its stash_type is {dtype}, which is no float")
    return dtype


def _stashed(node: Node, x: Value) -> Value:
    """At least as precise as the node asks for, and never in 16 bits."""
    return cast(x, promote(x.dtype, _stash_type(node)).computed_as)


def _standardized(wide: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """With the mean, and the inverse of the deviation."""
    centre = mean(wide, axes)
    # Two subtractions, so that neither is worth storing.
    scale = _inverse_root(pointwise(operator.sub, wide, centre), axes, epsilon)
    return [pointwise(lambda v, m, s: (v - m) * s, wide, centre, scale), centre, scale]


def _scaled(x: Value, weight: Value, bias: Value | None, like: Value) -> Value:
    x = pointwise(operator.mul, x, weight, dtype=promote(x.dtype, like.dtype))
    return cast(pointwise(operator.add, x, bias) if bias else x, like.dtype)


@converts("LayerNormalization")
def _layer_norm(node: Node) -> list[Value]:
    x = node[0]
    axes = range(axis_of(node("axis"), x.rank), x.rank)
    standard, *statistics = _standardized(_stashed(node, x), axes, node("epsilon"))
    result = _scaled(standard, node[1], node.optional(2), x)
    return [
        result,
        *(cast(each, _stash_type(node)) for each in statistics[: node.output_count - 1]),
    ]


@converts("RMSNormalization")
def _rms_norm(node: Node) -> Value:
    x = _stashed(node, node[0])
    axes = range(axis_of(node("axis"), x.rank), x.rank)
    scale = _inverse_root(x, axes, node("epsilon"))
    return _scaled(pointwise(operator.mul, x, scale), node[1], None, node[1])


@converts("InstanceNormalization", "GroupNormalization")
def _group_norm(node: Node) -> Value:
    """In opset 18, the parameters are for each group, and later for each channel."""
    x = node[0]
    groups = node("num_groups", x.shape[1])
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    standard = _standardized(_stashed(node, grouped), range(2, grouped.rank), node("epsilon"))[0]
    weight, bias = (
        along(reshape(node[n], (groups, node[n].size // groups)), 1, grouped.rank) for n in (1, 2)
    )
    return reshape(_scaled(standard, weight, bias, x), x.shape)


@converts("BatchNormalization")
def _batch_norm(node: Node) -> Value:
    if node("training_mode") or node.output_count > 1:
        raise ModelError("training mode is not supported")
    x, epsilon, feeder = node[0], node("epsilon"), node.feeder
    weight, bias, centre, variance = map(widened, node.operands[1:])
    scale = pointwise(lambda w, v: w / ew.sqrt(v + epsilon), weight, variance)

    def shift(own: Value) -> Value:
        return pointwise(lambda s, o, m, b: (o - m) * s + b, scale, own, centre, bias)

    zero = constant(0, scale.dtype)
    if feeder and feeder.operator == "Conv" and x.dtype is x.dtype.computed_as:
        parameters = [*feeder.operands[1:], *node.operands[1:]]
        if all(each.array is not None for each in parameters):
            kernel = constant(feeder.known(1) * along(scale, 0, x.rank).array, x.dtype)
            inputs = [feeder[0], kernel, cast(shift(feeder.optional(2) or zero), x.dtype)]
            return feeder.labelled(convolve(replace(feeder, inputs=inputs)))
    axis = min(1, x.rank - 1)
    return _scaled(widened(x), along(scale, axis, x.rank), along(shift(zero), axis, x.rank), x)


@converts("LpNormalization")
def _lp_norm(node: Node) -> Value:
    def length(v: Expr, k: list[Expr]) -> Expr:
        return reductions.sum(abs(v), k) if is_l1 else ew.sqrt(reductions.sum(v * v, k))

    x, is_l1 = node[0], node.choice("p", 2, 1) == 1
    norm = reduction(length, widened(x), [axis_of(node("axis"), x.rank)])
    return pointwise(lambda v, n: ew.where(n == 0, 0, v / n), x, norm)


@converts("LRN")
def _local_response_norm(node: Node) -> Value:
    x, size = widened(node[0]), node("size")
    bias, alpha, beta = node("bias"), node("alpha"), node("beta")

    def element(at: list[Expr], source: Reader) -> Expr:
        k = reductions.reduce_axis(size)
        channel = at[1] + k - (size - 1) // 2
        near = source[[at[0], channel, *at[2:]]]
        total = reductions.sum(near * near, k, (channel >= 0) & (channel < x.shape[1]))
        return source[at] / ew.pow(bias + alpha / size * total, beta)

    return operation(Kind.WINDOW, [x], element, x.shape, node[0].dtype, x.order)
