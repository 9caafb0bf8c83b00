"""Profiling kernels on a GPU."""

import numpy as np
import pytest

import metasched as ms
from support.checking import small_integers
from support.device_arrays import Foreign, capturing, new_stream
from support.workloads import dense_relu, gather, opened


@pytest.fixture
def packing():
    schedule, stage, _ = opened(dense_relu(8, 16, 4), "C")
    schedule.cache_read(stage, 1, "global")
    for each in schedule.get_stages():
        schedule.bind(schedule.get_loops(each)[0], "threadIdx.x")
    return ms.build(schedule, "cuda"), *small_integers(schedule.workload)


def test_each_launch_has_a_row_and_the_result_is_right(packing):
    kernel, a, w = packing
    assert [row.constant for row in kernel.profile(a, w, runs=1)] == [True, False, False]
    out = np.empty((8, 16), "float32")
    profile = kernel.bind(W=w).profile(Foreign(a), out=out, stream=new_stream(), runs=1)
    assert [row.name for row in profile] == ["C", "Y"]
    assert profile[0].flops_per_second * profile[0].seconds == pytest.approx(2 * 8 * 16 * 4)
    np.testing.assert_equal(out, np.maximum(a @ w, 0))


def test_events_enclose_one_launch_each(packing, stand_in):
    """The stand-in's clock moves by 0.1 ms with each launch. Its memory moves 64 GB a second."""
    kernel, a, w = packing
    profile = kernel.profile(a, w, runs=1)
    assert [row.seconds for row in profile] == pytest.approx([1e-4] * 3, rel=1e-3)
    assert profile[-1].share == pytest.approx(2 * 8 * 16 * 4 / 64e9 / 1e-4, rel=1e-3)


def test_bounds_checks_have_a_row_and_still_raise():
    kernel, table = ms.compile(gather(), "cuda"), np.ones((10, 3), "float32")
    assert kernel.profile(table, np.arange(6), runs=1)[0].name == "bounds checks"
    with pytest.raises(ms.BoundsError):
        kernel.profile(table, np.arange(6) + 5)


def test_it_is_refused_in_a_capture_and_leaves_that_whole(packing):
    kernel, a, w = packing
    layer, stream, on_gpu = kernel.bind(W=w), new_stream(), Foreign(a)
    out = layer(on_gpu, stream=stream)
    with capturing(stream), pytest.raises(ms.DeviceError, match="profile cannot be captured"):
        layer.profile(on_gpu, out=out, stream=stream)
