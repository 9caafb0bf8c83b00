"""Products with packed weights, against NumPy formulations that share nothing with them."""

import numpy as np
import pytest

import metasched as ms


def fields(packed, bits, signed=False):
    digits = np.unpackbits(packed, axis=-1, bitorder="little").reshape(*packed.shape[:-1], -1, bits)
    places = 2 ** np.arange(bits)
    places[-1] *= -1 if signed else 1
    return digits @ places


def dequantized(depth, codes, scales, zero_points=None, bits=4, signed=False):
    zeros = np.array(0 if signed else 2 ** (bits - 1))
    if zero_points is not None and zero_points.dtype == np.uint8:
        zeros = fields(zero_points, bits, signed)[:, : scales.shape[1]]
    elif zero_points is not None:
        zeros = zero_points
    weights = (fields(codes, bits, signed) - zeros[..., None]) * scales[..., None].astype(float)
    return weights.reshape(len(codes), -1)[:, :depth]


def rounded_to_int8(x, size):
    groups = np.split(x, range(size, x.shape[-1], size), axis=-1)
    steps = [np.abs(group).max(-1, keepdims=True) / np.float32(127) for group in groups]
    parts = [np.rint(g / np.where(s, s, 1)) * s for g, s in zip(groups, steps, strict=True)]
    return np.concatenate(parts, -1)


def product(x, *arrays, **options):
    tensors = [ms.placeholder(array.shape, array.dtype) for array in (x, *arrays)]
    return ms.Workload(tensors, [ms.ops.quantized_dense(*tensors, **options)]).reference(x, *arrays)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("signed", "zeros"),
    [(False, None), (False, "packed"), (False, "float"), (True, None), (True, "packed")],
)
def test_the_product_is_that_of_the_weights_that_the_codes_stand_for(bits, signed, zeros, int8):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3, 41)).astype("float32")
    x[0, 0, :16] = 0
    arrays = [rng.integers(0, 256, (5, 3, 2 * bits), "uint8"), rng.random((5, 3)).astype("float16")]
    if zeros == "packed":
        arrays.append(rng.integers(0, 256, (5, -(-3 * bits // 8)), "uint8"))
    if zeros == "float":
        arrays.append(rng.random((5, 3), "float32") * 2**bits)
    weights = dequantized(41, *arrays, bits=bits, signed=signed)
    expected = (rounded_to_int8(x, 16) if int8 else x) @ weights.T
    actual = product(x, *arrays, bits=bits, signed=signed, int8_activations=int8)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * 2**bits)


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_quantized_weights_lie_within_a_step_of_the_originals(bits, zero_points):
    weights = np.random.default_rng(0).normal(size=(6, 70))
    weights[0], weights[1] = 0, abs(weights[1])
    arrays = ms.ops.quantize_weights(weights, group_size=24, bits=bits, zero_points=zero_points)
    steps = np.repeat(abs(arrays[1]), 24, axis=1)[:, :70]
    errors = abs(dequantized(70, *arrays, bits=bits) - weights)
    assert (steps <= abs(weights).max() / (2 ** (bits - 1) - 0.5)).all()
    # The largest magnitude's side has a code more, so the other side may be cut by a whole step.
    assert (errors <= steps * (0.501 if zero_points else 1.001)).all()
    assert errors.mean() < 0.3 * steps.mean()


def test_the_catalogue_takes_what_quantize_weights_gives():
    rng = np.random.default_rng(0)
    x, bias = rng.normal(size=(2, 50)).astype("float32"), rng.normal(size=7).astype("float32")
    options = {"group_size": 16, "zero_points": True, "scale_dtype": "float16"}
    arrays = ms.ops.quantize_weights(rng.normal(size=(7, 50)), **options)
    sizes = {"batch": 2, "in_features": 50, "out_features": 7}
    workload = ms.Workload.from_op("quantized_dense", **sizes, **options, bias=True)
    expected = x @ dequantized(50, *arrays).T + bias
    np.testing.assert_allclose(workload.reference(x, *arrays, bias), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (np.ones((2, 8)), {"bits": 3}, "2, 4 or 8"),
        (np.ones((2, 8)), {"group_size": 7}, "multiple of 2"),
        (np.ones((2, 8)), {"scale_dtype": "int8"}, "a float type"),
        (np.full((2, 8), 1e9), {"scale_dtype": "float16"}, "overflow float16"),
        (np.full((2, 8), np.nan), {}, "infinity or a NaN"),
        (np.ones(8), {}, "takes a matrix"),
        (ms.placeholder((2, 8)), {}, "NumPy array of numbers"),
    ],
)
def test_what_cannot_be_quantized_is_refused(weights, options, message):
    with pytest.raises(ms.WorkloadError, match=message):
        ms.ops.quantize_weights(weights, **options)


def test_operands_that_do_not_belong_together_are_refused():
    codes, scales = ms.ops.quantize_weights(np.ones((3, 64)))
    with pytest.raises(ms.WorkloadError, match=r"must have \(3, 3, 16\)"):
        product(np.ones(65, "float32"), codes, scales)
    with pytest.raises(ms.WorkloadError, match="packed codes as uint8"):
        product(np.ones(64, "float32"), codes.astype("int32"), scales)
