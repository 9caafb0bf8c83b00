"""No operator wraps on the way to a result that is wider than its inputs."""

import warnings

import numpy as np
import pytest

import metasched as ms
from metasched.ops.catalogue import OPERATORS

SIZES = {
    "m n k rows cols in_features out_features tokens head_dim units": 3,
    "batch heads channels in_channels out_channels": 2,
    "length depth height width": 7,
}


def assert_as_in_floats(make, dtype):
    with warnings.catch_warnings(action="error"):
        narrow, wide = make(dtype), make("float64")
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    arrays = [
        rng.choice([info.min, info.max, 100, 6] if x.dtype == dtype else [1, 2], x.shape)
        for x in narrow.inputs
    ]
    got, expected = (
        each.reference(*(a.astype(x.dtype) for a, x in zip(arrays, each.inputs, strict=True)))
        for each in (narrow, wide)
    )
    pairs = zip(got, expected, strict=True) if len(narrow.outputs) > 1 else [(got, expected)]
    for pair in pairs:
        # An exponential may overflow float32, which is no wrapping.
        limited = (np.minimum(each, np.finfo(np.float32).max) for each in pair)
        np.testing.assert_allclose(*limited, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
# The result of `scatter_add` keeps the type of its target.
@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "scatter_add"])
def test_the_catalogue(name, dtype):
    sizes = {key: size for keys, size in SIZES.items() for key in keys.split()}
    params = {key: sizes[key] for key in OPERATORS[name].defaults if key in sizes}
    assert_as_in_floats(lambda each: ms.Workload.from_op(name, dtype=each, **params), dtype)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_the_approximate_gelu(dtype):
    def make(each):
        x = ms.placeholder((32,), each)
        return ms.Workload([x], [ms.ops.gelu(x, approximate=True)])

    assert_as_in_floats(make, dtype)
