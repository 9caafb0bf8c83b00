"""Convolution and pooling."""

from collections.abc import Sequence

from metasched.errors import ModelError
from metasched.ir.open_sizes import Size, size_of
from metasched.model.builder import images
from metasched.model.builder.fitting import fits
from metasched.model.from_onnx.node import OnnxNode, converts
from metasched.model.graph.assumptions import require_at_least
from metasched.model.graph.buffers import TensorView
from metasched.ops.formulas.transposed import transposed_axes
from metasched.ops.formulas.windows import Window, span_of

_MOST_TRANSPOSED_AXES = 3


@converts("Conv")
def convolve(node: OnnxNode) -> TensorView:
    window = convolution_window(node, node[1])
    return images.convolution(node[0], node[1], node.optional(2), window, node("group"))


def convolution_window(node: OnnxNode, weight: TensorView) -> Window:
    return _window(node, _kernel(node, weight))


@converts("ConvTranspose")
def _convolve_transposed(node: OnnxNode) -> TensorView:
    sizes, kernel = node[0].shape[2:], _kernel(node, node[1])
    if not 0 < len(sizes) <= _MOST_TRANSPOSED_AXES:
        raise ModelError("it must have one to three spatial axes")
    ones = [1] * len(sizes)
    strides, dilations = node("strides", ones), node("dilations", ones)
    uncropped = [
        (size - 1) * stride + span_of(taps, dilation)
        for size, stride, taps, dilation in zip(sizes, strides, kernel, dilations, strict=True)
    ]
    crops, extras = _cropping(node, uncropped, strides)
    axes = transposed_axes(node.operator, sizes, kernel, strides, crops, extras, dilations)
    for axis in axes:
        require_at_least(size_of(axis.output), 0, "more output than its pads crop")
    return images.transposed_convolution(node[0], node[1], node.optional(2), axes, node("group"))


@converts("MaxPool")
def _max_pool(node: OnnxNode) -> list[TensorView]:
    x, window = node[0], _window(node, node("kernel_shape"))
    results = [images.max_pool(x, window)]
    if node.output_count > 1:
        spatial = range(2, x.rank)
        order = (0, 1, *(reversed(spatial) if node("storage_order") else spatial))
        results.append(images.max_pool_offsets(x, window, order))
    return results


@converts("AveragePool")
def _average_pool(node: OnnxNode) -> TensorView:
    window = _window(node, node("kernel_shape"))
    return images.average_pool(node[0], window, bool(node("count_include_pad")))


def _kernel(node: OnnxNode, weight: TensorView) -> list[int]:
    kernel = list(weight.shape[2:])
    if not fits(kernel, stated := node("kernel_shape", kernel)):
        raise ModelError(f"its kernel_shape is {stated}, but that of its weights is {kernel}")
    return list(map(int, stated))


def _padding_mode(node: OnnxNode) -> str:
    return str(node.choice("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"))


def _stated_pads(node: OnnxNode, rank: int) -> list[tuple[int, int]]:
    """ONNX lists those before each axis, then those after."""
    widths: list[int] = node("pads", [0] * 2 * rank)
    if any(widths) and _padding_mode(node) == "VALID":
        raise ModelError(f"its auto_pad is VALID, which contradicts its pads {widths}")
    return list(zip(widths[:rank], widths[rank:], strict=True))


def _window(node: OnnxNode, kernel: Sequence[int]) -> Window:
    sizes, rank = node[0].shape[2:], len(kernel)
    if not rank or len(sizes) != rank:
        raise ModelError(f"a kernel of {list(kernel)} does not suit the shape {node[0].shape}")
    strides, dilations = node("strides", [1] * rank), node("dilations", [1] * rank)

    pads, mode = _stated_pads(node, rank), _padding_mode(node)
    is_same = mode.startswith("SAME")
    window = Window(
        node.operator,
        sizes,
        kernel,
        strides,
        "same" if is_same else pads,
        dilations,
        ceil_mode=bool(node("ceil_mode")) and not is_same,
        odd_first=mode == "SAME_LOWER",
    )
    for size, axis in zip(sizes, window.axes, strict=True):
        reason = f"its padded input to hold the {axis.span} elements that its kernel spans"
        require_at_least(size + sum(axis.border), axis.span, reason)
    return window


def _cropping(
    node: OnnxNode, uncropped: Sequence[Size], strides: Sequence[int]
) -> tuple[list[tuple[int, int]], list[int]]:
    """For each axis: what is cut from its two ends, and what is added at the far one."""
    rank, mode = len(uncropped), _padding_mode(node)
    pads, extras = _stated_pads(node, rank), node("output_padding", [0] * rank)
    same = [size * stride for size, stride in zip(node[0].shape[2:], strides, strict=True)]
    wanted = node("output_shape", same if mode.startswith("SAME") else None)
    crops, added = [], []
    for axis, whole in enumerate(uncropped):
        if wanted:
            size = wanted[axis - rank]  # Some exporters list the batch and the channels too.
            surplus = max(int(whole + extras[axis] - size), 0)
            before = surplus // 2 if mode == "SAME_UPPER" else surplus - surplus // 2
        else:
            size = whole + extras[axis] - sum(pads[axis])
            before = pads[axis][0]
        after = int(whole - before - size)
        crops.append((before, max(after, 0)))
        added.append(max(-after, 0))
    return crops, added
