import random

import pytest

import metasched as ms
from fuzz.workloads import load, random_arguments, random_workload
from metasched.schedule.core import choices_of
from support.checking import assert_right, assert_samples_right, small_integers
from support.guarded import Judge, first_problem
from support.workloads import dense_relu, over_rows

AVX2 = ms.Target("cpu/x86-64-v3", threads=4)


def likeliest(workload, target=AVX2):
    return ms.design_space(workload, target).derive({})


def primitives(schedule):
    return [step.primitive for step in schedule.trace.steps]


def test_a_seed_fixes_the_sample():
    space = ms.design_space(dense_relu(64, 64, 64))
    assert space.sample(3).trace == space.sample(3).trace
    assert len({space.sample(seed).trace for seed in range(20)}) > 15


def test_a_matmul_gets_a_register_tile_that_does_not_divide_and_a_packed_panel():
    schedule = likeliest(ms.Workload.from_op("matmul", m=1024, n=1024, k=1024))
    assert "parallel" in primitives(schedule)
    *_, rows, columns = map(schedule.get_extent, schedule.get_loops(schedule.get_stage("C")))
    assert rows * columns == 12 * 8
    assert f"B_global: global [1, 1024, {columns}]" in str(schedule)


def test_the_consumer_is_fused_into_the_tile_and_constants_are_packed_ahead():
    schedule = likeliest(dense_relu(96, 96, 96))
    assert [stage.name for stage in schedule.get_stages()] == ["W_global", "C"]
    assert "finally Y[" in str(schedule)
    prepare = ms.build(schedule, AVX2).source.partition("@prepare(")[2].partition("\n}")[0]
    assert "store" in prepare


def test_softmax_runs_row_by_row_in_one_parallel_loop():
    schedule = likeliest(ms.Workload.from_op("softmax", rows=256, cols=256))
    assert primitives(schedule).count("compute_at") == 3
    assert primitives(schedule).count("parallel") == 1


@pytest.mark.large
def test_a_long_reduction_with_one_result_is_factored_among_threads():
    workload = over_rows(ms.argmax, (1, 300_007))
    assert {"rfactor", "parallel", "vectorize"} <= set(primitives(likeliest(workload)))
    assert "rfactor" not in primitives(likeliest(workload, ms.Target("cpu", threads=1)))
    assert_samples_right(workload)


@pytest.mark.large
def test_one_schedule_serves_every_size_with_vectors_and_threads():
    sizes = {name: ms.dim(name, 200) for name in "mnk"}
    workload = ms.Workload.from_op("matmul", **sizes)
    assert {"parallel", "vectorize"} <= set(primitives(likeliest(workload)))
    shapes = [(1, 1, 1), (0, 5, 3), (4, 9, 0), (67, 131, 19), (200, 200, 200)]
    assert_samples_right(workload, *(small_integers(workload, m=m, n=n, k=k) for m, n, k in shapes))


@pytest.mark.large
@pytest.mark.parametrize("seed", range(4))
def test_the_rules_meet_no_refusal_on_random_workloads(seed):
    rng = random.Random(seed)
    for _ in range(40):
        workload = load(source := random_workload(rng))
        schedule = ms.design_space(workload).derive({}, rng)
        judge = Judge(workload, *random_arguments(workload, seed))
        assert first_problem(schedule, [judge]) is None, f"{source}\n{schedule.trace}"


class SplitOrNot:
    def apply(self, schedule, stage):
        variant = schedule.copy()
        loop = variant.get_loops(stage)[0]
        variant.split(loop, variant.sample_perfect_tile(loop, 2))
        return [variant, schedule]


def test_a_users_rule_spans_the_space():
    space = ms.design_space(over_rows(ms.sum, (12, 5)), rules=[SplitOrNot()])
    samples = {str(schedule): schedule for schedule in map(space.sample, range(100))}
    assert len(samples) == 1 + len([1, 2, 3, 4, 6, 12])
    assert_right(samples.popitem()[1])


@pytest.mark.large
def test_a_search_ends_when_it_has_tried_the_whole_space():
    result = ms.tune(over_rows(ms.sum, (12, 5)), trials=50, rules=[SplitOrNot()], seed=0)
    assert len(result.records) == 1 + len([2, 3, 4, 6])  # Loops of one iteration change nothing.


def test_a_refusal_rejects_one_candidate_and_is_counted():
    def unroll_or_parallelize(schedule, stage):
        primitive = schedule.sample_categorical(["unroll", "parallel"])
        getattr(schedule, primitive)(schedule.get_loops(stage)[-1])
        return [schedule]

    result = ms.tune(over_rows(ms.sum, (12, 5)), trials=5, rules=[Broken(unroll_or_parallelize)])
    (cause,) = result.rejections
    assert (len(result.records), "threads would race" in cause) == (1, True)


class Broken:
    def __init__(self, act):
        self.act = act

    def apply(self, schedule, stage):
        return self.act(schedule, stage)


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ([SplitOrNot], ms.ArgumentError, "an object with apply"),
        ([Broken(lambda schedule, stage: schedule)], ms.ArgumentError, "must return a list"),
        ([Broken(lambda schedule, stage: 1 / 0)], ZeroDivisionError, "division"),
        ([Broken(lambda s, stage: s.compute_inline(stage))], ms.ScheduleError, "it is a reduction"),
    ],
)
def test_a_broken_rule_is_not_hidden(rules, error, message):
    with pytest.raises(error, match=message):
        ms.tune(over_rows(ms.sum, (12, 5)), trials=2, rules=rules)


@pytest.mark.large
@pytest.mark.parametrize(("target", "step"), [(AVX2, "vectorize"), ("cuda/sm_90", "bind")])
def test_a_product_that_is_stored_transposed_is_still_tiled(target, step):
    a, b = ms.placeholder((4, 64, 48)), ms.placeholder((4, 48, 32))
    workload = ms.Workload([a, b], ms.ops.transpose(ms.ops.matmul(a, b), (1, 0, 2)))
    assert {"reverse_compute_inline", "unroll", step} <= set(
        primitives(likeliest(workload, target))
    )
    if target is AVX2:
        assert_samples_right(workload)


@pytest.mark.parametrize(("rows", "panels"), [(64, 1), (1 << 14, 4)])
def test_rows_that_outgrow_the_cache_meet_all_small_weights_block_by_block(rows, panels):
    x, w = ms.placeholder((rows, 256)), ms.placeholder((256, 64), constant=True)
    space = ms.design_space(ms.Workload([x, w], [ms.ops.matmul(x, w)]), "cpu/x86-64-v3")
    assert choices_of(space.derive({("0.vectors", 0): 2}))["0.block1", 0].value == (panels,)
