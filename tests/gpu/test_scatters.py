"""Atomics under real contention, which the emulator's one thread cannot give."""

import numpy as np
import pytest

import metasched as ms
from support.device_arrays import Foreign
from support.workloads import cache_write, scattered_rows

pytestmark = pytest.mark.usefixtures("hardware")

UPDATES, ROWS = 1 << 20, 100


@pytest.mark.parametrize("way", ["shared", "global", "copies", "owners"])
@pytest.mark.parametrize("reducer", [ms.sum, None])
def test_each_way_of_sharing(way, reducer, gpu):
    workload = scattered_rows(UPDATES, ROWS, 4, reducer, float_atomics=True)
    kernel = ms.build(ms.design_space(workload, gpu).derive({("0.sharing", 0): way}), gpu)
    rng = np.random.default_rng(0)
    to = rng.integers(0, ROWS, UPDATES, "int32")
    x, table = (rng.integers(-3, 4, (n, 4)).astype("float32") for n in (UPDATES, ROWS))
    np.testing.assert_equal(kernel(to, x, table), workload.reference(to, x, table))


def test_without_consent_each_call_gives_the_same_bits():
    kernel = ms.compile(scattered_rows(UPDATES, ROWS, 4, ms.sum), "cuda")
    rng = np.random.default_rng(0)
    arrays = rng.integers(0, ROWS, UPDATES, "int32"), rng.random((UPDATES, 4), "float32")
    assert len({kernel(*arrays, np.zeros((ROWS, 4), "float32")).tobytes() for _ in range(5)}) == 1


def test_a_write_into_a_cache():
    cache, expected = Foreign(np.zeros((2, 1000, 8), "float32")), np.zeros((2, 1000, 8))
    ms.compile(cache_write(1000, 3), "cuda")(500, np.ones((2, 3, 8), "float32"), cache)
    expected[:, 500:503] = 1
    np.testing.assert_equal(cache.numpy(), expected)
