"""Values that meet an index are int64, and are still computed in 32 bits where that is exact."""

import numpy as np
import pytest

import metasched as ms
from support.checking import assert_right

FITTING = [
    lambda w, k: ((w[k // 2] >> k % 2 * 4) & 15) - 8,
    lambda w, k: (w[k] << k) & 0xFFFF,
    lambda w, k: w[k] >> k,
    lambda w, k: (w[k].astype("uint32") >> k - 2) & 15,
    lambda w, k: ms.where(w[k] >> k % 8 > 3, w[k] % (k % 5 - 2), -k) % 4,
    lambda w, k: (w[k] * (k + 12345678901)) % 256,
]
OVERFLOWING = [
    lambda w, k: (w[k] * (k + 12345678901)) % 255,
    lambda w, k: (w[k] * (k + 12345678901) >> 30) & 15,
    lambda w, k: w[k] * (k + 1),
]


def vectorized(value):
    w = ms.placeholder((72,), "int32")
    y = ms.compute((72,), lambda k: value(w, k).astype("float32"), "y")
    sch = ms.Schedule(ms.Workload([w], [y]))
    sch.vectorize(sch.get_loops("y")[0])
    return sch


@pytest.mark.parametrize("value", FITTING + OVERFLOWING)
def test_the_values_stay_the_same(value):
    words = np.random.default_rng(0).integers(-(2**31), 2**31, 72, "int32")
    words[:2] = -(2**31), 2**31 - 1
    assert_right(vectorized(value), words)


@pytest.mark.parametrize("value", FITTING)
def test_no_vector_of_int64_is_converted(value):
    source = ms.build(vectorized(value), "cpu/x86-64-v3").source
    assert "sitofp <8 x i32>" in source
    assert "sitofp <8 x i64>" not in source
