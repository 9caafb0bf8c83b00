"""An operator of several steps loses nothing between them."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest

import metasched as ms
from networks import Builder
from support.single_nodes import Single

FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]


@pytest.mark.parametrize(
    ("operator", "terms", "expected"),
    [
        ("Mean", [60000, 60000], 60000),
        ("Sum", [60000, 60000, -60000], 60000),
        ("Sum", [2048, *[1] * 40], 2088),
    ],
)
@pytest.mark.parametrize("fed", [1, 99], ids=["constant", "fed"])
def test_a_partial_sum_is_not_held_in_float16(operator, terms, expected, fed):
    # The last is larger, so the sum of the others is stored and broadcast.
    arrays = [np.float16([each] * 2) for each in terms[:-1]] + [np.full((3, 2), terms[-1], "f2")]
    result = Single(operator, 13, arrays[:fed], weights=arrays[fed:]).run()
    np.testing.assert_array_equal(result, np.full((3, 2), expected, "float16"), strict=True)


def test_a_partial_sum_is_not_held_in_bfloat16():
    terms = [np.array([each], ml_dtypes.bfloat16) for each in (256, 1, 1)]
    assert Single("Sum", 13, terms).run().tolist() == [258]


@pytest.mark.parametrize(
    ("dtype", "matrices", "alpha", "beta", "expected"),
    [
        ("float16", (-300, 200, 60000), 1.0, 2.0, 60000),
        ("int32", (1, 1, 1), 0.5, 0.5, 1),
        ("int32", (1, 1, 1), 1.0, -0.5, 0),
        ("int64", (2**24 + 1, 1, 3), 2.0, 1.0, 2**25 + 5),
    ],
)
def test_gemm_rounds_only_its_result(dtype, matrices, alpha, beta, expected):
    inputs = [np.full((1, 1), each, dtype) for each in matrices]
    result = Single("Gemm", 13, inputs, {"alpha": alpha, "beta": beta}).run()
    np.testing.assert_array_equal(result, np.full((1, 1), expected, dtype), strict=True)


def test_resizing_keeps_every_digit_of_an_int32():
    weights = np.float32([]), np.float32([2])
    node = Single("Resize", 13, [np.int32([2**30 + 1, 2**30 + 5])], {"mode": "linear"}, weights)
    assert (node.run() - 2**30).tolist() == [1, 2, 4, 5]


def test_a_range_of_large_integers_has_its_last_element():
    assert Single("Range", 11, [], weights=(0, 2**62 + 1, 2**61)).run().tolist() == [
        0,
        2**61,
        2**62,
    ]


def test_an_rms_norm_scales_in_its_weights_type():
    result = Single("RMSNormalization", 23, [np.float32([1e3]), np.float64([1e300])]).run()
    np.testing.assert_allclose(result, [1e300], 1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "expected"),
    [
        ("Einsum", 2, {"equation": "ij,jk"}, lambda x: x @ x),
        ("MatMul", 2, {}, lambda x: x @ x),
        ("MatMulInteger", 2, {}, lambda x: x.astype("int32") @ x),
        ("ReduceProd", 1, {}, lambda x: x.prod(dtype=x.dtype, keepdims=True)),
        ("ReduceSumSquare", 1, {}, lambda x: (x * x).sum(dtype=x.dtype, keepdims=True)),
    ],
)
def test_narrow_integers_wrap_as_in_numpy_with_no_warning(operator, inputs, attributes, expected):
    x = np.int8([[101, -75], [19, 127]])
    result = Single(operator, 13, [x] * inputs, attributes).run()
    np.testing.assert_array_equal(result, expected(x), strict=True)


def powers(bases, exponents):
    """Each base to each exponent: given at run time, as a table, and one by one as scalars."""
    net, column = Builder(), exponents[:, None]
    x, y = net.input("x", bases.shape, bases.dtype), net.input("y", column.shape, column.dtype)

    def constant(array):
        return net.Constant(value=onnx.numpy_helper.from_array(array))

    rows = net.Concat(*(net.Pow(x, constant(each[None])) for each in column), axis=0)
    folded = net.Pow(constant(bases), constant(column))
    proto = net.model("powers", net.Pow(x, y), net.Pow(x, constant(column)), rows, folded)
    return ms.compile_model(ms.load_onnx(proto), database=":memory:").run({"x": bases, "y": column})


def pairs(bases, exponents, quick):
    return [
        pytest.param(*pair, marks=[] if pair in quick else [pytest.mark.large])
        for pair in itertools.product(bases, exponents)
    ]


@pytest.mark.parametrize(
    ("base", "exponent"), pairs(["int32", "int64"], INTEGERS[1:] + FLOATS, [("int64", "int64")])
)
def test_a_negative_power_of_an_integer_truncates(base, exponent):
    expected = np.array([[0, 0, 1, -1], [0, 0, 1, 1], [1, 1, 1, 1], [8, -27, 1, -1]], base)
    for result in powers(np.array([2, -3, 1, -1], base), np.array([-1, -2, 0, 3], exponent)):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("base", "exponent"),
    pairs(FLOATS, [*INTEGERS, "float64"], [("float32", "int64"), ("float32", "float64")]),
)
def test_an_odd_power_of_a_float_keeps_its_sign(base, exponent):
    largest = 2**53 - 1 if exponent == "float64" else int(np.iinfo(exponent).max)
    odd = [largest, min(largest, 2**24 + 1)] + [-largest] * (exponent != "uint8")
    bases = np.array([-1, 1, -0.0, -np.inf, -0.5], base)
    with np.errstate(all="ignore"):
        magnitudes = np.abs(bases).astype(float) ** np.array([*odd, largest - 1], float)[:, None]
        signs = [np.where(np.signbit(bases), -1, 1)] * len(odd) + [np.ones(len(bases))]
        expected = (magnitudes * signs).astype(base)
    for result in powers(bases, np.array([*odd, largest - 1], exponent)):
        np.testing.assert_allclose(result.astype(float), expected.astype(float), 1e-6)
        np.testing.assert_array_equal(np.signbit(result), np.signbit(expected))


@pytest.mark.parametrize("exponent", [np.int64(300_000_001), np.float64(300_000_001.5)])
def test_a_power_uses_every_digit_of_its_exponent(exponent):
    base = np.float32([1 + 2**-22])
    result = Single("Pow", 15, [base, exponent]).run()
    np.testing.assert_allclose(result, base.astype(float) ** exponent, 2**-23)


def test_layers_that_were_right_keep_their_keys():
    """Users' databases are found by them."""
    half, single, ids = np.ones(8, "float16"), np.ones(8, "float32"), np.ones(8, "int64")
    small = np.ones((4, 4), "int8")
    nodes = [
        Single("Sum", 13, [half] * 2),
        Single("Mean", 13, [single] * 3),
        Single("Pow", 15, [single], weights=(np.int64(3),)),
        Single("Pow", 15, [half], weights=(np.float64(2.5),)),
        Single("Pow", 15, [single, ids.astype("int16")]),
        Single("Pow", 15, [ids, ids]),
        Single("Clip", 9, [half], {"min": 0.0}),
        Single("Clip", 13, [single], weights=(np.float32(0),)),
        Single("QuantizeLinear", 21, [half], weights=(np.float16(0.1),)),
        Single("QuantizeLinear", 23, [half], weights=(np.float32(0.1),)),
        Single("Gemm", 13, [small.astype("float16")] * 3, {"alpha": 0.5}),
        Single("Einsum", 13, [small] * 2, {"equation": "ij,jk"}),
        Single("MatMul", 13, [small] * 2),
        Single("ReduceProd", 13, [small]),
        Single("ReduceSumSquare", 13, [small]),
    ]
    assert " ".join(x.key[:6] for each in nodes for x in ms.load_onnx(each.proto).workloads) == (
        "79010c d6dbbe 8efb88 2a831d d91897 720532 619d9c 9183f5 "
        "793632 2ee88e 2f2cd9 d20cc4 d20cc4 9ada3d d1450d"
    )
