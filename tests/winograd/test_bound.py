"""What the checker accepts of a schedule that uses Winograd, and of one that does not."""

import numpy as np
import pytest

import metasched as ms
from metasched.codegen import pipeline
from metasched.runner.checker import Expectation
from metasched.runner.cpu import CpuRunner
from metasched.runner.data import make_example


def conv(size, channels, **parameters):
    sizes = {"height": size, "width": size, "in_channels": channels, "out_channels": 16}
    return ms.Workload.from_op("conv2d", **sizes, padding=1, winograd=True, **parameters)


def two_in_a_row():
    x, w = ms.placeholder((1, 8, 8, 64)), ms.placeholder((3, 3, 64, 64))
    y = ms.ops.conv2d(ms.ops.conv2d(x, w, padding=1), w, padding=1)
    return ms.Workload([x, w], [y], winograd=True)


def test_the_bound_is_the_one_in_the_manual():
    workload = conv(8, 24)
    arrays = [np.full(tensor.shape, 2, "float32") for tensor in workload.inputs]
    bound = (24 + 20 * 2) * 2**-24 * 13**2 * (2 * 9 * 24) * 2
    expectation, exact = Expectation(workload, arrays, winograd=True), workload.reference(*arrays)
    assert expectation.mismatch(exact + np.float32(0.99 * bound)) is None
    assert "1024 of 1024" in expectation.mismatch(exact + np.float32(1.01 * bound))


@pytest.mark.parametrize(
    "workload", [conv(8, 64), conv(8, 512, activation="relu"), conv(8, 4096), two_in_a_row()]
)
def test_a_dropped_tile_fails_on_the_tuning_data(workload):
    example = make_example(workload, None, {}, seed=0)
    outputs = workload.reference(*example.inputs)
    assert example.loose_expectation.mismatch(outputs) is None
    outputs[0, 4:6, 2:4] = 0
    assert "elements wrong" in example.loose_expectation.mismatch(outputs)


def layer(name, channels, **sizes):
    return ms.Workload.from_op(name, **sizes, in_channels=channels, out_channels=8, winograd=True)


def with_a_variance():
    x, w, variance = map(ms.placeholder, [(1, 6, 6, 512), (3, 3, 512, 8), (8,)])
    y = ms.ops.conv2d(x, w)
    scaled = ms.compute(y.shape, lambda *i: y[i] * ms.rsqrt(variance[i[-1]]))
    return ms.Workload([x, w, variance], [scaled], winograd=True)


@pytest.mark.parametrize(
    "workload",
    [
        layer("conv3d", 512, depth=4, height=4, width=4),
        layer("conv2d", 4096, height=6, width=6),
        layer("conv2d_bn_relu", 512, height=6, width=6),
        with_a_variance(),
    ],
)
def test_subtler_faults_fail_on_the_tuning_data_too(workload):
    example = make_example(workload, None, {}, seed=0)
    (image, weights, *others), judge = example.inputs, example.loose_expectation
    fewer_channels = image.copy()
    fewer_channels[..., -8:] = 0
    right = workload.reference(image, weights, *others)
    assert judge.mismatch(right) is None
    assert judge.mismatch(right[..., ::-1])
    assert judge.mismatch(workload.reference(image, weights[::-1], *others))
    assert judge.mismatch(workload.reference(fewer_channels, weights, *others))


def sliding_sum(weight, weight_shape, values=None):
    """One sliding axis leaves the least room, and an image near 1 the largest errors."""
    x = ms.placeholder((258, 1000), values=(0.99, 1.0))
    w = ms.placeholder(weight_shape, values=values)
    r, c = ms.reduce_axis(3), ms.reduce_axis(1000)
    y = ms.compute((256, 8), lambda i, f: ms.sum(x[i + r, c] * weight(w, r, c, f), [r, c]), "y")
    return ms.Workload([x, w], [y], winograd=True)


@pytest.mark.parametrize(
    "workload",
    [
        sliding_sum(lambda w, r, c, f: w[2 - r, c, f], (3, 1000, 8)),
        # The terms of these do not cancel.
        sliding_sum(lambda w, r, c, f: w[r, c, f], (3, 1000, 8), values=(0.99, 1.0)),
        sliding_sum(lambda w, r, c, f: ms.abs(w[r, c, f]), (3, 1000, 8)),
        sliding_sum(lambda w, r, c, f: w[r, c // 500, f], (3, 2, 8)),
    ],
)
def test_a_right_candidate_stays_far_inside_what_tuning_allows(workload):
    example, schedule = make_example(workload, None, {}, seed=0), ms.Schedule(workload)
    schedule.winograd("y", 4)
    exact = workload.reference(*example.inputs)
    error = ms.build(schedule, "cpu")(*example.inputs) - exact
    assert error.any()
    assert example.loose_expectation.mismatch(exact + 5 * error) is None


def test_a_nan_is_excused_only_where_a_tile_could_reach():
    workload = conv(12, 2)
    image, weights = (np.ones(tensor.shape, "float32") for tensor in workload.inputs)
    image[0, 0, 0, 0] = np.nan
    expectation = Expectation(workload, [image, weights], winograd=True)
    outputs = workload.reference(image, weights)
    outputs[0, :5, :5] = np.nan
    assert expectation.mismatch(outputs) is None
    outputs[0, 5, 0] = np.nan
    assert "[0, 5, 0, 0] is nan" in expectation.mismatch(outputs)


def winograd_whatever_is_asked(schedule, target):
    other = ms.Schedule(schedule.workload)
    other.winograd("conv2d", 4)
    return pipeline.generate(other, target)


def test_only_a_trace_that_uses_winograd_gets_its_tolerance():
    workload = conv(8, 8)
    direct, tiled = ms.Schedule(workload), ms.Schedule(workload)
    tiled.winograd("conv2d", 4)
    runner = CpuRunner(workload, ms.Target("cpu"), generate=winograd_whatever_is_asked)
    try:
        runner.expect({direct.trace: 1e-4, tiled.trace: 1e-4})
        records = [runner.next_record(None, float("inf")) for _ in range(2)]
    finally:
        runner.close()
    assert [record.error and record.error.kind for record in records] == ["wrong", None]
