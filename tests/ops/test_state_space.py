"""The selective scan, against a plain loop in NumPy."""

import numpy as np
import pytest

import metasched as ms

SHAPES = [(2, 6, 19), (2, 6, 19), (19, 5), (2, 6, 5), (2, 6, 5), (19,), (2, 19, 5)]


def test_it_goes_on_from_a_given_state():
    *inputs, initial = tensors = [ms.placeholder(shape) for shape in SHAPES]
    kernel = ms.compile(ms.Workload(tensors, ms.ops.selective_scan(*inputs, initial=initial)))
    rng = np.random.default_rng(0)
    x, delta, a, b, c, skip, h = arrays = [rng.uniform(-1, 1, s).astype("f") for s in SHAPES]
    y, last = kernel(*arrays)
    for t in range(6):
        rate = delta[:, t, :, None]
        h = np.exp(rate * a) * h + rate * x[:, t, :, None] * b[:, t, None]
        expected = (h * c[:, t, None]).sum(-1) + skip * x[:, t]
        np.testing.assert_allclose(y[:, t], expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(last, h, rtol=1e-4, atol=1e-5)


def test_a_wrong_shape_is_named():
    x, delta, a, b, *_ = [ms.placeholder(shape) for shape in SHAPES]
    with pytest.raises(ms.WorkloadError, match="'c' has shape"):
        ms.ops.selective_scan(x, delta, a, b, ms.placeholder((2, 5, 6), name="c"))
