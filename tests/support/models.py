"""Small networks, and ONNX Runtime as their judge."""

from itertools import pairwise

import numpy as np
import onnxruntime

import metasched as ms
import networks
from networks import Builder

TOKENS = {"input_ids": (2, 9)}


def small_resnet():
    return networks.resnet((2, 1), width=8, size=20)


def small_decoder():
    return networks.decoder(layers=2, width=24, heads=3, words=50)


def perceptron(widths=(24, 40, 40, 40)):
    net = Builder()
    x = net.input("x", ("batch", widths[0]))
    for ins, outs in pairwise(widths):
        x = net.Relu(net.linear(x, ins, outs))
    return net.model("perceptron", x)


def inputs_for(model, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: (rng.normal(size=shape) if "float" in dtype else rng.integers(0, 4, shape)).astype(
            dtype
        )
        for name, (shape, dtype) in model.inputs.items()
    }


def assert_agrees(proto, compiled):
    feeds = inputs_for(compiled)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    for ours, theirs in zip(compiled.run(feeds), expected, strict=True):
        atol = 2e-5 * np.abs(theirs.astype(float)).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol, strict=True)


def checked(proto, shapes=None):
    model = ms.load_onnx(proto, shapes)
    assert_agrees(proto, ms.compile_model(model))
    return model
