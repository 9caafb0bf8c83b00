"""Grouped heads, and queries that may attend to nothing."""

import numpy as np
import pytest

import metasched as ms


def tensors(heads, groups):
    return [ms.placeholder((2, count, 5, 4)) for count in (heads, groups, groups)]


def normal(inputs):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(each.shape, "float32") for each in inputs]


def test_each_head_of_keys_serves_neighbouring_heads_of_queries():
    grouped, repeated = tensors(6, 2), tensors(6, 6)
    q, k, v = normal(grouped)
    result = ms.compile(ms.Workload(grouped, [ms.ops.attention(*grouped)]))(q, k, v)
    plain = ms.Workload(repeated, [ms.ops.attention(*repeated)])
    expected = plain.reference(q, k.repeat(3, 1), v.repeat(3, 1))
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_groups_must_divide_the_heads():
    with pytest.raises(ms.WorkloadError, match=r"the 4 heads of .* must divide the 6 heads"):
        ms.ops.attention(*tensors(6, 4))


def test_a_row_that_is_all_masked_gives_zero_if_asked():
    inputs = [*tensors(2, 2), ms.placeholder((5, 5), "bool")]
    outputs = [ms.ops.attention(*inputs, zero_masked_rows=x, name=f"y{x}") for x in (False, True)]
    mask = np.tri(5, k=-1, dtype=bool)
    plain, zeroed = ms.compile(ms.Workload(inputs, outputs))(*normal(inputs[:3]), mask)
    assert np.isnan(plain[:, :, 0]).all() and not zeroed[:, :, 0].any()
    np.testing.assert_allclose(zeroed[:, :, 1:], plain[:, :, 1:], atol=1e-6)
