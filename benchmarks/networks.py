"""Whole networks in ONNX, with random weights. The tests use small ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Builder:
    """`builder.Add(a, b)` adds a node and gives its output's name. Arrays become weights."""

    def __init__(self, opset: int = 17) -> None:
        self._opset, self._graph = opset, onnx.GraphProto()
        self._rng = np.random.default_rng(0)

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            name = f"{operator}_{len(self._graph.node)}"
            names = [f"{name}.{n}" for n in range(outputs)]
            given = [each if isinstance(each, str) else self.weight(each) for each in inputs]
            self._graph.node.append(helper.make_node(operator, given, names, name, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def input(self, name: str, shape: Sequence[int | str], dtype: str = "float32") -> str:
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def weight(self, contents: Any) -> str:
        array, name = np.asarray(contents), f"weight_{len(self._graph.initializer)}"
        array = array.astype("float32") if array.dtype == np.float64 else array
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def random(self, *shape: int, scale: float = 0.1, centre: float = 0) -> str:
        return self.weight(self._rng.standard_normal(shape, np.float32) * scale + centre)

    def model(self, name: str, *outputs: str) -> onnx.ModelProto:
        self._graph.name = name
        self._graph.output.extend(onnx.ValueInfoProto(name=each) for each in outputs)
        domains = sorted({node.domain for node in self._graph.node} - {""})
        opsets = [
            helper.make_opsetid("", self._opset),
            *(helper.make_opsetid(x, 1) for x in domains),
        ]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=10)

    def conv(self, x: str, ins: int, outs: int, size: int, stride: int = 1, groups: int = 1) -> Any:
        """With a batch norm."""
        shape = (outs, ins // groups, size, size)
        weight = self.random(*shape, scale=math.prod(shape[1:]) ** -0.5)
        x = self.Conv(x, weight, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        return self.BatchNormalization(x, *(self.random(outs, centre=c) for c in (1, 0, 0, 1)))

    def linear(self, x: str, ins: int, outs: int) -> Any:
        return self.Add(self.MatMul(x, self.random(ins, outs, scale=ins**-0.5)), self.random(outs))

    def layer_norm(self, x: str, width: int) -> Any:
        return self.LayerNormalization(x, self.random(width, centre=1), self.random(width))


def resnet(blocks: Sequence[int] = (3, 4, 6, 3), width: int = 64, size: int = 224) -> Any:
    """By default ResNet-50, with the stride in each block's 3×3 convolution."""
    net, channels = Builder(), width
    x = net.Relu(net.conv(net.input("image", (1, 3, size, size)), 3, width, 7, 2))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for level, count in enumerate(blocks):
        narrow, wide = width << level, 4 * width << level
        for number in range(count):
            stride = 2 if level and not number else 1
            y = net.Relu(net.conv(x, channels, narrow, 1))
            y = net.conv(net.Relu(net.conv(y, narrow, narrow, 3, stride)), narrow, wide, 1)
            x = net.Relu(net.Add(y, x if number else net.conv(x, channels, wide, 1, stride)))
            channels = wide
    x = net.Flatten(net.GlobalAveragePool(x))
    return net.model("resnet", net.Gemm(x, net.random(1000, channels), net.random(1000), transB=1))


def unet(widths: Sequence[int] = (32, 64, 128, 256), size: int = 128) -> Any:
    """Two 3×3 convolutions at each level, on the way down and again on the way up."""
    net, channels, skips = Builder(), 3, []

    def level(x: str, ins: int, outs: int) -> Any:
        return net.Relu(net.conv(net.Relu(net.conv(x, ins, outs, 3)), outs, outs, 3))

    x = net.input("image", (1, channels, size, size))
    for width in widths[:-1]:
        skips.append(level(x, channels, width))
        x, channels = net.MaxPool(skips[-1], kernel_shape=[2, 2], strides=[2, 2]), width
    x, channels = level(x, channels, widths[-1]), widths[-1]
    for width in reversed(widths[:-1]):
        weight = net.random(channels, width, 2, 2, scale=channels**-0.5)
        enlarged = net.ConvTranspose(x, weight, net.random(width), strides=[2, 2])
        x, channels = level(net.Concat(skips.pop(), enlarged, axis=1), 2 * width, width), width
    return net.model("unet", net.Conv(x, net.random(2, channels, 1, 1), net.random(2)))


def decoder(layers: int = 12, width: int = 768, heads: int = 12, words: int = 50257) -> Any:
    """By default the shape of GPT-2, for up to 1,024 tokens."""
    net = Builder()
    ids, table = net.input("input_ids", ("batch", "tokens"), "int64"), net.random(words, width)
    tokens = net.Gather(net.Shape(ids), 1)
    positions = net.Range(0, tokens, 1)
    x = net.Add(net.Gather(table, ids), net.Gather(net.random(1024, width), positions))
    is_past = net.LessOrEqual(positions, net.Unsqueeze(positions, [1]))
    for _ in range(layers):
        parts = net.Split(net.linear(net.layer_norm(x, width), width, 3 * width), axis=2, outputs=3)
        q, k, v = (
            net.Transpose(net.Reshape(part, [0, 0, heads, -1]), perm=order)
            for part, order in zip(parts, [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)], strict=True)
        )
        scores = net.Where(is_past, net.Div(net.MatMul(q, k), math.sqrt(width / heads)), -1e30)
        mixed = net.Transpose(net.MatMul(net.Softmax(scores), v), perm=(0, 2, 1, 3))
        x = net.Add(x, net.linear(net.Reshape(mixed, [0, 0, width]), width, width))
        y = net.linear(net.layer_norm(x, width), width, 4 * width)
        curve = net.Tanh(net.Mul(net.Add(y, net.Mul(net.Pow(y, 3.0), 0.044715)), 0.7978845608))
        y = net.Mul(net.Mul(y, 0.5), net.Add(curve, 1.0))
        x = net.Add(x, net.linear(y, 4 * width, width))
    return net.model("decoder", net.MatMul(net.layer_norm(x, width), net.Transpose(table)))


def bidirectional_lstm(steps: int = 128, batch: int = 1, width: int = 256, layers: int = 2) -> Any:
    """As PyTorch exports it. `width` is that of the input, and of each direction's state."""
    net, features = Builder(), width
    x = net.input("sequence", (steps, batch, features))
    for _ in range(layers):
        weights = [net.random(2, 4 * width, ins, scale=ins**-0.5) for ins in (features, width)]
        bias = net.random(2, 8 * width)
        y = net.LSTM(x, *weights, bias, hidden_size=width, direction="bidirectional")
        x, features = net.Reshape(net.Transpose(y, perm=(0, 2, 1, 3)), [0, 0, -1]), 2 * width
    return net.model("lstm", x)


def detection_head(width: int = 64, size: int = 80, classes: int = 80, kept: int = 300) -> Any:
    """From features on three scales to the best pairs of a place and a class, with no NMS.

    It gives their scores, their classes and their boxes. The defaults suit images of 640 × 640.
    """
    net, logits, boxes = Builder(), [], []

    def predicted(x: str, channels: int) -> Any:
        weight = net.random(channels, width, 1, 1, scale=width**-0.5)
        y = net.Conv(x, weight, net.random(channels, centre=-3))
        return net.Transpose(net.Reshape(y, [0, channels, -1]), perm=(0, 2, 1))

    for level in range(3):
        features = net.input(f"scale{level}", (1, width << level, size >> level, size >> level))
        x = net.conv(features, width << level, width, 3)
        x = net.Mul(x, net.Sigmoid(x))
        logits.append(predicted(x, classes))
        boxes.append(predicted(x, 4))
    scores = net.Flatten(net.Sigmoid(net.Concat(*logits, axis=1)))
    best, pairs = net.TopK(scores, [kept], outputs=2)
    places = net.Expand(net.Unsqueeze(net.Div(pairs, classes), [2]), [1, kept, 4])
    chosen = net.GatherElements(net.Concat(*boxes, axis=1), places, axis=1)
    return net.model("detector", best, net.Mod(pairs, classes), chosen)
