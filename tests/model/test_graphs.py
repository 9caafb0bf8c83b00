"""Fusion, layouts and indexing, each checked against ONNX Runtime."""

import math
import random

import numpy as np
import onnx
import pytest

import metasched as ms
from networks import Builder
from support.models import TOKENS, checked, perceptron, small_decoder, small_resnet


def layers(model):
    return sum(model.workloads.values())


def test_a_residual_network_has_one_layer_for_each_convolution_and_no_copy():
    proto = small_resnet()
    model = checked(proto)
    heavy = sum(node.op_type in ("Conv", "MaxPool", "Gemm") for node in proto.graph.node)
    assert layers(model) == heavy
    (first,) = (each for each in model.workloads if each.inputs[0].shape == (3, 20, 20))
    assert [each.shape for each in first.inputs[1:]] == [(7, 7, 3, 8), (8,)]  # No batch norm.


@pytest.mark.large
def test_a_decoders_attention_is_one_workload_and_its_blocks_share_theirs():
    model = checked(small_decoder(), TOKENS)
    (attention,) = (each for each in model.workloads if "Softmax" in each.name)
    assert model.workloads[attention] == 2
    assert layers(model) == 16


def test_the_keys_of_a_models_workloads_stay_as_they_are():
    """Users' databases are found by them."""
    models = [ms.load_onnx(small_resnet()), ms.load_onnx(small_decoder(), TOKENS)]
    assert " ".join(each.key[:6] for model in models for each in model.workloads) == (
        "290693 ecae98 031851 29232f e5c8c9 23073f 13be21 243f8e 538902 82f647 93e5c2 918803 "
        "bd5999 6879df bad100 c863e2 d18929 016413 ddeebd d8c5a8 5696da 23cd65 76428e"
    )


def test_equal_layers_share_a_workload_but_not_their_weights():
    assert list(checked(perceptron(), {"batch": 5}).workloads.values()) == [1, 2]


def test_a_convolution_that_others_read_keeps_its_own_weights():
    net = Builder()
    raw = net.Conv(net.input("x", (1, 4, 6, 6)), net.random(8, 4, 3, 3), net.random(8))
    normed = net.BatchNormalization(raw, *(net.random(8, centre=1) for _ in range(4)))
    checked(net.model("both", net.Add(raw, normed)))


@pytest.mark.large
def test_mobile_blocks_with_shuffles_gates_and_a_decoder_half():
    net = Builder()
    x = net.HardSwish(net.conv(net.input("x", (2, 3, 12, 10)), 3, 12, 3, 2))
    left, right = net.Split(x, axis=1, outputs=2)
    right = net.conv(net.Clip(net.conv(right, 6, 6, 3, groups=6), 0.0, 6.0), 6, 6, 1, groups=2)
    x = net.Reshape(net.Concat(left, right, axis=1), [2, 2, 6, 6, 5])
    x = net.Reshape(net.Transpose(x, perm=(0, 2, 1, 3, 4)), [2, 12, 6, 5])
    x = net.Mul(x, net.Sigmoid(net.conv(net.GlobalAveragePool(x), 12, 12, 1)))
    up = net.ConvTranspose(x, net.random(12, 3, 4, 4), strides=[2, 2], pads=[1] * 4, group=2)
    smooth = net.Resize(x, "", [1.0, 1, 2, 2], mode="linear")
    both = net.Concat(up, smooth, net.Resize(x, "", [1.0, 1, 2, 2]), axis=1)
    both = net.InstanceNormalization(both, net.random(30), net.random(30))
    pooled = net.AveragePool(both, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    checked(net.model("mobile", net.Flatten(pooled), both))


def test_outputs_may_be_inputs_constants_views_empty_or_listed_twice():
    net = Builder()
    x = net.input("x", (3, 4))
    y = net.Relu(x)
    views = net.Transpose(y), net.Slice(y, [2], [1]), net.Identity(y), net.Shape(x)
    checked(net.model("ends", x, y, *views, net.Neg(y)))


def test_functions_and_decided_branches_are_inlined():
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17, "own": 1]>
        nested (float[2, 3] x) => (float[2, 3] y) {
            two = Constant <value_int = 6> ()
            size = Size (x)
            is_two = Equal (size, two)
            leaky = own.Leak <slope = 0.5> (x)
            y = If (is_two) <
                then_branch = yes () => (float[2, 3] a) { a = own.Leak <slope = 0.25> (leaky) },
                else_branch = no () => (float[2, 3] b) { b = Acos (x) }>
        }
        <domain: "own", opset_import: ["": 17]>
        Leak <slope> (v) => (w) { w = LeakyRelu <alpha: float = @slope> (v) }""")
    assert layers(checked(proto)) == 1


def random_step(net, rng, x, shape):
    axis = rng.randrange(len(shape))
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    match rng.randrange(13):
        case 0:
            order = rng.sample(range(len(shape)), len(shape))
            return net.Transpose(x, perm=order), [shape[n] for n in order]
        case 1:
            total = math.prod(shape)
            first = rng.choice([n for n in range(1, total + 1) if total % n == 0])
            second = rng.choice([n for n in range(1, total + 1) if total // first % n == 0])
            new = [first, second, total // first // second]
            return net.Reshape(x, new), new
        case 2:
            step = rng.choice([1, 2, -1, -2])
            start, stop = (size // 3, size) if step > 0 else (size - 1, -size - 1)
            length = len(range(size)[start:stop:step])
            return net.Slice(x, [start], [stop], [axis], [step]), [*before, length, *after]
        case 3:
            return net.Concat(x, net.Neg(x), axis=axis), [*before, 2 * size, *after]
        case 4:
            return net.Softmax(x, axis=axis), shape
        case 5:
            return net.Sub(net.Tanh(x), net.ReduceMean(x, axes=[axis])), shape
        case 6:
            return net.MatMul(x, net.random(shape[-1], 6, scale=1)), [*shape[:-1], 6]
        case 7:
            chosen = [rng.randrange(-size, size) for _ in range(3)]
            return net.Gather(x, chosen, axis=axis), [*before, 3, *after]
        case 8:
            widths = [
                (n % len(shape) == axis) * (1 + n // len(shape)) for n in range(2 * len(shape))
            ]
            return net.Pad(x, widths, mode=rng.choice(["constant", "edge"])), [
                *before,
                size + 3,
                *after,
            ]
        case 9:
            return net.CumSum(x, axis, exclusive=rng.randrange(2), reverse=rng.randrange(2)), shape
        case 10:
            count = rng.randint(1, size)
            values, positions = net.TopK(x, [count], axis=axis, outputs=2)
            both = net.Add(net.GatherElements(x, positions, axis=axis), net.Tanh(values))
            return both, [*before, count, *after]
        case 11:
            places = np.reshape(
                [rng.randrange(-size, size) for _ in range(math.prod(shape))], shape
            )
            return net.ScatterElements(x, places, net.Tanh(x), axis=axis, reduction="add"), shape
    return net.Add(net.Expand(x, [2, *shape]), net.random(size, *[1] * len(after))), [2, *shape]


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(n, marks=pytest.mark.large) for n in range(20, 150))]
)
def test_random_chains_of_views_and_operators(seed):
    net, rng = Builder(), random.Random(seed)
    made = [(net.input("x", (2, 4, 6)), [2, 4, 6])]
    for _ in range(8):
        made.append(random_step(net, rng, *rng.choice(made[-2:])))
    checked(net.model("random", made[-1][0], made[-2][0]))


@pytest.mark.parametrize("size", [1, 5])
def test_an_index_beyond_a_sliced_table_is_an_error_that_names_the_node(size):
    net = Builder()
    table = net.Slice(net.input("table", (8, 4)), [1], [1 + size])
    model = ms.load_onnx(net.model("look-up", net.Gather(table, net.input("ids", (2,), "int64"))))
    compiled, table = ms.compile_model(model), np.arange(32, dtype="float32").reshape(8, 4)
    for bad in (size, -size - 1):
        with pytest.raises(ms.BoundsError, match=rf"Gather_1.*\[1\] = {bad}"):
            compiled.run({"table": table, "ids": np.array([0, bad])})
    (rows,) = compiled.run({"table": table, "ids": np.array([0, -1])})
    np.testing.assert_array_equal(rows, table[[1, size]])


def test_an_index_into_a_table_of_one_value_is_checked_too():
    net = Builder()
    rows = net.Gather(net.ConstantOfShape([3, 2]), net.input("ids", (1,), "int64"))
    compiled = ms.compile_model(ms.load_onnx(net.model("zeros", rows)))
    assert compiled.run({"ids": np.array([2])})[0].tolist() == [[0, 0]]
    with pytest.raises(ms.BoundsError):
        compiled.run({"ids": np.array([3])})


def test_the_nearest_pixel_is_not_lost_to_rounding():
    net, old = Builder(), Builder(opset=10)
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    x, scales = net.input("x", (224, 10)), [[1, each] for each in (0.6, 0.8, 1.2)]
    resized = [net.Resize(x, "", each, **floor) for each in scales]
    checked(net.model("new", net.Resize(x, "", "", [288, 10], **floor), *resized))
    x = old.input("x", (3, 10))
    checked(old.model("old", *(old.Resize(x, each) for each in scales)))
