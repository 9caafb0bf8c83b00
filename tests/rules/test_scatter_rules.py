"""What the rules and tuning make of scatters, and the operators that are scatters."""

from functools import cache

import numpy as np
import pytest

import metasched as ms
from metasched.runner.data import make_example
from metasched.schedule.core import choices_of
from metasched.workload import typical_dims
from support.checking import assert_samples_right

TARGET = ms.Target("cpu/x86-64-v3", threads=4)
HERE = ms.Target("cpu", threads=4)
RNG = np.random.default_rng(0)


def decisions(schedule):
    return {name.partition(".")[2]: each.value for (name, _), each in choices_of(schedule).items()}


def untuned(workload):
    return ms.compile(workload, TARGET, database=":memory:").schedule


def test_a_histogram_gets_interleaved_copies_for_each_thread():
    chosen = decisions(untuned(ms.Workload.from_op("bincount", length="n:1000000")))
    assert chosen["threads"] == "copies" and chosen["interleaved"] > 1


def test_few_rows_of_a_large_target_get_no_copies():
    workload = ms.Workload.from_op("scatter_add", rows=20_000, cols=128, segments=50_000)
    assert decisions(untuned(workload))["threads"] in ("partitions", "start")


def test_threads_share_the_start_of_a_large_target_that_takes_a_short_run():
    cache, new = ms.placeholder(200_003), ms.placeholder(21)
    position = ms.placeholder((), "int32")
    y = ms.scatter(cache, 21, lambda t: (position[()] + t, new[t]))
    workload = ms.Workload([cache, new, position], [y])
    for on_updates in (False, True):
        fixed = {("0.threads", 0): "start", ("0.lanes_on_updates", 0): on_updates}
        schedule = ms.design_space(workload, TARGET).derive(fixed)
        assert decisions(schedule) == {"threads": "start", "lanes_on_updates": on_updates}
        old, fresh = np.zeros(200_003, np.float32), np.arange(21, dtype=np.float32)
        result = ms.build(schedule, HERE)(old, fresh, 199_982)
        np.testing.assert_equal(result, np.concatenate([old[21:], fresh]))


def test_a_sum_with_a_comparison_is_scattered_and_keeps_its_key():
    x, k = ms.placeholder(100_000, "uint8"), ms.reduce_axis(100_000)
    workload = ms.Workload([x], [ms.compute(256, lambda b: ms.sum(1, k, where=x[k] == b))])
    assert "scatter" in [step.primitive for step in untuned(workload).trace.steps]
    assert workload.key.startswith("3b71a0ef7c278dda")


def test_a_producer_of_indices_and_a_consumer_join_the_scatter():
    x = ms.placeholder(500)
    bins = ms.compute(500, lambda k: ms.clip(x[k].astype("int32"), 0, 9))
    counts = ms.ops.bincount(bins, 10)
    workload = ms.Workload([x], [ms.compute(10, lambda b: counts[b] / 500)])
    assert len(ms.design_space(workload, TARGET).derive({}).get_stages()) <= 2


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("bincount", {"length": "n:20001", "bins": 37, "weighted": True}),
        ("scatter_add", {"rows": 2001, "cols": 70, "segments": "m:33"}),
    ],
)
def test_sampled_schedules_with_threads_are_right(name, sizes):
    workload = ms.Workload.from_op(name, **sizes)
    arrays = make_example(workload, None, typical_dims(workload), 0).inputs
    assert_samples_right(workload, arrays, count=10, on_gpu=0)


def test_tuning_draws_valid_indices_without_being_told():
    index, position = ms.placeholder(5000, "int16"), ms.placeholder((), "uint64")
    y = ms.scatter(
        (1000, ms.dim("n", 9)),
        (5000, 8),
        lambda k, t: ((index[k] - 1, position[()].astype("int64") + t), 1),
    )
    workload = ms.Workload([index, position], [y])
    indices, start = make_example(workload, None, {"n": 9}, 0).inputs
    assert (indices.min(), indices.max()) == (1, 1000) and start <= 1


@pytest.mark.parametrize("at", [0, 40_000, 99_999, 100_002])
def test_a_check_in_vectors_and_threads_misses_no_index(at):
    kernel, x = _bincount_kernel(), np.zeros(100_003, np.int32)
    assert kernel(x)[0] == x.size
    for bad in (256, -1, -(1 << 31)):
        x[at] = bad
        with pytest.raises(ms.BoundsError, match=rf"X\[{at}\] = {bad}"):
            kernel(x)


@cache
def _bincount_kernel():
    kernel = ms.build(ms.Schedule(ms.Workload.from_op("bincount", length="n:100")), HERE)
    assert "parallel" in kernel.lowered and "any(" in kernel.lowered
    return kernel


def run(operator, *arrays):
    tensors = [ms.placeholder(array.shape, array.dtype) for array in arrays]
    return ms.Workload(tensors, [operator(*tensors)]).reference(*arrays)


def test_bincount_and_histogram_count_as_numpy_does():
    x, weights = RNG.integers(-3, 12, (6, 9)), RNG.integers(0, 9, (6, 9)).astype(np.float32)
    counts = run(lambda x, w: ms.ops.bincount(x, 16, w), x + 3, weights)
    np.testing.assert_equal(counts, np.bincount(x.ravel() + 3, weights.ravel(), 16))
    for values in (x, np.append(x / 2, [np.nan, np.inf]).astype(np.float32)):
        counts = run(lambda x: ms.ops.histogram(x, 4, (-1, 7)), values)
        np.testing.assert_equal(counts, np.histogram(values, 4, (-1, 7))[0])


@pytest.mark.parametrize("end", [3e38, 1e-39])
def test_a_histograms_range_may_reach_the_limits_of_float32(end):
    values = np.float32([-0.9 * end, -0.1 * end, 0.1 * end, 0.2 * end, 0.9 * end])
    assert run(lambda x: ms.ops.histogram(x, 4, (-end, end)), values).tolist() == [1, 1, 2, 1]


def test_segment_sum_gives_an_embeddings_gradient():
    tokens, gradient = RNG.integers(0, 7, (2, 5)), RNG.integers(0, 9, (2, 5, 3)).astype(np.float32)
    expected = np.zeros((7, 3), np.float32)
    np.add.at(expected, tokens, gradient)
    np.testing.assert_equal(
        run(lambda x, ids: ms.ops.segment_sum(x, ids, 7), gradient, tokens), expected
    )


def test_scatter_takes_an_index_for_each_update_or_for_each_slice():
    target, updates = RNG.random((3, 6)), RNG.random((3, 4))
    index, expected = RNG.integers(0, 6, (3, 4)), target.copy()
    np.maximum.at(expected, (np.arange(3)[:, None], index), updates)
    np.testing.assert_equal(
        run(lambda *x: ms.ops.scatter(*x, -1, "max"), target, index, updates), expected
    )
    expected = target.copy()
    expected[:, [5, 0, 2]] = updates[:, 1:]
    slices = np.array([2, 5, 0, 2])
    np.testing.assert_equal(
        run(lambda *x: ms.ops.scatter(*x, 1), target, slices, updates), expected
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x, i: ms.ops.scatter(x, i, x, reduce="add"), "unknown reduce"),
        (lambda x, i: ms.ops.scatter(x, i, x, axis=1), "must have"),
        (lambda x, i: ms.ops.histogram(x, 4, (1, 1)), "two finite numbers"),
        (lambda x, i: ms.ops.histogram(x, 0, (0, 1)), "bins must be an integer of 1"),
        (lambda x, i: ms.ops.bincount(x, 4), "must be an integer"),
    ],
)
def test_an_operator_explains_a_mistake(make, message):
    with pytest.raises(ms.WorkloadError, match=message):
        make(ms.placeholder((3, 4)), ms.placeholder(3, "int32"))
