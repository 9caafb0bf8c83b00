"""Streaming, skipped masks, overlapped tiles and sliding windows on a GPU, under emulation."""

import numpy as np
import pytest

import metasched as ms
from images import IMAGES
from metasched.codegen.cuda.pipeline import generate
from metasched.codegen.listing import Listing
from metasched.workload import typical_dims
from support.checking import assert_right_on_gpu
from support.guarded import GPU


def attention(queries, keys, heads=2, groups=2, width=8, batch=1, lengths=False, **options):
    q = ms.placeholder((batch, heads, queries, width), name="q")
    k, v = (ms.placeholder((batch, groups, keys, width), name=name) for name in "kv")
    if not lengths:
        return ms.Workload([q, k, v], [ms.ops.attention(q, k, v, **options)])
    used = ms.placeholder((batch,), "int32", "used")
    mask = ms.compute((batch, 1, 1, keys), lambda b, h, i, j: j < used[b], "mask")
    return ms.Workload([q, k, v, used], [ms.ops.attention(q, k, v, mask, **options)])


def likeliest(workload, target=GPU):
    return ms.design_space(workload, target).derive({})


def queries_keys_and_values(workload, **dims):
    rng, sizes = np.random.default_rng(0), typical_dims(workload) | dims
    shapes = [[sizes.get(str(n), n) for n in x.shape] for x in workload.inputs[:3]]
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def outermost_loop(schedule):
    """Of the first kernel, once tests have become bounds."""
    generate(schedule, GPU, listing=(listing := Listing(schedule)))
    lines = [line.strip() for line in listing.text_after("unroll_loops").splitlines()]
    return next(line for line in lines if line.startswith("for "))


TOKENS = ms.dim("tokens", typical=64)


@pytest.mark.large
@pytest.mark.parametrize(
    ("workload", "dims"),
    [
        (attention(37, 150, causal=True, heads=1, groups=1), {}),
        (attention(3, 70, heads=4, width=20), {}),
        (attention(TOKENS, TOKENS, causal=True), {"tokens": 75}),
    ],
    ids=["causal", "grouped", "open sizes"],
)
def test_the_rules_attention_is_right(workload, dims):
    schedule = likeliest(workload)
    assert_right_on_gpu(schedule, *queries_keys_and_values(workload, **dims), dims=dims)


@pytest.mark.large
def test_keys_beyond_a_length_from_data_are_left_out():
    workload = attention(1, 200, heads=2, groups=1, batch=3, lengths=True, zero_masked_rows=True)
    schedule = likeliest(workload)
    assert_right_on_gpu(schedule, *queries_keys_and_values(workload), np.int32([0, 70, 200]))


@pytest.mark.parametrize("spec", ["cuda/sm_75", "cuda/sm_90"])
def test_attention_is_one_kernel_without_scratch(spec):
    target, workload = ms.Target(spec), attention(4096, 4096, 8, 2, 64, causal=True)
    program = generate(likeliest(workload, target), target)
    assert (len(program.run), program.scratch_bytes) == (1, ())


def test_one_query_splits_its_keys_over_blocks():
    program = generate(likeliest(attention(1, 8192, 8, 2, 64)), GPU)
    x, y, _ = program.run[0].blocks({})
    assert x == 2 and x * y >= GPU.gpu.multiprocessors


def test_a_causal_mask_bounds_the_loop_over_keys():
    assert "blockIdx.x" in outermost_loop(likeliest(attention(4000, 4000, 8, 8, causal=True)))


def test_a_length_from_data_bounds_the_loop_over_keys():
    workload = attention(1000, 1000, 8, 2, batch=4, lengths=True, zero_masked_rows=True)
    assert "used[" in outermost_loop(likeliest(workload))


@pytest.mark.parametrize(
    "keeps", [lambda i, k: k <= i, lambda i, k: k >= i], ids=["lower", "upper"]
)
def test_a_triangular_product_fetches_only_the_steps_that_it_needs(keeps):
    a, b = (ms.placeholder((100, 100), name=name) for name in "ab")
    kept = ms.compute(a.shape, lambda i, k: ms.where(keeps(i, k), a[i, k], 0), "kept")
    space = ms.design_space(ms.Workload([a, b], [ms.ops.matmul(kept, b)]), GPU)
    schedule = space.derive({("1.slices", 0): 1, ("1.depth", 0): 8})
    assert "sch.double_buffer" in str(schedule.trace) and "blockIdx.x" in outermost_loop(schedule)
    assert_right_on_gpu(schedule)


@pytest.mark.parametrize("name", ["harris", "unsharp-mask"])
def test_a_pipeline_becomes_one_kernel_of_overlapped_tiles(name):
    workload = IMAGES[name](60, 90)
    schedule = likeliest(workload)
    assert "'shared'" in str(schedule.trace) and len(generate(schedule, GPU).run) == 1
    rng = np.random.default_rng(0)
    assert_right_on_gpu(schedule, *(rng.random(x.shape, np.float32) for x in workload.inputs))


def blur_in_strips():
    """Each thread takes a column of a strip, and the first pass is computed for each row."""
    x = ms.placeholder((42, 70), name="x")
    wide = ms.compute((42, 68), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2], "wide")
    y = ms.compute((40, 68), lambda i, j: wide[i, j] + wide[i + 1, j] + wide[i + 2, j], "y")
    schedule = ms.Schedule(ms.Workload([x], [y]))
    i, j = schedule.get_loops("y")
    (strip, row), (columns, column) = schedule.split(i, [None, 16]), schedule.split(j, [None, 32])
    schedule.reorder(strip, columns, column, row)
    schedule.bind(schedule.fuse(strip, columns), "blockIdx.x")
    schedule.bind(column, "threadIdx.x")
    schedule.compute_at("wide", row)
    return schedule


def test_a_window_slides_in_each_thread():
    schedule = blur_in_strips()
    schedule.slide("wide")
    assert_right_on_gpu(schedule)


def test_a_window_in_shared_memory_is_refused():
    schedule = blur_in_strips()
    schedule.set_scope("wide", 0, "shared")
    with pytest.raises(ms.ScheduleError, match="must not be in shared memory"):
        schedule.slide("wide")
