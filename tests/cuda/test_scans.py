"""Scans in a GPU's threads, under emulation. Each kernel also goes through NVRTC."""

import pytest

import metasched as ms
from fuzz.trial import tiny_blocks
from fuzz.workloads import random_arguments
from metasched.codegen.cuda.nvrtc import compile_cubin
from metasched.codegen.cuda.pipeline import generate
from support.guarded import GPU, Judge, first_problem
from support.workloads import linear_recurrence

pytest.importorskip("cuda.bindings")


def assert_right(schedule):
    workload = schedule.workload
    judge = Judge(workload, *random_arguments(workload, 0, finite=True))
    assert first_problem(schedule, [judge], GPU) is None


def cumsum(shape, axis=-1, dtype="float32", **options):
    x = ms.placeholder(shape, dtype)
    return ms.Workload([x], [ms.ops.cumsum(x, axis, name="h", **options)])


def shared_by(workload, team, axes="xy"):
    """Each member takes two points of each chunk, and the rows take the block's other axis."""
    schedule = ms.Schedule(workload)
    rows, along = schedule.get_loops("h")
    _, members, run = schedule.split(along, [None, team, 2])
    schedule.bind(members, f"threadIdx.{axes[0]}")
    schedule.bind(rows, f"threadIdx.{axes[1]}")
    schedule.unroll(run)
    return schedule


def untuned(workload):
    return ms.compile(workload, GPU, database=":memory:").schedule


def large(*values):
    return pytest.param(*values, marks=pytest.mark.large)


@pytest.mark.parametrize(
    ("rows", "team", "axes", "reverse"),
    [(3, 45, "xy", True), large(3, 24, "yx", False), large(33, 3, "yx", True)],
    ids=["teams that start inside warps", "members three lanes apart", "one member in each warp"],
)
def test_a_team_keeps_the_order_across_warps_and_chunks(rows, team, axes, reverse):
    assert_right(shared_by(linear_recurrence((rows, 201), reverse=reverse), team, axes))


def test_one_warp_in_one_chunk_needs_no_shared_memory():
    program = generate(shared_by(cumsum((4, 64)), 32), GPU)
    assert not program.run[0].shared_bytes and "__syncthreads" not in program.source


@pytest.mark.large
def test_the_carry_of_a_long_sum_goes_through_levels():
    schedule = shared_by(cumsum((2, 150)), 3)
    plain = generate(schedule, GPU).source
    with tiny_blocks():
        assert generate(schedule, GPU).source != plain
        assert_right(schedule)


@pytest.mark.large
@pytest.mark.parametrize(("shape", "axis"), [((40_000,), 0), ((12_000, 3), 0)])
def test_many_blocks_share_a_long_scan_in_three_kernels(shape, axis):
    schedule = ms.design_space(linear_recurrence(shape, axis), GPU).derive({})
    assert len(generate(schedule, GPU).run) == 3
    assert_right(schedule)


@pytest.mark.large
def test_a_sum_over_a_triangle_becomes_a_scan_that_threads_share():
    x = ms.placeholder(300, "int32")

    def prefix(i):
        k = ms.reduce_axis((0, i + 1))
        return ms.sum(x[k], k)

    schedule = untuned(ms.Workload([x], [ms.compute(300, prefix)]))
    assert "__shfl_up_sync" in generate(schedule, GPU).source
    assert_right(schedule)


def test_one_thread_scans_any_number_of_columns():
    assert_right(ms.Schedule(linear_recurrence((5, ms.dim("n")), 0)))


def test_ample_columns_get_a_thread_each():
    program = generate(untuned(cumsum((64, 1 << 20), axis=0)), GPU)
    assert program.run[0].block[1:] == (1, 1) and "__syncthreads" not in program.source


@pytest.mark.large
@pytest.mark.parametrize("make", [cumsum, linear_recurrence])
@pytest.mark.parametrize("shape", [(1, 1 << 24), (4096, 4096), (ms.dim("n", 5000), 3000)], ids=str)
def test_large_scans_compile_without_spills(make, shape):
    for axis in (0, 1):
        source = generate(ms.design_space(make(shape, axis), GPU).derive({}), GPU).source
        for usage in compile_cubin(source, 90).usage.values():
            assert (usage.spilled_bytes, usage.stack_bytes) == (0, 0)


def bind_two(schedule, outer, inner):
    schedule.bind(outer, "threadIdx.y")
    schedule.bind(inner, "threadIdx.x")


def fetch_inside(schedule, outer, inner):
    members, run = schedule.split(inner, [None, 4])
    schedule.bind(members, "threadIdx.x")
    schedule.compute_at(schedule.cache_read("h", 0), run)


def fetch_ahead(schedule, outer, inner):
    cache = schedule.cache_read("h", 0, "shared")
    schedule.compute_at(cache, outer)
    schedule.double_buffer(cache)


@pytest.mark.parametrize(
    ("move", "reason"),
    [
        (lambda schedule, outer, _: schedule.bind(outer, "blockIdx.x"), "split_scan"),
        (lambda schedule, outer, _: schedule.bind(outer, "threadIdx.x"), "at most 256 points"),
        (bind_two, "only one loop"),
        (fetch_inside, "run twice"),
        (fetch_ahead, "backwards"),
    ],
)
def test_bindings_that_cannot_work_are_refused(move, reason):
    schedule = ms.Schedule(cumsum(600, reverse=True))
    loops = schedule.split(schedule.get_loops("h")[0], [None, 300])
    with pytest.raises(ms.ScheduleError, match=reason):
        move(schedule, *loops)
        generate(schedule, GPU)
