"""Which sums `winograd` takes, and what it and its rule make of them."""

import numpy as np
import pytest

import metasched as ms
from metasched.schedule.winograd.matrices import GAIN, MOST_POINTS, transforms
from support.guarded import GPU, Judge, first_problem

SHAPES = [
    (tile, taps) for taps in range(2, MOST_POINTS) for tile in range(2, MOST_POINTS + 2 - taps)
]


def conv(name="conv2d", **parameters):
    sizes = {"length": 21} if name == "conv1d" else {"height": 9, "width": 14}
    defaults = sizes | {"in_channels": 5, "out_channels": 19, "padding": 1, "winograd": True}
    return ms.Workload.from_op(name, **defaults | parameters)


def normal_arrays(workload):
    rng = np.random.default_rng(0)
    sizes = [[size if isinstance(size, int) else 11 for size in x.shape] for x in workload.inputs]
    return [rng.standard_normal(shape, "float32") for shape in sizes]


@pytest.mark.parametrize(("tile", "taps"), SHAPES)
def test_the_matrices_give_the_convolution_exactly_and_keep_to_the_gain(tile, taps):
    image, weights, inverse = map(np.array, transforms(tile, taps))
    for output, tap, position in np.ndindex(tile, taps, tile + taps - 1):
        share = (inverse[output] * weights[:, tap] * image[:, position]).sum()
        assert share == (position == output + tap)
    assert (abs(inverse) @ (abs(weights) * abs(image).sum(1, keepdims=True))).max() <= GAIN


@pytest.mark.large
@pytest.mark.parametrize(
    "workload",
    [
        conv(bias=True, activation="relu"),
        conv(layout="channels_first", batch=3, height=4, width=4),
        conv(kernel=(5, 2), padding=0),
        conv(height=ms.dim("h", 20), width=ms.dim("w", 20), batch=ms.dim("n", 2)),
        conv(stride=(1, 2)),
        conv("conv1d"),
        conv("conv3d", depth=5),
    ],
    ids=["fused", "planar", "oblong", "open sizes", "one stride", "1-D", "3-D"],
)
def test_the_rules_first_choice_is_winograd_and_is_far_inside_its_bound(workload):
    schedule = ms.design_space(workload, ms.Target("cpu", threads=3)).derive({})
    assert schedule.trace.uses_winograd
    arrays = normal_arrays(workload)
    assert first_problem(schedule, [Judge(workload, arrays, winograd=True)]) is None
    expected = workload.reference(*arrays)
    assert abs(ms.build(schedule)(*arrays) - expected).max() < 1e-5 * abs(expected).max()


def test_it_runs_on_a_gpu():
    workload = conv(height=5, width=6, out_channels=4)
    schedule = ms.design_space(workload, GPU).derive({})
    assert schedule.trace.uses_winograd
    judge = Judge(workload, normal_arrays(workload), winograd=True)
    assert first_problem(schedule, [judge], GPU) is None


def test_constant_weights_are_transformed_ahead_and_kept_once():
    workload = conv(in_channels=16, out_channels=48)
    kernel = ms.build(ms.design_space(workload).derive({}))
    assert kernel._program.prepared_bytes == (6 * 6 * 16 * 48 * 4,)


def test_a_nan_spreads_no_further_than_its_tiles():
    workload = conv(height=12, width=12)
    image, weights = normal_arrays(workload)
    image[0, 5, 5, 0] = np.nan
    schedule = ms.Schedule(workload)
    schedule.winograd("conv2d", 4)
    spoiled = np.isnan(ms.build(schedule)(image, weights))
    assert spoiled[0, 4:7, 4:7].all()
    spoiled[0, 4:8, 4:8] = False
    assert not spoiled.any()


@pytest.mark.parametrize(
    ("workload", "tile", "message"),
    [
        (conv(winograd=False), 2, "make it with winograd=True"),
        (conv(stride=2), 2, r"sum of image\[i \+ r\]"),
        (conv(dilation=2), 2, r"sum of image\[i \+ r\]"),
        (conv(dtype="int32"), 2, "or of small integers"),
        (conv(kernel=7), 2, "2 to 5 values"),
        (conv(), 5, r"must lie in 2\.\.4, not 5"),
        (conv(kernel=5), 1, r"must lie in 2\.\.2, not 1"),
    ],
)
def test_a_refusal_names_its_cause(workload, tile, message):
    with pytest.raises(ms.ScheduleError, match=message):
        ms.Schedule(workload).winograd("conv2d", tile)


def test_a_product_that_only_inlining_makes_is_refused():
    """No bound is stated for it."""
    x, w, r = ms.placeholder((10,)), ms.placeholder((3,)), ms.reduce_axis(3)
    terms = ms.compute((8, 3), lambda i, k: x[i + k] * w[k], "terms")
    y = ms.compute((8,), lambda i: ms.sum(terms[i, r], r), "y")
    schedule = ms.Schedule(ms.Workload([x, w], [y], winograd=True))
    schedule.compute_inline("terms")
    with pytest.raises(ms.ScheduleError, match="as the workload states it"):
        schedule.winograd("y", 2)


@pytest.mark.parametrize(
    "workload", [conv(winograd=False), conv(in_channels=8, out_channels=8, groups=2)]
)
def test_the_rule_leaves_alone(workload):
    space = ms.design_space(workload)
    assert not any(space.sample(seed).trace.uses_winograd for seed in range(8))
