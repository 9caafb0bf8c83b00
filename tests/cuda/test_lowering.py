"""Hand-written schedules for a GPU, run under emulation."""

import pytest

import metasched as ms
from metasched.codegen.cuda.nvrtc import compile_cubin
from metasched.ir.dtypes import DType
from support import operations
from support.checking import assert_right_on_gpu, small_integers
from support.gpu_schedules import tiled_matmul
from support.guarded import GPU
from support.workloads import dense_relu, elementwise, opened, over_rows, two_stages


def in_teams(workload, team, rows=1, axes="xy"):
    schedule, _, (i, k) = opened(workload, "B")
    blocks, own = schedule.split(i, [None, rows])
    schedule.bind(blocks, "blockIdx.x")
    schedule.bind(own, f"threadIdx.{axes[1]}")
    schedule.bind(schedule.split(k, [None, team])[1], f"threadIdx.{axes[0]}")
    return schedule


def kernels_of(schedule):
    return ms.build(schedule, GPU).source.partition("__global__")[2]


@pytest.mark.parametrize(
    ("team", "rows"),
    [
        (1, 3),
        (2, 1),
        (3, 11),
        (7, 5),
        (16, 3),
        (31, 2),
        (32, 3),
        (33, 3),
        (48, 2),
        (100, 7),
        (1024, 1),
    ],
)
@pytest.mark.parametrize("axes", ["xy", "yx"])
def test_a_team_of_any_size(team, rows, axes):
    assert_right_on_gpu(in_teams(over_rows(ms.sum, (13, 150)), team, rows, axes))


@pytest.mark.parametrize("axes", ["xzy", "xyz", "yzx"])
def test_a_team_along_two_axes(axes):
    schedule, _, (i, k) = opened(over_rows(ms.argmin, (5, 90)), "B")
    for loop, axis in zip([*schedule.split(k, [None, 6, 7])[1:], i], axes, strict=True):
        schedule.bind(loop, f"threadIdx.{axis}")
    assert_right_on_gpu(schedule)


def test_shared_memory_and_a_barrier_are_only_for_teams_that_span_warps():
    within, across = (kernels_of(in_teams(over_rows(ms.sum, (8, 99)), n, 4)) for n in (16, 64))
    assert (within.count("shuffle("), within.count("__syncthreads"), "arena" in within) == (
        4,
        0,
        False,
    )
    assert (across.count("shuffle("), across.count("__syncthreads"), "arena" in across) == (
        5,
        1,
        True,
    )


@pytest.mark.large
@pytest.mark.parametrize("dtype", list(DType))
def test_teams_reduce_every_type(dtype):
    a, k = ms.placeholder((3, 70), dtype), ms.reduce_axis(70)
    reductions = (ms.sum, ms.prod, ms.max, ms.min, ms.argmax)
    stages = [ms.compute((3,), lambda i, f=f: f(a[i, k], k)) for f in reductions]
    schedule = ms.Schedule(ms.Workload([a], [*stages[:-1], *stages[-1]]))
    for stage in schedule.get_stages():
        schedule.bind(schedule.split(schedule.get_loops(stage)[1], [None, 40])[1], "threadIdx.x")
    assert_right_on_gpu(schedule)
    assert compile_cubin(ms.build(schedule, GPU).source, 75).code


@pytest.mark.large
@pytest.mark.parametrize("dtype", operations.DTYPES)
def test_every_operation_gives_numpys_result_and_compiles(dtype):
    def build(schedule):
        kernel = ms.testing.emulate(schedule, GPU)
        assert compile_cubin(kernel.source, 90).code
        return kernel

    operations.check(dtype, build)


@pytest.mark.parametrize("double_buffered", [False, True])
@pytest.mark.parametrize(
    "sizes", [(32, 64, 24), (37, 41, 19), (3, 5, 2), (ms.dim("m", 20), 36, ms.dim("k", 17))]
)
def test_tiles_need_not_divide(sizes, double_buffered):
    assert_right_on_gpu(tiled_matmul(*sizes, double_buffered))


def test_a_double_buffer_takes_one_barrier_a_step_and_twice_the_memory():
    single, double = (kernels_of(tiled_matmul(double_buffered=each)) for each in (False, True))
    assert [text.partition("for (")[2].count("__syncthreads") for text in (single, double)] == [
        2,
        1,
    ]
    assert "(&shared0)[160]" in single and "(&shared0)[320]" in double


def test_vectors_are_used_only_where_they_are_aligned():
    assert "load<4>(buffer" in kernels_of(tiled_matmul(37, 44, 20))
    assert "load<4>(buffer" not in kernels_of(tiled_matmul(37, 41, 19))


def test_blocks_take_turns_where_the_grid_is_too_short():
    schedule, _, (i,) = opened(elementwise(abs, (ms.dim("n"),)), "B")
    schedule.bind(i, "blockIdx.y")
    assert_right_on_gpu(schedule, *small_integers(schedule.workload, n=65535 + 9))


def test_a_follower_outside_the_threads_loops_reads_through_shared_memory():
    schedule, _, (i, j, _) = opened(dense_relu(), "C")
    schedule.bind(i, "blockIdx.x")
    schedule.bind(j, "threadIdx.x")
    schedule.reverse_compute_at("Y", i)
    schedule.bind(schedule.split(schedule.get_loops("Y")[1], [None, 8])[1], "threadIdx.x")
    assert kernels_of(schedule).count("__syncthreads") == 1
    assert_right_on_gpu(schedule)


def bound(shape, *axes):
    schedule, _, loops = opened(elementwise(abs, shape), "B")
    for loop, axis in zip(loops, axes, strict=False):
        schedule.bind(loop, axis)
    return schedule


def producer_at_a_block(size, scope, axis=None):
    schedule, stage, (own,) = opened(two_stages(size), "B")
    blocks, _ = schedule.split(*schedule.get_loops("C"), [1, None])
    schedule.compute_at(stage, blocks)
    schedule.set_scope(stage, 0, scope)
    if axis:
        schedule.bind(own, axis)
    return schedule


def too_many_totals():
    schedule, _, (i, k) = opened(over_rows(ms.sum, (300, 9)), "B")
    schedule.reorder(k, i)
    schedule.unroll(i)
    return schedule


def copy_in_a_ragged_loop():
    a = ms.placeholder((8, 8))
    triangle = ms.compute((8,), lambda i: ms.sum(a[i, k := ms.reduce_axis(i + 1)], k), "B")
    schedule, stage, (i, k) = opened(ms.Workload([a], [triangle]), "B")
    schedule.bind(schedule.split(i, [None, 4])[1], "threadIdx.x")
    schedule.compute_at(schedule.cache_read(stage, 0, "shared"), k)
    return schedule


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bound((33, 32), "threadIdx.y", "threadIdx.x"), "too many threads in a block"),
        (lambda: bound((65,), "threadIdx.z"), "too many threads along z"),
        (lambda: bound((65536,), "blockIdx.y"), "too many blocks along blockIdx.y"),
        (lambda: bound((ms.dim("n"),), "threadIdx.x"), "no fixed extent"),
        (lambda: producer_at_a_block(60_000, "shared"), "too many bytes of shared memory"),
        (lambda: producer_at_a_block(60_000, "local"), "too many bytes of local memory"),
        (lambda: producer_at_a_block(8, "local", "threadIdx.x"), "scope must be 'shared'"),
        (lambda: producer_at_a_block(8, "shared", "blockIdx.x"), "inside another stage's kernel"),
        (too_many_totals, "too many registers"),
        (copy_in_a_ragged_loop, "length differs between a block's threads"),
    ],
)
def test_what_a_gpu_cannot_run_is_refused(make, message):
    schedule = make()
    with pytest.raises(ms.ScheduleError, match=message):
        ms.build(schedule, GPU)


def test_the_limits_are_the_targets():
    schedule = producer_at_a_block(20_000, "shared")
    assert ms.build(schedule, "cuda/sm_80").source
    with pytest.raises(ms.ScheduleError, match="80,000, and cuda/sm_75 allows 65,536"):
        ms.build(schedule, "cuda/sm_75")
    with pytest.raises(ms.ScheduleError, match="allows 64"):
        ms.build(bound((65,), "threadIdx.x"), ms.Target(GPU.key, max_threads_per_block=64))
