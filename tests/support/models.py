"""Small networks, and ONNX Runtime as their judge."""

from itertools import pairwise

import numpy as np
import onnxruntime

import metasched as ms
import networks
from metasched.model.model import layers_of
from networks import Builder

TOKENS = {"input_ids": (2, 9)}


def small_resnet():
    return networks.resnet((2, 1), width=8, size=20)


def small_decoder():
    return networks.decoder(layers=2, width=24, heads=3, words=50)


def small_lstm():
    return networks.bidirectional_lstm(steps=5, batch=2, width=12)


def small_detector():
    return networks.detection_head(width=4, size=8, classes=3, kept=10)


def perceptron(widths=(24, 40, 40, 40)):
    net = Builder()
    x = net.input("x", ("batch", widths[0]))
    for ins, outs in pairwise(widths):
        x = net.Relu(net.linear(x, ins, outs))
    return net.model("perceptron", x)


def attention_node(tokens, keys=None, groups=2, opset=23, **attributes):
    net = Builder(opset)
    q = net.input("q", (1, 4, tokens, 16))
    k, v = (net.input(name, (1, groups, keys or tokens, 16)) for name in "kv")
    return net.model("attention", net.Attention(q, k, v, **attributes))


def spelled_out_attention(tokens, mask):
    """As PyTorch exports it. `mask(net, scores)` adds the node before the softmax."""
    net = Builder()
    q, k, v = (net.input(name, (1, 2, tokens, 16)) for name in "qkv")
    scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), 0.25)
    return net.model("attention", net.MatMul(net.Softmax(mask(net, scores)), v))


def inputs_for(model, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: (rng.normal(size=shape) if "float" in dtype else rng.integers(0, 4, shape)).astype(
            dtype
        )
        for name, (shape, dtype) in model.inputs.items()
    }


def interpreted(model, feeds):
    """By NumPy, layer by layer, which is quicker than to compile."""
    buffers = dict(enumerate(feeds[name] for name in model.inputs))
    for layer in layers_of(model):
        given = [buffers[each] if isinstance(each, int) else each for each in layer.inputs]
        shapes = [each.shape for each in layer.workload.inputs]
        results = layer.workload.reference(*map(np.reshape, given, shapes))
        buffers |= zip(layer.outputs, results if len(layer.outputs) > 1 else [results], strict=True)
    return [buffers.get(len(feeds) + n, np.empty(0)) for n in range(len(model.outputs))]


def weight_bytes(model):
    return sum(each.nbytes for layer in layers_of(model) for each in layer.weights)


def in_onnx_runtime(proto, feeds):
    """Node by node, just as the file has them."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def assert_agrees(proto, compiled):
    feeds = inputs_for(compiled)
    for ours, theirs in zip(compiled.run(feeds), in_onnx_runtime(proto, feeds), strict=True):
        atol = 2e-5 * np.abs(theirs.astype(float)).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol, strict=True)


def checked(proto, shapes=None):
    model = ms.load_onnx(proto, shapes)
    assert_agrees(proto, ms.compile_model(model))
    return model
