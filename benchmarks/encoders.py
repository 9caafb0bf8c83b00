"""Encoders of speech and images, in ONNX as PyTorch writes them, with random weights."""

import math
from typing import Any

from networks import Builder


def speech_encoder(layers: int = 4, width: int = 384, heads: int = 6, frames: int = 3000) -> Any:
    """By default the shape of Whisper-tiny's encoder."""
    net, channels = Builder(), 80
    x = net.input("features", (1, channels, frames))
    for stride in (1, 2):
        weight = net.random(width, channels, 3, scale=(3 * channels) ** -0.5)
        x = _gelu(net, net.Conv(x, weight, net.random(width), strides=[stride], pads=[1, 1]))
        channels = width
    x = net.Add(net.Transpose(x, perm=(0, 2, 1)), net.random(frames // 2, width))
    for _ in range(layers):
        x = net.Add(x, _attention(net, net.layer_norm(x, width), width, heads))
        x = net.Add(x, _perceptron(net, net.layer_norm(x, width), width))
    return net.model("speech_encoder", net.layer_norm(x, width))


def vision_transformer(
    layers: int = 12, width: int = 384, heads: int = 6, size: int = 224, patch: int = 14
) -> Any:
    """By default the shape of DINOv2-small, which scales each branch."""
    net = Builder()
    weight = net.random(width, 3, patch, patch, scale=(3 * patch**2) ** -0.5)
    image = net.input("image", (1, 3, size, size))
    x = net.Conv(image, weight, net.random(width), strides=[patch, patch])
    x = net.Transpose(net.Reshape(x, [1, width, -1]), perm=(0, 2, 1))
    x = net.Concat(net.random(1, 1, width), x, axis=1)
    x = net.Add(x, net.random(1, (size // patch) ** 2 + 1, width))
    for _ in range(layers):
        mixed = _attention(net, net.layer_norm(x, width), width, heads)
        x = net.Add(x, net.Mul(mixed, net.random(width, centre=0.5)))
        y = _perceptron(net, net.layer_norm(x, width), width)
        x = net.Add(x, net.Mul(y, net.random(width, centre=0.5)))
    return net.model("vision_transformer", net.layer_norm(x, width))


def _attention(net: Builder, x: str, width: int, heads: int) -> Any:
    q, k, v = (
        net.Transpose(net.Reshape(net.linear(x, width, width), [0, 0, heads, -1]), perm=order)
        for order in [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)]
    )
    root = (width / heads) ** -0.25
    weights = net.Softmax(net.MatMul(net.Mul(q, root), net.Mul(k, root)))
    mixed = net.Transpose(net.MatMul(weights, v), perm=(0, 2, 1, 3))
    return net.linear(net.Reshape(mixed, [0, 0, width]), width, width)


def _perceptron(net: Builder, x: str, width: int) -> Any:
    return net.linear(_gelu(net, net.linear(x, width, 4 * width)), 4 * width, width)


def _gelu(net: Builder, x: str) -> Any:
    return net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, math.sqrt(2))), 1.0)), 0.5)
