"""Weights of 2 and 4 bits, and weights with a scale for each block."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import metasched as ms
from networks import Builder
from support.models import in_onnx_runtime, inputs_for, interpreted, weight_bytes

RNG = np.random.default_rng(0)
DEPTH, COLUMNS = 96, 40


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RNG.integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape):
    return RNG.uniform(0.01, 0.03, shape).astype("float32")


def by_the_standard(proto, feeds):
    return ReferenceEvaluator(proto).run(None, feeds)


def assert_agrees(proto, judge=by_the_standard, source=None, *, compiled=False):
    model = ms.load_onnx(source or proto)
    feeds = inputs_for(model)
    (ours,) = ms.compile_model(model).run(feeds) if compiled else interpreted(model, feeds)
    (theirs,) = judge(proto, feeds)
    np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, 0, 1e-5 * abs(theirs).max())
    return model


def blocked(dtype, block, axis=0, has_zero=True, depth=DEPTH):
    net, shape = Builder(25), [depth, COLUMNS]
    matrix = codes(dtype, *shape)
    shape = (
        [-(-n // block) if a == axis else n for a, n in enumerate(shape)] if block else [COLUMNS]
    )
    zero = [codes(dtype, *shape)] * has_zero
    weight = net.DequantizeLinear(matrix, scales(*shape), *zero, axis=axis, block_size=block)
    return net.model("blocked", net.MatMul(net.input("x", (2, 3, depth)), weight))


@pytest.mark.parametrize(
    ("dtype", "block", "axis", "has_zero", "bits_each"),
    [
        ("int4", 32, 0, False, 5),
        ("int4", 32, 0, True, 5.2),
        ("uint4", 32, 0, False, 5),
        ("uint4", 64, 0, True, 6.1),  # The last block is half empty.
        ("int4", 0, 1, True, 5.2),
        ("int2", 32, 0, True, 3.1),
        ("int8", 32, 0, True, 9.3),
        ("int4", 3, 0, True, 21.4),  # Such a block fills no whole bytes.
        ("int4", 20, 1, True, 10),
    ],
)
def test_dequantized_weights_agree_and_stay_small(dtype, block, axis, has_zero, bits_each):
    model = assert_agrees(blocked(dtype, block, axis, has_zero))
    assert 8 * weight_bytes(model) <= bits_each * DEPTH * COLUMNS


def test_blocks_follow_a_transpose():
    net = Builder(21)
    matrix = net.Transpose(codes("int4", DEPTH, COLUMNS))
    weight = net.DequantizeLinear(matrix, scales(COLUMNS, 3), axis=1, block_size=32)
    product = net.Gemm(net.input("x", (3, DEPTH)), weight, scales(COLUMNS), transB=1)
    model = assert_agrees(net.model("turned", product), compiled=True)
    assert weight_bytes(model) < 0.7 * DEPTH * COLUMNS


@pytest.mark.parametrize("size", [1, 3])
def test_filters_in_blocks_take_a_byte_each(size):
    net, shape = Builder(21), (8, 64, size, size)
    weight = net.DequantizeLinear(codes("int4", *shape), scales(8, 2, size, size), block_size=32)
    model = assert_agrees(net.model("blocked", net.Conv(net.input("x", (1, 64, 4, 4)), weight)))
    assert weight_bytes(model) < 1.2 * np.prod(shape)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2"])
def test_small_integers_are_read_from_another_file(dtype, tmp_path):
    proto, saved = blocked(dtype, 4, depth=7), onnx.ModelProto()
    saved.CopyFrom(proto)
    onnx.save(saved, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert_agrees(proto, source=tmp_path / "model.onnx")


@pytest.mark.parametrize("given", [{"output_dtype": onnx.TensorProto.INT4}, "int4", "uint4"])
def test_quantizing_saturates_at_the_small_type(given):
    net = Builder(21)
    zero, attributes = ([], given) if isinstance(given, dict) else ([np.array(3, given)], {})
    x = net.QuantizeLinear(net.input("x", (9, 9)), 0.1, *zero, **attributes)
    assert_agrees(net.model("rounded", net.DequantizeLinear(x, 0.1, *zero)))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda net, x: net.Transpose(x), "output .* has 4 bits"),
        (lambda net, x: net.Neg(x), "cannot read integers of 4 bits"),
        (lambda net, x: net.DequantizeLinear(x, 0.5, np.int8(99)), "type of its input"),
    ],
)
def test_small_integers_never_pass_for_bytes(make, reason):
    net = Builder(21)
    with pytest.raises(ms.ModelError, match=reason):
        ms.load_onnx(net.model("small", make(net, codes("int4", 2, 3))))


def n_bits(zeros=None, order="", rows=3, **attributes):
    net, attributes = (
        Builder(),
        {"K": DEPTH, "N": COLUMNS, "block_size": 32, "bits": 4} | attributes,
    )
    bits = attributes["bits"]
    zero_points = {
        None: "",
        "packed": codes("uint8", COLUMNS, -(-3 * bits // 8)),
        "floats": scales(COLUMNS, 3) * 400,
    }[zeros]
    weights = codes("uint8", COLUMNS, 3, 4 * bits), scales(COLUMNS, 3), zero_points, order
    x = net.input("x", (1, rows, DEPTH))
    return net.model("packed", net.MatMulNBits(x, *weights, domain="com.microsoft", **attributes))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_prepacked": 0},
        {"zeros": "floats", "accuracy_level": 4},
        {"zeros": "packed", "bits": 8},
        {"zeros": "packed", "bits": 2},
        {"order": np.arange(DEPTH, dtype="int32") // 32},
    ],
    ids=lambda x: "-".join(x),
)
def test_packed_weights_agree_with_onnx_runtime(options):
    assert_agrees(n_bits(**options), in_onnx_runtime)


@pytest.mark.parametrize(("zeros", "rows"), [(None, 1), ("packed", 5)])
def test_accuracy_level_4_rounds_the_input_as_onnx_runtime_does(zeros, rows):
    proto = n_bits(zeros, rows=rows, accuracy_level=4)
    (workload,) = assert_agrees(proto, in_onnx_runtime, compiled=True).workloads
    assert "int8(" in str(workload)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"K": 90}, "K=90 columns"),
        ({"N": 7}, "cannot become"),
        ({"block_size": 0}, "block_size must be given"),
        ({"bits": 3}, "bits is 3"),
        ({"accuracy_level": 5}, "accuracy_level is 5"),
        ({"weight_prepacked": 1}, "prepacked for a GPU"),
        ({"order": np.arange(DEPTH, dtype="int32") % 3}, "g_idx"),
    ],
)
def test_malformed_packed_weights_are_refused(options, reason):
    with pytest.raises(ms.ModelError, match=reason):
        ms.load_onnx(n_bits(**options))
