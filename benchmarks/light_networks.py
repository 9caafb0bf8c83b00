"""Networks of depthwise and grouped convolutions in ONNX, with random weights."""

from collections.abc import Sequence
from typing import Any

from networks import Builder

# The expansion, the channels, the number of blocks and the first one's stride.
_INVERTED_RESIDUALS = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def mobilenet_v2(size: int = 224) -> Any:
    net, channels = Builder(), 32

    def clipped(x: str) -> Any:
        return net.Clip(x, 0.0, 6.0)

    x = clipped(net.conv(net.input("image", (1, 3, size, size)), 3, channels, 3, 2))
    for expansion, width, count, first_stride in _INVERTED_RESIDUALS:
        for number in range(count):
            wide = expansion * channels
            y = clipped(net.conv(x, channels, wide, 1)) if expansion > 1 else x
            y = clipped(net.conv(y, wide, wide, 3, 1 if number else first_stride, groups=wide))
            y = net.conv(y, wide, width, 1)
            x, channels = net.Add(x, y) if number else y, width
    return _classifier(net, "mobilenet", clipped(net.conv(x, channels, 1280, 1)), 1280)


def shufflenet(
    blocks: Sequence[int] = (4, 8, 4), width: int = 136, groups: int = 4, size: int = 224
) -> Any:
    """By default the first ShuffleNet as the ONNX model zoo has it, with 34 channels in a group."""
    net, channels = Builder(), 24
    x = net.Relu(net.conv(net.input("image", (1, 3, size, size)), 3, channels, 3, 2))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    side = size // 4
    for level, count in enumerate(blocks):
        wide = width << level
        for number in range(count):
            own, stride = (wide, 1) if number else (wide - channels, 2)
            y = net.Relu(net.conv(x, channels, own, 1, groups=groups))
            y = _shuffled(net, y, groups, own, side)
            y = net.conv(net.conv(y, own, own, 3, stride, groups=own), own, own, 1, groups=groups)
            if number:
                x = net.Relu(net.Add(y, x))
            else:
                pooled = net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
                x, channels, side = net.Relu(net.Concat(y, pooled, axis=1)), wide, (side + 1) // 2
    return _classifier(net, "shufflenet", x, channels)


def shufflenet_v2(blocks: Sequence[int] = (4, 8, 4), width: int = 116, size: int = 224) -> Any:
    """Each block works on half the channels, and then interleaves the two halves."""
    net, channels, side = Builder(), 24, size // 4
    x = net.Relu(net.conv(net.input("image", (1, 3, size, size)), 3, channels, 3, 2))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def separable(x: str, ins: int, outs: int, stride: int) -> Any:
        return net.Relu(net.conv(net.conv(x, ins, ins, 3, stride, groups=ins), ins, outs, 1))

    for level, count in enumerate(blocks):
        half = (width << level) // 2
        for number in range(count):
            if number:
                kept, y = net.Split(x, axis=1, outputs=2)
                y = separable(net.Relu(net.conv(y, half, half, 1)), half, half, 1)
            else:
                kept, side = separable(x, channels, half, 2), (side + 1) // 2
                y = separable(net.Relu(net.conv(x, channels, half, 1)), half, half, 2)
            channels = 2 * half
            x = _shuffled(net, net.Concat(kept, y, axis=1), 2, channels, side)
    return _classifier(net, "shufflenet_v2", net.Relu(net.conv(x, channels, 1024, 1)), 1024)


def _shuffled(net: Builder, x: str, groups: int, channels: int, side: int) -> Any:
    by_group = net.Reshape(x, [1, groups, channels // groups, side, side])
    return net.Reshape(net.Transpose(by_group, perm=(0, 2, 1, 3, 4)), [1, channels, side, side])


def _classifier(net: Builder, name: str, x: str, channels: int) -> Any:
    x = net.Flatten(net.GlobalAveragePool(x))
    return net.model(name, net.Gemm(x, net.random(1000, channels), net.random(1000), transB=1))
