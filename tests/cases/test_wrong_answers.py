"""Workloads on which other compilers answered wrongly."""

import numpy as np
import pytest

import metasched as ms
from metasched.codegen.cuda.nvrtc import compile_cubin
from support.checking import (
    assert_gives,
    assert_right,
    assert_right_on_gpu,
    assert_samples_right,
    callable_kernel,
    sampled,
)
from support.workloads import elementwise, opened, over_rows


def test_case_5_a_reducer_that_subtracts_is_refused():
    with pytest.raises(ms.WorkloadError, match="not commutative"):
        ms.reducer(lambda x, y: x - y, 0)


def test_case_5_a_reduction_loop_vectorizes_and_does_not_parallelize():
    schedule, _, (_, k) = opened(over_rows(ms.sum, (1, 128)), "B")
    with pytest.raises(ms.ScheduleError, match="rfactor"):
        schedule.parallel(k)
    with pytest.raises(ms.ScheduleError, match="rfactor"):
        schedule.bind(k, "blockIdx.x")
    on_threads = schedule.copy()
    on_threads.bind(k, "threadIdx.x")
    schedule.vectorize(k)
    for kernel in (ms.build(schedule), *map(ms.testing.emulate, (schedule, on_threads))):
        assert kernel(np.ones((1, 128), "float32")) == [128]
    assert_right(schedule)


@pytest.mark.parametrize("columns", [3, 11, 31, 33])
def test_case_6_idle_lanes_hold_the_identity(columns):
    a = -np.tile(np.arange(1, columns + 1, dtype="float32"), (5, 1))
    workload = over_rows(ms.max, a.shape)
    schedule, _, (_, k) = opened(workload, "B")
    on_threads = schedule.copy()
    on_threads.bind(on_threads.split(k, [None, 32])[1], "threadIdx.x")
    assert list(ms.testing.emulate(on_threads)(a)) == [-1] * 5
    schedule.vectorize(k)
    assert_right(schedule, a)
    assert_gives(workload, [a], [-1] * 5, count=6)


def test_case_7_nan_and_minus_infinity():
    a = np.tile(np.arange(37, dtype="float32"), (4, 1))
    a[0, 0] = a[1, 18] = a[2, 36] = np.nan
    a[3] = -np.inf
    maxima = [np.nan, np.nan, np.nan, -np.inf]
    assert_gives(over_rows(ms.max, a.shape), [a], maxima)
    assert_gives(over_rows(ms.argmax, a.shape), [a], ([0, 18, 36, 0], maxima))


def test_case_8_factored_twice():
    schedule, stage, (_, k) = opened(over_rows(ms.sum, (1, 129)), "B")
    partial = schedule.rfactor(schedule.split(k, [None, 8])[1])
    for twice in (stage, partial):
        again = schedule.copy()
        again.rfactor(again.split(again.get_loops(twice)[-1], [None, 2])[1])
        assert ms.build(again)(np.arange(129, dtype="float32")[None]) == [8256]
        assert_right(again)
        again.bind(again.get_loops(stage)[-1], "threadIdx.x")
        assert ms.testing.emulate(again)(np.arange(129, dtype="float32")[None]) == [8256]


@pytest.mark.parametrize("as_condition", [False, True])
def test_case_9_triangular_sums(as_condition):
    a = ms.placeholder((4, 4))
    pair = ms.reducer(lambda x, y: (x[0] + y[0], x[1] + y[1]), (0, 0))

    def row(i):
        k = ms.reduce_axis(4 if as_condition else i + 1)
        return pair((a[i, k], k), k, where=(k <= i) if as_condition else None)

    workload = ms.Workload([a], ms.compute((4,), row))
    assert_gives(workload, [np.ones((4, 4), "float32")], ([1, 2, 3, 4], [0, 1, 3, 6]))


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x: x // 2, [-4, -1, 0, 3]),
        (lambda x: x % 2, [1, 1, 0, 1]),
        (lambda x: x // -3, [2, 0, 0, -3]),
        (lambda x: x % -3, [-1, -1, 0, -2]),
    ],
)
def test_case_10_division_floors(fn, expected):
    values = np.array([-7, -1, 0, 7], "int32")
    assert_gives(elementwise(fn, (4,), "int32"), [values], expected, count=3)
    for schedule, target in sampled(ms.Workload([], [ms.compute((15,), lambda i: fn(i - 7))]), 3):
        assert list(callable_kernel(schedule, target)()[values + 7]) == expected


def test_case_11_float16_log_softmax():
    workload = ms.Workload.from_op("log_softmax", rows=256, cols=256, dtype="float16")
    zeros = np.zeros((256, 256), "float16")
    assert_gives(workload, [zeros], np.full_like(zeros, -5.547), count=6)
    assert_samples_right(
        workload, [np.random.default_rng(0).normal(size=zeros.shape).astype("float16")]
    )


@pytest.mark.parametrize("size", [48, 47, 1021])
def test_case_12_nothing_is_written_past_the_end(size):
    a = ms.placeholder((size,))
    b = ms.compute((size,), lambda i: a[i], "B")
    schedule, first, (i,) = opened(
        ms.Workload([a], [ms.compute((size,), lambda i: b[i], "C")]), "B"
    )
    schedule.split(i, [None, 10])
    outer, _ = schedule.split(*schedule.get_loops(schedule.get_stage("C")), [None, 32])
    schedule.compute_at(first, outer)
    assert_right(schedule)
    schedule.bind(outer, "blockIdx.x")
    for stage in (first, "C"):
        schedule.bind(schedule.get_loops(stage)[-1], "threadIdx.x")
    assert_right_on_gpu(schedule)
    assert_samples_right(schedule.workload, count=6)


def huge_with_a_final_7():
    """Its pages stay unmapped until they are touched."""
    array = np.zeros((65537, 32768), "uint8")
    array[-1, -1] = 7
    return ms.placeholder(array.shape, "uint8"), array


def test_case_13_offsets_beyond_32_bits():
    a, array = huge_with_a_final_7()
    last_row = ms.compute((32768,), lambda j: a[65536, j])
    last_column = ms.compute((65537,), lambda i: a[i, 32767])
    for schedule, target in sampled(ms.Workload([a], [last_row, last_column]), 6):
        if target.kind == "cuda":
            assert compile_cubin(ms.build(schedule, target).source, 90).code
            continue
        for result in ms.build(schedule, target)(array):
            assert (result[-1], result.sum()) == (7, 7)


@pytest.mark.large
def test_case_13_offsets_beyond_32_bits_on_a_gpu():
    a, array = huge_with_a_final_7()
    workload = ms.Workload([a], [ms.compute((65537, 2), lambda i, j: a[i, 32766 + j])])
    result = ms.testing.emulate(ms.design_space(workload, "cuda/sm_90").sample(0))(array)
    assert (result[-1, -1], result.sum()) == (7, 7)


@pytest.mark.large
def test_case_13_loops_beyond_32_bits():
    a, array = huge_with_a_final_7()
    i, j = ms.reduce_axis(65537), ms.reduce_axis(32768)
    index, value = ms.compute((), lambda: ms.argmax(a[i, j], [i, j]))
    plus_one = ms.compute(a.shape, lambda i, j: a[i, j] + 1)
    found, best, whole = ms.compile(ms.Workload([a], [index, value, plus_one]))(array)
    assert (found, best, whole[-1, -1], whole[-1, -2]) == (array.size - 1, 7, 8, 1)
