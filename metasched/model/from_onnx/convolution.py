"""Convolutions. Their results are stored with the channels last, whatever ONNX's order is."""

import math
import operator
from dataclasses import replace

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.language import reductions
from metasched.ir.language.expr import Expr
from metasched.model.from_onnx.node import Node, converts
from metasched.model.from_onnx.products import matmul, minus_zero_point
from metasched.model.from_onnx.sliding import (
    Sliding,
    as_tensor,
    channels_last,
    padding_mode,
    stated_pads,
)
from metasched.model.graph import Kind, Reader, Value
from metasched.model.operations import cast, laid_out, operation, pointwise
from metasched.model.views import along, reshape, reshapes_freely, transpose
from metasched.ops.convolution import Groups
from metasched.ops.transposed import conv_transpose1d, conv_transpose2d, conv_transpose3d

_TRANSPOSED = {3: conv_transpose1d, 4: conv_transpose2d, 5: conv_transpose3d}


def convolve(node: Node) -> Value:
    return _with_bias(node, _sums(node, node[0].dtype.computed_as))


converts("Conv")(convolve)


@converts("ConvInteger")
def _convolve_integers(node: Node) -> Value:
    of_weights = node.optional(3)
    x = minus_zero_point(node[0], node.optional(2))
    weight = minus_zero_point(node[1], of_weights and along(of_weights, 0, x.rank))
    return _sums(replace(node, inputs=[x, weight]), DType.INT32)


def _with_bias(node: Node, sums: Value) -> Value:
    if bias := node.optional(2):
        sums = pointwise(operator.add, sums, along(bias, 1, sums.rank))
    return cast(sums, node[0].dtype)


def _kernel(node: Node) -> list[int]:
    kernel = list(node[1].shape[2:])
    if (stated := node("kernel_shape", kernel)) != kernel:
        raise ModelError(f"its kernel_shape is {stated}, but that of its weights is {kernel}")
    return kernel


def _sums(node: Node, dtype: DType) -> Value:
    x, weight = node[0], node[1]
    (outputs, inputs), kernel = weight.shape[:2], _kernel(node)
    sliding, order = Sliding(node, kernel), channels_last(x.rank)
    groups = Groups.of(node.operator, node("group"), x.shape[1], outputs)
    if groups.inputs != inputs:
        raise ModelError(f"weights of {weight.shape} do not suit the shape {x.shape}")
    pixels = transpose(x, order)
    is_plain = groups.count == 1 and math.prod([*kernel, *sliding.strides]) == 1
    rows = (math.prod(pixels.shape[:-1]), inputs)
    if is_plain and not any(map(any, sliding.padding)) and reshapes_freely(pixels, rows):
        sums = matmul(pixels, transpose(reshape(weight, (outputs, inputs)), (1, 0)), dtype)
        return transpose(sums, (0, x.rank - 1, *range(1, x.rank - 1)))

    def element(at: list[Expr], image: Reader, weights: Reader) -> Expr:
        n, output, *place = at
        taps, (channel_axes, within) = sliding.window.taps(), groups.reduction()
        point = [n, groups.input_channel(output, within), *sliding.window.positions(place, taps)]
        pixel = sliding.padded(image, 0)[point].astype(dtype)
        return reductions.sum(pixel * weights[[output, within, *taps]], [*taps, *channel_axes])

    operands = [x, laid_out(weight, (*range(2, x.rank), 1, 0))]
    shape = (x.shape[0], outputs, *sliding.output)
    return operation(Kind.WINDOW, operands, element, shape, dtype, order)


@converts("ConvTranspose")
def _convolve_transposed(node: Node) -> Value:
    x, weight, groups = node[0], node[1], node("group")
    (inputs, each), kernel, rank = weight.shape[:2], _kernel(node), x.rank - 2
    if x.rank not in _TRANSPOSED:
        raise ModelError("it must have one to three spatial axes")
    strides, dilations = node("strides", [1] * rank), node("dilations", [1] * rank)
    crops, extras, sizes = _cropping(node, kernel, strides, dilations)
    by_group = reshape(weight, (groups, inputs // groups, each, *kernel))
    moved = transpose(by_group, (*range(3, rank + 3), 1, 0, 2))
    weight = reshape(moved, (*kernel, inputs // groups, groups * each))
    order, dtype = channels_last(x.rank), x.dtype.computed_as

    def element(at: list[Expr], image: Reader, weights: Reader) -> Expr:
        result = _TRANSPOSED[x.rank](
            as_tensor(image, x.shape, order),
            as_tensor(weights, weight.shape, tuple(range(x.rank))),
            stride=strides,
            padding=crops,
            output_padding=extras,
            dilation=dilations,
            groups=groups,
            out_dtype=dtype,
        )
        return result[[at[axis] for axis in order]]

    shape = (x.shape[0], groups * each, *sizes)
    return _with_bias(node, operation(Kind.WINDOW, [x, weight], element, shape, dtype, order))


def _cropping(
    node: Node, kernel: list[int], strides: list[int], dilations: list[int]
) -> tuple[list[tuple[int, int]], list[int], list[int]]:
    """For each axis: what is cut from the two ends, what is added at the far one, and the size."""
    sizes, rank, mode = node[0].shape[2:], len(kernel), padding_mode(node)
    widths, extras = stated_pads(node, rank), node("output_padding", [0] * rank)
    same = [n * s for n, s in zip(sizes, strides, strict=True)] if mode.startswith("SAME") else None
    wanted = node("output_shape", same)
    crops, added, outputs = [], [], []
    for axis in range(rank):
        whole = (sizes[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1
        before, after = widths[axis], widths[rank + axis]
        size = wanted[axis - rank] if wanted else whole + extras[axis] - before - after
        if wanted:
            surplus = max(whole + extras[axis] - size, 0)
            before = surplus // 2 if mode == "SAME_UPPER" else surplus - surplus // 2
        crops.append((before, max(whole - before - size, 0)))
        added.append(max(before + size - whole, 0))
        outputs.append(size)
    return crops, added, outputs
