"""Each branch of the rule. Every variant is also run under emulation."""

import re
import warnings

import numpy as np
import pytest

import metasched as ms
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import set_decider, state_of
from metasched.schedule.gpu.launch import launch_of
from support.checking import assert_right_on_gpu, small_integers
from support.guarded import GPU
from support.irregular import welford_variance
from support.workloads import dividing_softmax, elementwise, over_rows, ragged_rows

CrossThreadReduction = ms.rules.CrossThreadReduction


def variants(schedule, stage, extents=(32,), target=GPU):
    return CrossThreadReduction(target, extents).apply(schedule, schedule.get_stage(stage))


def crossed(schedule, stage, extents=(32,), check=True):
    """The new variant, which comes beside the unchanged schedule."""
    set_decider(schedule, lambda key, space: space.likeliest())
    before = schedule.trace
    offered = variants(schedule, stage, extents)
    (variant,) = [each for each in offered if each is not schedule]
    assert len(offered) == 2 and schedule.trace == before
    if check:
        assert_right_on_gpu(variant)
    return variant


def state(schedule, stage):
    return state_of(schedule).stages[schedule.get_stage(stage).id]


def bindings(schedule, stage):
    """Each bound loop's axis, with its extent and whether it reduces."""
    infos = state(schedule, stage).loops
    return {
        infos[loop.number].thread: (schedule.get_extent(loop), loop.reduces)
        for loop in schedule.get_loops(stage)
        if infos[loop.number].thread
    }


def site_of(schedule, stage):
    """The name of its loop, as it was before the rule may have split it."""
    site = state(schedule, stage).site
    return site and state_of(schedule).stages[site.stage].loops[site.loop].name.removesuffix("_0")


def launches(schedule):
    return [launch_of(group) for group in summarize(state_of(schedule))]


def scaled_rows(*shape, reduce=ms.sum):
    """`Y = X * S`, where `S` reduces the last axis of `X`."""
    x, k = ms.placeholder(shape, name="X"), ms.reduce_axis(shape[-1], "k")
    total = ms.compute(shape[:-1], lambda *i: reduce(x[(*i, k)], k), "S")
    return x, total, ms.compute(shape, lambda *i: x[i] * total[i[:-1]], "Y")


@pytest.mark.parametrize(
    ("target", "named"),
    [
        (ms.Target("cuda/sm_90", max_threads_per_block=None), "define max_threads_per_block,"),
        (ms.Target("cuda/sm_90", warp_size=None), "define warp_size,"),
        (ms.Target("cpu"), "max_threads_per_block or warp_size"),
    ],
)
def test_an_unknown_limit_warns_once_and_changes_nothing(target, named):
    schedule = ms.Schedule(over_rows(ms.sum, (4, 100)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rule = CrossThreadReduction(target)
        for _ in range(3):
            assert rule.apply(schedule, schedule.get_stage("B")) == [schedule]
    assert [named in str(each.message) for each in caught] == [True]
    assert not schedule.trace.steps


def test_the_default_space_works_without_the_rule():
    with pytest.warns(ms.TuningWarning) as caught:
        space = ms.design_space(over_rows(ms.sum, (4, 100)), ms.Target(GPU.key, warp_size=None))
        schedules = [space.sample(seed) for seed in range(5)]
    assert len(caught) == 1
    assert all(not bindings(each, "B")["threadIdx.x"][1] for each in schedules)


@pytest.mark.parametrize(
    ("m", "n", "k", "limit", "applies"),
    [
        (4, 8, 33, 1024, True),
        (4, 8, 32, 1024, False),
        (8, 8, 500, 64, True),
        (5, 13, 500, 64, False),
    ],
)
def test_with_data_reuse_it_needs_few_points_and_more_steps(m, n, k, limit, applies):
    schedule = ms.Schedule(ms.Workload.from_op("matmul", m=m, n=n, k=k))
    offered = variants(schedule, "C", target=ms.Target(GPU.key, max_threads_per_block=limit))
    assert len(offered) == 1 + applies
    for each in offered:
        assert_right_on_gpu(each)


@pytest.mark.parametrize(
    ("shape", "applies"),
    [((5000, 2), True), ((4, 1), False), ((4, 0), False), ((4, ms.dim("m", 1)), True)],
)
def test_any_other_reduction_needs_more_than_one_step_or_an_unknown_count(shape, applies):
    assert len(variants(ms.Schedule(over_rows(ms.sum, shape)), "B")) == 1 + applies


def test_an_elementwise_or_a_bound_stage_is_left_alone():
    assert len(variants(ms.Schedule(elementwise(abs, (9, 9))), "B")) == 1
    assert len(variants(crossed(ms.Schedule(over_rows(ms.sum, (4, 99))), "B"), "B")) == 1


@pytest.mark.parametrize("extents", [[], [0], [32, -4], [2.5], [True], 32])
def test_thread_extents_must_be_positive(extents):
    with pytest.raises(ms.ArgumentError, match="thread_extents must be positive"):
        CrossThreadReduction(GPU, extents)


def test_the_count_is_sampled_from_the_extents_within_the_limit():
    workload, target = over_rows(ms.sum, (4, 300)), ms.Target(GPU.key, max_threads_per_block=96)
    counts = set()
    for seed in range(60):
        schedule = ms.Schedule(workload, seed)
        offered = variants(schedule, "B", [24, 48, 96, 97, 512], target)
        counts.add(bindings(offered[0], "B")["threadIdx.x"])
    assert counts == {(24, True), (48, True), (96, True)}
    assert variants(schedule, "B", [128], target) == [schedule]


def test_the_reduction_loops_are_moved_innermost_fused_and_split():
    x = ms.placeholder((3, 5, 7))
    a, b = ms.reduce_axis(5, "a"), ms.reduce_axis(7, "b")
    schedule = ms.Schedule(
        ms.Workload([x], [ms.compute((3,), lambda i: ms.sum(x[i, a, b], [a, b]), "B")])
    )
    i, a, b = schedule.get_loops("B")
    schedule.reorder(a, i, b)
    variant = crossed(schedule, "B", [8])
    loops = [(loop.name, variant.get_extent(loop)) for loop in variant.get_loops("B")]
    assert loops == [("i", 3), ("a_b_fused_0", 5), ("a_b_fused_1", 8)]
    assert bindings(variant, "B") == {"threadIdx.x": (8, True)}


def test_it_joins_its_consumer_at_the_deepest_common_loop_in_shared_memory():
    x, _, y = scaled_rows(3, 1, 1, 50)
    variant = crossed(ms.Schedule(ms.Workload([x], [y])), "S")
    assert (site_of(variant, "S"), state(variant, "S").scope) == ("i2", "shared")
    assert bindings(variant, "Y") == {"threadIdx.x": (32, False)}
    assert bindings(variant, "S") == {"threadIdx.x": (32, True)}


def test_only_leading_loops_count():
    last, first = (
        crossed(ms.Schedule(dividing_softmax(6, 9, axis)), "softmax_sum") for axis in (1, 0)
    )
    assert (site_of(last, "softmax_sum"), site_of(first, "softmax_sum")) == ("i0", None)


def test_a_consumer_that_is_bound_gives_its_extent():
    x, _, y = scaled_rows(5, 50)
    schedule = ms.Schedule(ms.Workload([x], [y]))
    schedule.bind(schedule.split(schedule.get_loops("Y")[1], [None, 12])[1], "threadIdx.x")
    variant = crossed(schedule, "S", [64])
    assert bindings(variant, "S") == {"threadIdx.x": (12, True)}
    assert variant.get_loops("Y") == schedule.get_loops("Y")


def test_a_consumer_with_no_loop_of_its_own_has_the_common_one_split():
    x, total, _ = scaled_rows(70, 20)
    variant = crossed(
        ms.Schedule(ms.Workload([x], [ms.compute((70,), lambda i: -total[i], "Z")])), "S"
    )
    assert (site_of(variant, "S"), bindings(variant, "Z")) == ("i", {"threadIdx.x": (32, False)})


def test_it_goes_no_deeper_than_the_loop_that_all_consumers_share():
    x, total, y = scaled_rows(3, 4, 20)
    z = ms.compute(x.shape, lambda a, b, c: y[a, b, c] + total[a, b], "Z")
    schedule = ms.Schedule(ms.Workload([x], [z]))
    schedule.compute_at("Y", schedule.get_loops("Z")[0])
    variant = crossed(schedule, "S")
    assert site_of(variant, "S") == "a"
    assert (
        bindings(variant, "Y")["threadIdx.x"]
        == bindings(variant, "Z")["threadIdx.x"]
        == (32, False)
    )


def test_it_stands_alone_with_no_consumer():
    variant = crossed(ms.Schedule(over_rows(ms.max, (4, 100))), "B")
    assert (site_of(variant, "B"), bindings(variant, "B")["threadIdx.x"]) == (None, (32, True))


def test_it_stands_alone_if_its_consumer_needs_tiling():
    x, total, _ = scaled_rows(6, 20)
    w, k = ms.placeholder((20, 7)), ms.reduce_axis(20)
    product = ms.compute((6, 7), lambda i, j: ms.sum(x[i, k] * total[i] * w[k, j], k), "P")
    variant = crossed(ms.Schedule(ms.Workload([x, w], [product])), "S")
    assert (site_of(variant, "S"), bindings(variant, "P")) == (None, {})


def test_it_stands_alone_if_its_consumers_share_no_loop():
    x, total, y = scaled_rows(6, 20)
    other = ms.compute((6, 20), lambda i, j: x[i, j] - total[i], "Z")
    variant = crossed(ms.Schedule(ms.Workload([x], [y, other])), "S")
    assert (site_of(variant, "S"), bindings(variant, "Y"), bindings(variant, "Z")) == (None, {}, {})


def test_a_tuple_reduction_joins_its_consumer():
    x, k = ms.placeholder((5, 77)), ms.reduce_axis(77)
    place, peak = ms.compute((5,), lambda i: ms.argmax(x[i, k], k), "S")
    marked = ms.compute(x.shape, lambda i, j: ms.where(j == place[i], peak[i], 0), "Y")
    assert len(launches(crossed(ms.Schedule(ms.Workload([x], [marked])), "S", [48]))) == 1
    workload, _ = welford_variance()
    schedule = ms.Schedule(workload)
    assert len(launches(crossed(schedule, schedule.get_stages()[0].name))) == 1


def test_a_length_may_come_from_data():
    variant = crossed(ms.Schedule(ragged_rows()), "B", check=False)
    assert bindings(variant, "B")["threadIdx.x"] == (32, True)
    (array, _), lengths = small_integers(variant.workload, n=3), np.int32([0, 100, 33])
    assert_right_on_gpu(variant, array, lengths)


@pytest.mark.parametrize("op", ["sum", "softmax"])
def test_several_short_rows_share_a_block(op):
    schedule = ms.compile(ms.Workload.from_op(op, rows=1001, cols=16), GPU).schedule
    ((threads, rows, _),) = [launch.block for launch in launches(schedule)]
    assert (
        threads <= 32
        and rows >= 4
        and re.search(r"for k\w+ in bound\(\d+, threadIdx.x", str(schedule))
    )
    assert_right_on_gpu(schedule)


def test_few_results_of_a_huge_length_are_spread_over_many_blocks():
    schedule = ms.compile(over_rows(ms.argmax, (2, 300_001)), GPU).schedule
    partial, final = launches(schedule)
    assert "rfactor" in str(schedule.trace)
    assert partial.grid[0].extent.hi >= 32 and final.grid[0].extent.hi <= 2
    assert bindings(schedule, "B_rf")["threadIdx.x"][1]
    assert_right_on_gpu(schedule)


def test_a_huge_row_does_not_confine_its_consumer_to_one_block():
    schedule = ms.compile(ms.Workload.from_op("softmax", rows=2, cols=1 << 22), GPU).schedule
    assert launches(schedule)[-1].grid[0].extent.hi > GPU.gpu.multiprocessors


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "layer_norm", "rms_norm"])
@pytest.mark.parametrize(
    "shape", [(256, 256), (512, 768), (7, 1001), (ms.dim("n", 50), ms.dim("m", 90))]
)
def test_norms_are_one_kernel_unmeasured(op, shape):
    kernel = ms.compile(ms.Workload.from_op(op, rows=shape[0], cols=shape[1]), GPU)
    assert kernel.source.count("__global__") == 1
    if not isinstance(shape[0], int) or shape[0] < 100:
        assert_right_on_gpu(kernel.schedule)
