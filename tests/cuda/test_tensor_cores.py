"""Products and attention on tensor cores, under emulation."""

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.cuda.pipeline import generate
from metasched.messages.additions import additions_in
from metasched.runner.data import make_example
from metasched.schedule.core import choices_of, state_of
from metasched.search.untuned import likeliest_schedule
from support.checking import assert_right_on_gpu, small_integers
from support.guarded import GPU, Judge, first_problem
from support.products import PRODUCTS, pipelined_matmul, tiled_for_warps, with_tf32


def untuned(workload, target=GPU):
    return likeliest_schedule(ms.design_space(workload, target))


def instructions(schedule):
    stages = state_of(schedule).stages.values()
    return sorted(each.instruction.name for each in stages if each.instruction)


def matmul(dtype="float32", m=32, n=32, k=64):
    return ms.Workload.from_op("matmul", m=m, n=n, k=k, dtype=dtype)


@pytest.mark.large
@pytest.mark.parametrize("name", PRODUCTS)
def test_whatever_has_the_structure_of_a_product_gets_them(name):
    make, expected = PRODUCTS[name]
    schedule = untuned(workload := make())
    assert instructions(schedule) == expected
    judge = Judge(workload, small_integers(workload), rounded=len(expected) > 1)
    assert first_problem(schedule, [judge], GPU) is None
    assert str(ms.Trace.from_json(schedule.trace.to_json(), workload).replay()) == str(schedule)


@pytest.mark.parametrize("sizes", [(4095, 4095, 4095), (2047, 1001, 255)])
def test_compile_keeps_them_where_no_row_is_aligned(sizes):
    assert instructions(ms.compile(matmul("float16", *sizes), GPU).schedule) == ["mma.f16"]


def test_a_prologue_and_an_epilogue_join_the_products_kernel():
    schedule = untuned(PRODUCTS["fused, with dims"][0]())
    assert len(generate(schedule, GPU).run) == 1


def test_a_long_sum_with_few_results_is_split_over_blocks():
    schedule = untuned(matmul("float16", 16, 16, 8192))
    first, _ = generate(schedule, GPU).run
    assert instructions(schedule) == ["mma.f16"] and first.blocks({})[0] >= 8
    assert_right_on_gpu(schedule)


@pytest.mark.parametrize("name", ["causal attention", "ragged attention"])
def test_a_block_merges_many_tiles_of_keys_in_its_registers(name):
    space = ms.design_space(workload := PRODUCTS[name][0](), GPU)
    wanted = {"keys_in_a_tile": 16, "parts_of_blocks": 1}
    keys = choices_of(space.derive({}))
    schedule = space.derive({x: n for x in keys for end, n in wanted.items() if x[0].endswith(end)})
    assert len(instructions(schedule)) == 2 and len(generate(schedule, GPU).run) == 1
    judge = Judge(workload, small_integers(workload), rounded=True)
    assert first_problem(schedule, [judge], GPU) is None


@pytest.mark.parametrize(("heads", "groups"), [(8, 1), (32, 2), (96, 2)])
def test_the_keys_of_a_few_queries_are_split_over_blocks(heads, groups):
    q = ms.placeholder((1, heads, 1, 32), "float16")
    k, v = (ms.placeholder((1, groups, 1024, 32), "float16") for _ in "kv")
    schedule = untuned(workload := ms.Workload([q, k, v], [ms.ops.attention(q, k, v)]))
    first, _ = generate(schedule, GPU).run
    assert len(instructions(schedule)) == 2 and first.blocks({})[1] > 1
    judge = Judge(workload, small_integers(workload), rounded=True)
    assert first_problem(schedule, [judge], GPU) is None


@pytest.mark.parametrize("depth", [2, 4, 8])
def test_a_pipeline_may_be_deeper_than_its_loop_is_long(depth):
    schedule = pipelined_matmul(depth)
    assert f"wait_group {depth - 2};" in generate(schedule, GPU).source
    assert_right_on_gpu(schedule)


def test_an_older_gpu_gets_plain_threads_and_refuses_the_instructions():
    old = ms.Target("cuda/sm_75")
    assert not instructions(untuned(matmul("float16"), old))
    with pytest.raises(ms.ScheduleError, match="which cuda/sm_75 lacks"):
        ms.build(pipelined_matmul(), old)
    with pytest.raises(ms.ScheduleError, match="which a CPU lacks"):
        ms.build(pipelined_matmul(), "cpu")


def test_float32_is_rounded_only_with_consent():
    assert not instructions(untuned(matmul()))
    with pytest.raises(ms.ScheduleError, match="tf32=True"):
        tiled_for_warps(matmul(), "mma.tf32", 8)
    assert tiled_for_warps(with_tf32(matmul()), "mma.tf32", 8)[0].trace.rounds_more
    assert not pipelined_matmul().trace.rounds_more


def test_only_a_softmaxs_weights_are_rounded_to_16_bits():
    a, b, k = ms.placeholder((32, 64)), ms.placeholder((64, 32), "float16"), ms.reduce_axis(64)
    total = ms.compute((32, 32), lambda i, j: ms.sum(a[i, k] * b[k, j].astype("float32"), k))
    narrow = ms.compute((32, 32), lambda i, j: total[i, j].astype("float16"))
    for output, reason in [(total, "outputs must be float16"), (narrow, "weights that `stream`")]:
        workload = ms.Workload([a, b], [output])
        assert not instructions(untuned(workload))
        with pytest.raises(ms.ScheduleError, match=reason):
            tiled_for_warps(workload, "mma.f16.weights")


def test_consent_is_in_the_json_only_when_it_is_given_and_older_workers_never_get_it():
    plain, allowing = matmul(), with_tf32(matmul())
    assert "tf32" not in plain.to_json() and additions_in(allowing.to_json()) == {"tf32"}
    assert ms.Workload.from_json(allowing.to_json()).key == allowing.key != plain.key


def test_the_checker_allows_for_tf32_only_in_schedules_that_use_it():
    workload = with_tf32(matmul())
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, "float32") for shape in [(32, 64), (64, 32)])
    example = make_example(workload, [a, b], {}, 0)
    found = ms.testing.emulate(untuned(workload))(a, b)
    assert example.expectation.mismatch(found)
    assert example.loose_expectation.mismatch(found) is None
    assert example.loose_expectation.mismatch(found - np.outer(a[:, -1], b[-1]))


def test_a_tile_that_other_threads_read_cannot_stay_in_registers():
    schedule, caches = tiled_for_warps(matmul("float16"))
    with pytest.raises(ms.ScheduleError, match="cannot stay in registers"):
        schedule.set_scope(caches[0], 0, "registers")
        ms.build(schedule, GPU)


def test_a_pipeline_needs_a_shared_tile_and_a_sensible_depth():
    schedule, caches = tiled_for_warps(matmul("float16"))
    with pytest.raises(ms.ScheduleError, match=r"2\.\.8, not 1"):
        schedule.pipeline(caches[0], 1)
    for primitive in (schedule.swizzle, lambda stage: schedule.pipeline(stage, 2)):
        with pytest.raises(ms.ScheduleError, match="in shared memory"):
            primitive("C_sum")


def test_a_condition_is_not_read_for_the_batches_past_the_last():
    x, w = ms.placeholder((3, 16, 16), "float16"), ms.placeholder((16, 8), "float16")
    lengths, k = ms.placeholder((3,), "int32"), ms.reduce_axis(16)

    def total(b, i, j):
        term = x[b, i, k].astype("float32") * w[k, j].astype("float32")
        return ms.sum(term, k, where=k < lengths[b])

    schedule = ms.Schedule(ms.Workload([x, w, lengths], [ms.compute((3, 16, 8), total, "y")]))
    b, i, *_ = schedule.get_loops("y")
    blocks, warps = schedule.split(b, [None, 2])
    schedule.tensorize(i, "mma.f16")
    schedule.bind(blocks, "blockIdx.x")
    schedule.bind(warps, "threadIdx.z")
    schedule.compute_at(schedule.cache_read("y", 0, "shared"), blocks)
    assert "ldmatrix" in generate(schedule, GPU).source
    assert_right_on_gpu(schedule)
