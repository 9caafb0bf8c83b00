"""Winograd on integers, which is exact and so needs no consent."""

import numpy as np
import pytest

import metasched as ms

AVX2 = ms.Target("cpu/x86-64-v3", threads=2)


def convolution(size=13, channels=5, filters=19, taps=3, dtypes=("uint8", "int8")):
    x = ms.placeholder((1, size, size, channels), dtypes[0], "X")
    w = ms.placeholder((taps, taps, channels, filters), dtypes[1], "W", constant=True)
    return ms.Workload([x, w], [ms.ops.conv2d(x, w, padding=1)])


@pytest.mark.parametrize(("taps", "tile"), [(3, 2), (2, 2), (2, 3)])
def test_it_is_exact_on_values_of_the_whole_range(taps, tile):
    workload, rng = convolution(taps=taps), np.random.default_rng(0)
    schedule = ms.Schedule(workload)
    schedule.winograd(schedule.get_stages()[-1], tile)
    arrays = [rng.choice(x.dtype.limits, x.shape).astype(x.dtype.numpy) for x in workload.inputs]
    np.testing.assert_array_equal(ms.build(schedule)(*arrays), workload.reference(*arrays))


def test_the_largest_total_that_it_takes_is_exact_and_a_larger_is_refused():
    workload = convolution(3, 1827, 1)
    schedule = ms.Schedule(workload)
    schedule.winograd(schedule.get_stages()[-1], 2)
    image, weights = np.full((1, 3, 3, 1827), 255, "uint8"), np.full((3, 3, 1827, 1), -128, "int8")
    assert ms.build(schedule)(image, weights)[0, 1, 1, 0] == -255 * 128 * 9 * 1827
    for too_large in convolution(3, 1828, 1), convolution(dtypes=("int16", "int8")):
        schedule = ms.Schedule(too_large)
        with pytest.raises(ms.ScheduleError, match="small integers"):
            schedule.winograd(schedule.get_stages()[-1], 2)


def test_the_rules_tensorize_its_products():
    workload, rng = convolution(), np.random.default_rng(0)
    schedule = ms.design_space(workload, AVX2).derive({})
    assert {"winograd", "tensorize"} <= {step.primitive for step in schedule.trace.steps}
    arrays = [rng.integers(-128, 256, x.shape).astype(x.dtype.numpy) for x in workload.inputs]
    np.testing.assert_array_equal(ms.build(schedule)(*arrays), workload.reference(*arrays))


def test_weights_that_few_outputs_use_stay_small():
    assert not ms.design_space(convolution(7), AVX2).derive({}).trace.uses_winograd
