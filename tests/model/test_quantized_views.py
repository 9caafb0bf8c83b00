"""Random chains of views and readers of a quantized tensor, against the standard's reference."""

import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import metasched as ms
from networks import Builder
from support.models import interpreted


class Chain:
    def __init__(self, seed):
        self.rng, self.net, self.feeds = np.random.default_rng(seed), Builder(21), {}

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def given(self, array):
        """As a constant or as an input."""
        if self.choose(True, True, False):
            return array
        self.feeds[name := f"x{len(self.feeds)}"] = array
        return self.net.input(name, array.shape, array.dtype)

    def quantized(self, shape):
        dtype, axis = self.choose("uint8", "int8", "int8", "int16"), self.choose(*range(len(shape)))
        block = self.choose(0, 0, 0, 2, 4)
        blocked = [-(-n // block) if block and a == axis else n for a, n in enumerate(shape)]
        spread = blocked if block else self.choose((), (), (shape[axis],))
        codes, zero = (self.rng.integers(0, 256, each).astype(dtype) for each in (shape, spread))
        scale = self.rng.uniform(self.choose(0.01, 0.01, -0.1), 0.1, spread).astype("float32")
        inputs = map(self.given, [codes, scale, zero][: self.choose(2, 3)])
        return self.net.DequantizeLinear(*inputs, axis=axis, block_size=block)

    def factor(self, shape):
        floats = self.rng.normal(size=shape).astype("float32")
        return self.quantized(shape) if self.choose(True, True, False) else self.given(floats)

    def viewed(self, x, shape):
        net, axis = self.net, self.choose(*range(len(shape)))
        match self.choose("transpose", "slice", "reshape", "reshape", "expand"):
            case "transpose":
                order = self.rng.permutation(len(shape)).tolist()
                return net.Transpose(x, perm=order), [shape[n] for n in order]
            case "slice":
                sliced = [*shape[:axis], (shape[axis] + 1) // 2, *shape[axis + 1 :]]
                return net.Slice(x, [-1], [-99], [axis], [-2]), sliced
            case "reshape":
                size = math.prod(shape[axis : axis + 2])
                first = self.choose(*(n for n in range(1, size + 1) if size % n == 0))
                parts = self.choose([size], [first, size // first])
                return net.Reshape(x, new := [*shape[:axis], *parts, *shape[axis + 2 :]]), new
        return net.Expand(x, new := [2, *(3 if n == 1 else n for n in shape)]), new

    def read(self, x, shape):
        net, for_images = self.net, ["convolve", "convolve", "pool"] * (len(shape) in (3, 4))
        match self.choose("left", "right", "add", "gather", "join", "softmax", "", *for_images):
            case "left":
                return net.MatMul(x, self.factor(self.choose([shape[-1], 3], shape[-1:])))
            case "right":
                return net.MatMul(self.factor([2, shape[-2:][0]]), x)
            case "add":
                return net.Add(x, self.factor(shape[-1:]))
            case "gather":
                return net.Gather(x, self.given(np.array([-1, 0, 0])), axis=-1)
            case "join":
                return net.Concat(x, self.quantized(shape), axis=0)
            case "softmax":
                return net.Softmax(x)
            case "convolve":
                groups, size, rank = self.choose(1, shape[1]), self.choose(1, 3), len(shape) - 2
                weight = self.factor([2 * groups, shape[1] // groups, *[size] * rank])
                bias = self.factor([2 * groups])
                return net.Conv(x, weight, bias, group=groups, pads=[size // 2] * 2 * rank)
            case "pool":
                return net.MaxPool(x, kernel_shape=[min(n, 2) for n in shape[2:]])
        return x

    def model(self):
        shape = [self.choose(1, 2, 4, 6) for _ in range(self.choose(1, 2, 2, 3, 4))]
        x = self.quantized(shape)
        for _ in range(self.choose(0, 1, 2)):
            x, shape = self.viewed(x, shape)
        return self.net.model("chain", self.read(x, shape))


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 1000), marks=pytest.mark.large)]
)
def test_a_random_chain_agrees_with_the_reference(seeds):
    for seed in seeds:
        proto = (chain := Chain(seed)).model()
        (expected,) = ReferenceEvaluator(proto).run(None, chain.feeds)
        (result,) = interpreted(ms.load_onnx(proto), chain.feeds)
        tolerance = 1e-4 * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(
            result.reshape(expected.shape), expected, 0, tolerance, err_msg=seed
        )
