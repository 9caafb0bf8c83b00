"""Quantized models: they agree with ONNX Runtime, and their tensors stay narrow."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

import metasched as ms
import quantizing
from metasched.model.from_onnx.operators import CONTRIBUTED
from metasched.model.model import layers_of
from metasched.runner.data import make_example
from networks import Builder
from support.models import in_onnx_runtime, inputs_for, interpreted, small_decoder, weight_bytes

THEIRS = {"domain": "com.microsoft"}
RNG = np.random.default_rng(0)
SCALE = np.float32(0.0213)


def codes(*shape, dtype="uint8"):
    """Signed ones have 7 bits, since ONNX Runtime's products may saturate with more."""
    return RNG.integers(*((0, 256) if dtype == "uint8" else (-64, 64)), shape).astype(dtype)


def scales(*shape):
    return RNG.uniform(0.01, 0.03, shape).astype("float32")


def assert_agrees(proto, step=0, run=interpreted):
    """A value that lies near a tie may round the other way, by one `step` of the result."""
    model = ms.load_onnx(proto)
    feeds = inputs_for(model)
    feeds |= {name: codes(*x.shape, dtype=x.dtype) for name, x in feeds.items() if x.itemsize == 1}
    for ours, theirs in zip(run(model, feeds), in_onnx_runtime(proto, feeds), strict=True):
        assert ours.dtype == theirs.dtype
        errors = np.abs(ours.reshape(theirs.shape).astype(float) - theirs)
        rounding = 1e-5 * np.abs(theirs).max() if theirs.dtype.kind == "f" else 0
        assert np.ptp(theirs.astype(float)) > 8 * step
        assert errors.max() <= step + rounding
        assert np.mean(errors > rounding) < 0.05
    return model


def compiled(model, feeds):
    return ms.compile_model(model, database=":memory:").run(feeds)


def types_between_layers(model):
    inner = [x for x in layers_of(model) if x.outputs[0] >= len(model.inputs) + len(model.outputs)]
    return {str(x.workload.outputs[0].dtype) for x in inner}


def mobile_network():
    net = Builder()
    x = net.Relu(net.conv(net.input("image", (2, 3, 15, 15)), 3, 8, 3))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.LeakyRelu(net.conv(net.conv(x, 8, 8, 3, groups=8), 8, 12, 1), alpha=0.2)
    x = net.Add(net.conv(y, 12, 12, 3, groups=3), net.conv(x, 8, 12, 1))
    x = net.Mul(x, net.Sigmoid(net.conv(net.GlobalAveragePool(x), 12, 12, 1)))
    # The mean of an even number of codes would often be a tie.
    x = net.AveragePool(net.Concat(x, y, axis=1), kernel_shape=[5, 5])
    scores = net.Gemm(net.Flatten(x), net.random(50, 384), net.random(50), transB=1)
    return net.model("mobile", scores)


@cache
def quantized_network(form="QDQ", activations="QUInt8", weights="QInt8", per_channel=True):
    samples = [{"image": np.random.default_rng(0).standard_normal((2, 3, 15, 15), np.float32)}]
    return quantizing.statically(
        mobile_network(),
        samples,
        quant_format=QuantFormat[form],
        activation_type=QuantType[activations],
        weight_type=QuantType[weights],
        per_channel=per_channel,
        reduce_range=True,
    )


def output_step(proto):
    (scale,) = (x for x in proto.graph.initializer if x.name == proto.graph.node[-1].input[1])
    return scale.float_data[0]


@pytest.mark.parametrize(
    "options",
    [(), ("QDQ", "QInt8", "QInt8", False), ("QDQ", "QUInt8", "QUInt8", False), ("QOperator",)],
    ids=str,
)
def test_a_statically_quantized_network_agrees_and_keeps_its_activations_in_bytes(options):
    proto = quantized_network(*options)
    model = assert_agrees(proto, output_step(proto))
    has_window_sums = options[2:3] == ("QUInt8",)
    assert types_between_layers(model) <= {"uint8", "int8", *["int32"] * has_window_sums}
    assert weight_bytes(model) < 1.2 * (50 * 384 + 1000)


@pytest.mark.large
def test_a_statically_quantized_network_agrees_when_compiled():
    assert_agrees(quantized_network(), output_step(quantized_network()), compiled)


def test_products_multiply_the_codes_alone():
    workloads = map(str, ms.load_onnx(quantized_network()).workloads)
    products = [x for text in workloads for x in text.splitlines() if "Conv" in x and "sum(" in x]
    assert len(products) == 6
    assert all(x.count("int32(") == 2 and " - " not in x and "float" not in x for x in products)


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_a_dynamically_quantized_network_agrees(weights):
    net = Builder()
    x = net.Relu(net.conv(net.input("image", (1, 3, 6, 6)), 3, 4, 3))
    proto = net.model("small", net.linear(net.Reshape(x, [2, 3, 24]), 24, 10))
    options = {"weight_type": QuantType[weights], "per_channel": True, "reduce_range": True}
    assert_agrees(quantizing.dynamically(proto, **options), run=compiled)


@pytest.mark.large
def test_layers_that_differ_only_in_their_scales_and_zero_points_are_one_workload():
    net = Builder()
    x, parameters = net.input("x", (1, 4, 5, 5), "uint8"), (SCALE, np.uint8(9))
    for n in range(4):
        weight = net.DequantizeLinear(codes(4, 4, 3, 3, dtype="int8"), SCALE / (4 + n))
        sums = net.Conv(net.DequantizeLinear(x, *parameters), weight, pads=[1] * 4)
        parameters = SCALE * (n + 1), np.uint8(120 + n)
        x = net.QuantizeLinear(sums, *parameters)
    model = assert_agrees(net.model("chain", x), 1, compiled)
    assert list(model.workloads.values()) == [1, 2, 1]  # The two ends have their channels first.


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("types", [("uint8", "uint8"), ("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize(
    ("a", "b", "a_zero", "b_zero"),
    [
        ((2, 5, 7), (7, 3), (), (3,)),
        ((5, 7), (2, 7, 3), (5,), (2, 1, 3)),
        ((2, 5, 7), (7,), (2, 5, 1), ()),
        ((7,), (7, 3), (), ()),
    ],
)
def test_zero_points_are_taken_off_exactly(a, b, a_zero, b_zero, types, is_constant):
    arrays = [codes(*x, dtype=t) for x, t in zip((a, b, a_zero, b_zero), types * 2, strict=True)]
    net, feeds = Builder(), {f"x{n}": x for n, x in enumerate(arrays[: 1 if is_constant else 4])}
    names = [net.input(name, x.shape, x.dtype) for name, x in feeds.items()]
    proto = net.model("product", net.MatMulInteger(*names, *arrays[len(names) :]))
    left, right, of_left, of_right = (x.astype("int32") for x in arrays)
    expected = (left - (of_left[:, None] if of_left.ndim == 1 else of_left)) @ (right - of_right)
    (result,) = interpreted(ms.load_onnx(proto), feeds)
    np.testing.assert_array_equal(result.reshape(expected.shape), expected, strict=True)


@pytest.mark.parametrize("magnitude", [64, 65])
def test_a_saturating_instruction_serves_only_weights_for_which_it_is_exact(magnitude):
    net, weight = Builder(), np.tile(np.int8([magnitude, -magnitude]), (64, 16))
    product = net.MatMulInteger(net.input("x", (12, 64), "uint8"), weight, np.uint8(1))
    model, x = ms.load_onnx(net.model("extreme", product)), np.full((12, 64), 255, "uint8")
    np.testing.assert_array_equal(compiled(model, {"x": x})[0], (x.astype("int32") - 1) @ weight)
    kernel = ms.compile(*model.workloads, "cpu/x86-64-v3", database=":memory:")
    assert ("vpmaddubsw" in kernel.assembly) == (magnitude == 64)


def test_a_compiled_model_holds_one_copy_of_its_weights(tmp_path):
    net = Builder()
    product = net.MatMulInteger(
        net.input("x", (12, 256), "uint8"), codes(256, 256, dtype="int8"), np.uint8(1)
    )
    ms.compile_model(ms.load_onnx(net.model("once", product))).export(tmp_path / "once.so")
    assert (tmp_path / "once.weights").stat().st_size < 1.1 * 256 * 256


@pytest.mark.parametrize(
    ("dtype", "zero", "new_zero"), [("u1", 0, 0), ("u1", 0, 7), ("u1", 90, 90), ("i1", -9, 0)]
)
def test_codes_that_are_dequantized_in_their_own_layer_still_saturate(dtype, zero, new_zero):
    net = Builder()
    x = net.DequantizeLinear(net.input("x", (20, 9), "uint8"), SCALE, np.uint8(128))
    y = net.MatMul(x, net.DequantizeLinear(codes(9, 20, dtype="int8"), SCALE))
    y = net.QuantizeLinear(y, SCALE, np.array(zero, dtype))
    assert_agrees(
        net.model("twice", net.DequantizeLinear(y, SCALE, np.array(new_zero, dtype))), SCALE
    )


@pytest.mark.parametrize(("channels", "sizes"), [(1, [7]), (2, [5, 8]), (3, [6, 7])])
def test_a_row_of_taps_with_few_channels_is_one_sum(channels, sizes):
    net, rank = Builder(), len(sizes)
    weight = codes(4, channels, *[3] * rank, dtype="int8")
    x = net.input("x", (2, channels, *sizes), "uint8")
    window = {"strides": [2] * rank, "pads": [2] * rank + [1] * rank}
    y = net.ConvInteger(x, weight, np.uint8(9), np.int8(0), **window)
    model = assert_agrees(net.model("colours", y))
    assert any(f"in 0..{4 * channels} " in str(each) for each in model.workloads)


def test_a_sum_that_would_overflow_int32_is_taken_in_floats():
    net, depth = Builder(), 40_000
    x = net.DequantizeLinear(net.input("x", (1, depth), "uint8"), np.float32(1))
    weight = net.DequantizeLinear(np.full((depth, 2), 255, "uint8"), np.float32(1))
    model = ms.load_onnx(net.model("deep", net.MatMul(x, weight)))
    (result,) = interpreted(model, {"x": np.full((1, depth), 255, "uint8")})
    np.testing.assert_allclose(result, 255**2 * depth, 1e-5)


@pytest.mark.parametrize(("bias", "scale"), [(2**31 - 9, SCALE * SCALE), (1000, SCALE)])
def test_a_bias_that_is_huge_or_has_its_own_scale_is_added_in_floats(bias, scale):
    net = Builder()
    x = net.DequantizeLinear(net.input("x", (3, 9), "uint8"), SCALE)
    weight = net.DequantizeLinear(codes(9, 4), SCALE)
    bias = net.DequantizeLinear(np.full(4, bias, "int32"), scale)
    assert_agrees(net.model("biased", net.Gemm(x, weight, bias)))


WEIGHT_READERS = {
    "matmul": lambda net, w: net.MatMul(net.input("x", (3, 32)), w),
    "on the left": lambda net, w: net.MatMul(w, net.input("x", (64, 3))),
    "transposed": lambda net, w: net.Gemm(net.input("x", (3, 64)), w, transB=1),
    "sliced": lambda net, w: net.MatMul(net.input("x", (3, 30)), net.Slice(w, [1, 3], [31, 60])),
    "reshaped": lambda net, w: net.Conv(
        net.input("x", (1, 16, 5, 5)), net.Reshape(w, [32, 16, 2, 2])
    ),
    "looked up": lambda net, w: net.Gather(w, net.input("x", (5,), "int64")),
    "einsum": lambda net, w: net.Einsum(net.input("x", (64, 3)), w, equation="kj,ik->ij"),
}


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("reader", WEIGHT_READERS)
def test_weights_stay_narrow_though_the_activations_are_floats(reader, axis):
    net, size = Builder(), (32, 64)[axis]
    weight = net.DequantizeLinear(codes(32, 64), scales(size), codes(size), axis=axis)
    model = assert_agrees(net.model("narrow", WEIGHT_READERS[reader](net, weight)))
    assert weight_bytes(model) < 1.2 * 32 * 64


def test_narrow_weights_widen_as_vectors():
    net = Builder()
    weight = net.DequantizeLinear(codes(256, 256, dtype="int8"), scales(256))
    (workload,) = ms.load_onnx(
        net.model("wide", net.MatMul(net.input("x", (64, 256)), weight))
    ).workloads
    assert "vpmovsxbd" in ms.compile(workload, "cpu/x86-64-v3", database=":memory:").assembly


def test_the_tuning_data_does_not_saturate_every_requantized_sum():
    workloads = ms.load_onnx(quantized_network()).workloads
    workload = next(each for each in workloads if each.name == "Conv_QuantizeLinear")
    codes = workload.reference(*make_example(workload, None, {}, 0).inputs)
    assert np.mean((codes > 0) & (codes < 255)) > 0.3


def test_a_reshape_may_merge_an_axis_that_has_scales_with_another():
    net = Builder()
    weight = net.DequantizeLinear(codes(4, 6), scales(4), axis=0)
    x = net.DequantizeLinear(net.input("x", (3, 8), "uint8"), scales(8), axis=1)
    assert_agrees(
        net.model("merged", net.MatMul(net.Reshape(x, [4, 6]), net.Reshape(weight, [6, 4])))
    )


def test_a_negative_scale_makes_the_least_code_the_greatest_value():
    net = Builder()
    x = net.DequantizeLinear(net.input("x", (1, 2, 6, 6), "uint8"), np.float32([0.5, -0.5]))
    assert_agrees(net.model("pooled", net.MaxPool(x, kernel_shape=[2, 2])))


def test_a_dequantized_constant_may_decide_a_shape():
    net = Builder()
    factors = net.DequantizeLinear(np.uint8([2, 2, 4, 4]), np.float32(0.5))
    assert_agrees(net.model("resized", net.Resize(net.input("x", (1, 2, 3, 3)), "", factors)))


def test_quantized_attention_agrees():
    proto, samples = small_decoder(), [{"input_ids": np.arange(18).reshape(2, 9) % 4}]
    for axis, size in zip(proto.graph.input[0].type.tensor_type.shape.dim, (2, 9), strict=True):
        axis.dim_value = size
    proto = quantizing.statically(proto, samples, op_types_to_quantize=["MatMul", "Gather"])
    assert_agrees(proto, output_step(proto))


class Given:
    """An input of a model, among constants."""

    def __init__(self, *shape, dtype="uint8"):
        self.shape, self.dtype = shape, dtype


def coded(*shape):
    return Given(*shape), SCALE, np.uint8(100)


def single(operator, inputs, attributes):
    net = Builder()
    names = [
        net.input(f"x{n}", x.shape, x.dtype) if isinstance(x, Given) else x
        for n, x in enumerate(inputs)
    ]
    return net.model("single", getattr(net, operator)(*names, **THEIRS | attributes))


RESULT = np.float32(0.0171), np.uint8(90)
FRACTION = np.float32(1 / 256), np.uint8(0)
FILTERS = codes(5, 3, 2, 2, dtype="int8"), scales(5) / 50, np.zeros(5, "int8")
COLUMNS, BIAS = (scales(5), codes(5)), np.int32([9000] * 5)
LAST = {"channels_last": 1}
THEIR_NODES = {
    "DequantizeLinear": ([Given(4, 30), scales(4)], {"axis": 0}),
    "DynamicQuantizeMatMul": ([Given(2, 4, 9, dtype="f4"), codes(9, 5), *COLUMNS, scales(5)], {}),
    "MatMulIntegerToFloat": (
        [Given(4, 9), codes(9, 5), SCALE, scales(5), codes(), codes(5), scales(5)],
        {},
    ),
    "MatMulNBits": (
        [Given(2, 3, 40, dtype="f4"), codes(5, 3, 8), scales(15), codes(5, 2), "", scales(5)],
        {"K": 40, "N": 5, "block_size": 16},
    ),
    "QGemm": (
        [*coded(9, 4), codes(5, 9), *COLUMNS, BIAS],
        {"alpha": 0.5, "transA": 1, "transB": 1},
    ),
    "QLinearAdd": ([*coded(4, 30), codes(30), SCALE, codes(), SCALE * 1.7], {}),
    "QLinearAveragePool": (
        [*coded(1, 8, 8, 3), *RESULT],
        {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1, **LAST},
    ),
    "QLinearConcat": ([*RESULT, *coded(4, 9), *coded(4, 5)], {"axis": -1}),
    "QLinearConv": ([*coded(1, 6, 6, 3), *FILTERS, *RESULT, BIAS], {"pads": [1, 0, 0, 1], **LAST}),
    "QLinearGlobalAveragePool": ([*coded(2, 3, 3, 20), *RESULT], LAST),
    "QLinearLeakyRelu": ([*coded(4, 30), *RESULT], {}),
    "QLinearMul": ([*coded(4, 30), *coded(4, 1), *RESULT], {}),
    "QLinearSigmoid": ([*coded(4, 30), *FRACTION], {}),
    "QLinearSoftmax": ([*coded(20, 3, 2), *FRACTION], {"axis": 1, "opset": 13}),
    "QLinearWhere": ([codes(4, 30) > 99, *coded(4, 30), *coded(4, 30), *RESULT], {}),
    "QuantizeLinear": ([Given(4, 30, dtype="f4"), *RESULT], {}),
}


QUANTIZED = [name for name, x in CONTRIBUTED.items() if "quantiz" in x.converter.__module__]


@pytest.mark.parametrize("operator", QUANTIZED)
def test_an_operator_of_onnx_runtime_agrees_with_it(operator):
    proto = single(operator, *THEIR_NODES[operator])
    assert_agrees(proto, step=int(operator.startswith("QLinear")))


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "reason"),
    [
        ("QLinearSigmoid", [*coded(9), *RESULT], {"beta": 2}, "attribute beta"),
        ("QLinearSigmoid", coded(9), {}, "lacks input 3"),
        ("QLinearSigmoid", [*coded(9), scales(2)], {}, "must be one number"),
        ("QLinearSigmoid", [Given(9), SCALE, np.int8(1), *RESULT], {}, "zero point's type"),
        ("QLinearMatMul", [*coded(4, 9), codes(9, 4), *COLUMNS, *RESULT], {"domain": ""}, "shape"),
        ("QLinearTanh", [*coded(9), *RESULT], {}, "com.microsoft.QLinearTanh"),
    ],
)
def test_a_malformed_node_is_refused(operator, inputs, attributes, reason):
    with pytest.raises(ms.ModelError, match=reason):
        ms.load_onnx(single(operator, inputs, attributes))


def test_the_manual_lists_the_operators_of_onnx_runtime():
    page = (Path(__file__).parents[2] / "docs" / "quantized-models.md").read_text()
    listed = page.partition("are taken too:")[2].partition(".")[0].replace(",", " ").split()
    assert listed == sorted(QUANTIZED)


def test_a_contributed_operator_names_the_attribute_that_it_lacks():
    net = Builder()
    x, parameters = net.QuantizeLinear(net.input("x", (3,)), 0.1), (0.1, np.uint8(0))
    joined = net.QLinearConcat(*parameters, x, *parameters, domain="com.microsoft")
    with pytest.raises(ms.ModelError, match="lacks the attribute axis"):
        ms.load_onnx(net.model("joined", joined))
