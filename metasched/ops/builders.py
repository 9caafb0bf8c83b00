"""The catalogue's workloads: each function declares inputs and applies operators to them."""

from collections.abc import Callable
from typing import Any, TypeAlias

from metasched import ops
from metasched.integers import ceil_div
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise, reductions
from metasched.ir.language.compute import compute
from metasched.ir.placeholders import placeholder
from metasched.ir.tensor import Size, Tensor
from metasched.ops.checks import per_axis, whole_number
from metasched.ops.formulas.convolution import Groups, weight_axes
from metasched.ops.formulas.precision import float_type, product_type
from metasched.ops.formulas.transposed import transposed_weight_shape
from metasched.ops.formulas.windows import Layout
from metasched.ops.parameters import ACTIVATIONS
from metasched.ops.quantized import bytes_per_group

Ends: TypeAlias = tuple[list[Tensor], Tensor | tuple[Tensor, ...]]
"""A workload's inputs and outputs."""

_SPATIAL = ("length", "depth", "height", "width")


def _weights(name: str, shape: tuple[Size, ...], dtype: object) -> Tensor:
    return placeholder(shape, dtype, name, constant=True)


def _biases(wanted: bool, size: Size, x: Tensor) -> list[Tensor]:
    return [_weights("bias", (size,), product_type(x, x, None))] if wanted else []


def _activated(y: Tensor, activation: str) -> Tensor:
    return y if activation == "none" else ACTIVATIONS[activation](y)


def matmul(m: Size, n: Size, k: Size, dtype: str, batch: Size | None = None, **flags: bool) -> Ends:
    outer = () if batch is None else (batch,)
    a = placeholder((*outer, k, m) if flags["transpose_a"] else (*outer, m, k), dtype, "A")
    b = placeholder((*outer, n, k) if flags["transpose_b"] else (*outer, k, n), dtype, "B")
    return [a, b], ops.matmul(a, b, name="C", **flags)


def dense(
    batch: Size, in_features: Size, out_features: Size, bias: bool, activation: str, dtype: str
) -> Ends:
    x = placeholder((batch, in_features), dtype, "X")
    weight = _weights("W", (out_features, in_features), dtype)
    inputs = [x, weight, *_biases(bias, out_features, x)]
    return inputs, _activated(ops.dense(*inputs), activation)


def quantized_dense(
    batch: Size,
    in_features: Size,
    out_features: Size,
    bits: int,
    group_size: int,
    zero_points: bool,
    scale_dtype: str,
    int8_activations: bool,
    bias: bool,
    activation: str,
    dtype: str,
) -> Ends:
    name = "quantized_dense"
    group_bytes = bytes_per_group(name, group_size, bits)
    groups = ceil_div(whole_number(name, "in_features", in_features, least=0), group_size)
    x = placeholder((batch, in_features), dtype, "X")
    codes = _weights("codes", (out_features, groups, group_bytes), "uint8")
    scales = _weights("scales", (out_features, groups), scale_dtype)
    zeros_shape = out_features, ceil_div(groups * bits, 8)
    zeros = _weights("zero_points", zeros_shape, "uint8") if zero_points else None
    biases = _weights("bias", (out_features,), float_type(x)) if bias else None
    y = ops.quantized_dense(
        x, codes, scales, zeros, biases, bits=bits, int8_activations=int8_activations
    )
    inputs = [each for each in (x, codes, scales, zeros, biases) if each is not None]
    return inputs, _activated(y, activation)


def _image(options: dict[str, Any], channels: Size) -> tuple[Tensor, Layout]:
    """The input image. Its own parameters are taken out of `options`."""
    sizes = [options.pop(axis) for axis in _SPATIAL if axis in options]
    order = Layout.named(options["layout"], len(sizes))
    shape = order.join(options.pop("batch"), sizes, channels)
    return placeholder(shape, options.pop("dtype"), "X"), order


def convolution(
    operator: Callable[..., Tensor],
    in_channels: Size,
    out_channels: Size,
    kernel: object,
    bias: bool = False,
    activation: str = "none",
    **options: Any,
) -> Ends:
    name = operator.__name__
    x, order = _image(options, in_channels)
    taps = per_axis(name, "kernel", kernel, x.ndim - 2, least=1)
    group = Groups.of(name, options["groups"], in_channels, out_channels)
    if "output_padding" in options:
        shape = transposed_weight_shape(order, taps, group)
    else:
        shape = weight_axes(order, taps, group.inputs, out_channels)
    inputs = [x, _weights("W", shape, x.dtype), *_biases(bias, out_channels, x)]
    return inputs, _activated(operator(*inputs, **options), activation)


def depthwise_conv2d(channels: Size, multiplier: int, **options: Any) -> Ends:
    groups = whole_number("depthwise_conv2d", "channels", channels, least=1)
    return convolution(ops.conv2d, groups, groups * multiplier, groups=groups, **options)


def conv2d_bn_relu(**options: Any) -> Ends:
    inputs, y = convolution(ops.conv2d, **options)
    assert isinstance(y, Tensor)
    axis = Layout.named(options["layout"], 2).channel_axis
    bias, scale, offset = (
        _weights(name, (y.shape[axis],), y.dtype) for name in ("bias", "scale", "offset")
    )
    normalized = compute(
        y.shape, lambda *i: (y[i] + bias[i[axis]]) * scale[i[axis]] + offset[i[axis]], "batch_norm"
    )
    return [*inputs, bias, scale, offset], ops.relu(normalized)


def on_image(operator: Callable[..., Tensor], channels: Size, **options: Any) -> Ends:
    x, _ = _image(options, channels)
    return [x], operator(x, **options)


def on_matrix(
    operator: Callable[..., Any], rows: Size, cols: Size, dtype: str, **options: Any
) -> Ends:
    x = placeholder((rows, cols), dtype, "X")
    return [x], operator(x, **options)


def row_norm(
    operator: Callable[..., Tensor],
    constants: tuple[str, ...],
    rows: Size,
    cols: Size,
    eps: float,
    dtype: str,
) -> Ends:
    inputs = [placeholder((rows, cols), dtype, "X")]
    inputs += [_weights(name, (cols,), dtype) for name in constants]
    return inputs, operator(*inputs, eps=eps)


def attention(
    batch: Size, heads: Size, tokens: Size, head_dim: Size, causal: bool, dtype: str
) -> Ends:
    q, k, v = (placeholder((batch, heads, tokens, head_dim), dtype, name) for name in "QKV")
    return [q, k, v], ops.attention(q, k, v, causal=causal)


def attention_scores(batch: Size, heads: Size, tokens: Size, head_dim: Size, dtype: str) -> Ends:
    q, k = (placeholder((batch, tokens, heads, head_dim), dtype, name) for name in "QK")
    queries = ops.transpose(q, (0, 2, 1, 3), name="queries")
    keys = ops.transpose(k, (0, 2, 3, 1), name="keys")
    return [q, k], ops.matmul(queries, keys, name="scores")


def recurrent(
    operator: Callable[..., tuple[Tensor, ...]],
    gates: int,
    length: Size,
    batch: Size,
    in_features: Size,
    units: Size,
    bidirectional: bool,
    bias: bool,
    dtype: str,
) -> Ends:
    rows = 2 if bidirectional else 1, gates * units
    inputs = [placeholder((length, batch, in_features), dtype, "X")]
    inputs += [_weights("W", (*rows, in_features), dtype), _weights("R", (*rows, units), dtype)]
    inputs += [_weights("bias", rows, dtype)] if bias else []
    return inputs, operator(*inputs)


def argmax_exp(rows: Size, cols: Size, dtype: str) -> Ends:
    x = placeholder((rows, cols), dtype, "X")
    powers = compute(x.shape, lambda i, j: elementwise.exp(x[i, j]), "exp")
    return [x], ops.argmax(powers, axis=1)


def ragged_sum(rows: Size, cols: Size, dtype: str) -> Ends:
    x = placeholder((rows, cols), dtype, "X")
    lengths = placeholder((rows,), "int32", "lengths", values=(0, cols + 1))

    def row_sum(i: Expr) -> Expr:
        k = reductions.reduce_axis(lengths[i], "k")
        return reductions.sum(x[i, k], k)

    return [x, lengths], compute((rows,), row_sum, "ragged_sum")


def bincount(length: Size, bins: Size, weighted: bool, dtype: str) -> Ends:
    x = placeholder((length,), "int32", "X", values=(0, bins))
    weights = [placeholder((length,), dtype, "weights")] if weighted else []
    return [x, *weights], ops.bincount(x, bins, *weights)


def histogram(length: Size, bins: Size, dtype: str) -> Ends:
    x = placeholder((length,), dtype, "X", values=(0, 100))
    return [x], ops.histogram(x, bins, (0, 100))


def segment_sum(rows: Size, cols: Size, segments: Size, dtype: str) -> Ends:
    x = placeholder((rows, cols), dtype, "X")
    ids = placeholder((rows,), "int32", "ids", values=(0, segments))
    return [x, ids], ops.segment_sum(x, ids, segments)


def scatter_add(rows: Size, cols: Size, segments: Size, dtype: str) -> Ends:
    (x, ids), _ = segment_sum(rows, cols, segments, dtype)
    target = placeholder((segments, cols), dtype, "target")
    return [target, ids, x], ops.scatter_add(target, ids, x)
