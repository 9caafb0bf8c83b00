"""A float sum's error does not grow with its length, whatever the schedule."""

import numpy as np
import pytest

import metasched as ms
from metasched.ir.summation import MOST_ROUNDINGS
from metasched.runner.checker import Expectation
from support.checking import callable_kernel, sampled
from support.guarded import GPU, distinct_kernels

TENTH = np.float32(0.1)


def row_sums(rows, length, dtype="float32"):
    x, k = ms.placeholder((rows, length), dtype), ms.reduce_axis(length)
    return ms.Workload([x], [ms.compute((rows,), lambda i: ms.sum(x[i, k], k), "S")])


def mean_distance():
    n = ms.dim("n", 1000)
    a, b = ms.placeholder((n,)), ms.placeholder((n,))
    i, j = ms.reduce_axis(n), ms.reduce_axis(n)
    total = ms.compute((), lambda: ms.sum(ms.abs(a[i] - b[j]), [i, j]))
    return ms.Workload([a, b], [ms.compute((), lambda: total[()] / (n * n).astype("float32"))])


def sampled_kernels(workload, count=6, on_gpu=2):
    return distinct_kernels(sampled(workload, count, on_gpu))


@pytest.mark.parametrize("distance", [1, 0.1])
def test_a_billion_equal_terms(distance):
    a, b = np.zeros(40_000, np.float32), np.full(40_000, distance, np.float32)
    assert ms.compile(mean_distance())(a, b) == pytest.approx(distance, rel=1e-4)


@pytest.mark.large
def test_a_billion_equal_terms_under_any_schedule():
    a, b = np.zeros(32_000, np.float32), np.full(32_000, TENTH)
    for kernel in sampled_kernels(mean_distance(), on_gpu=0):
        assert kernel(a, b) == pytest.approx(0.1, rel=1e-4), kernel.schedule.trace


@pytest.mark.parametrize("length", [2**24, ms.dim("n", 100)], ids=["fixed", "a dim"])
def test_sixteen_million_tenths(length):
    tenths = np.full((1, 2**24), TENTH)
    for kernel in sampled_kernels(row_sums(1, length)):
        assert kernel(tenths) / 2**24 == pytest.approx(0.1, rel=1e-4), kernel.schedule.trace


def test_the_mean_of_a_white_image():
    image, (y, x) = ms.placeholder((4096, 4096), "uint8"), map(ms.reduce_axis, (4096, 4096))
    mean = ms.compute((), lambda: ms.sum(image[y, x].astype("float32"), [y, x]) / 4096**2)
    white = np.full((4096, 4096), 255, np.uint8)
    for kernel in sampled_kernels(ms.Workload([image], [mean]), on_gpu=0):
        assert kernel(white) == pytest.approx(255, rel=1e-4), kernel.schedule.trace


def reduction_outermost(sch, i, k):
    sch.reorder(k, i)


def totals_in_memory_and_registers(sch, i, k):
    outer, inner = sch.split(k, [None, 3])
    sch.reorder(outer, i, inner)


def two_long_loops(sch, i, k):
    outer, inner = sch.split(k, [None, 1500])
    sch.reorder(inner, outer)


def unrolled_inside(sch, i, k):
    sch.unroll(sch.split(k, [None, 7])[1])


def unrolled_outside(sch, i, k):
    sch.unroll(sch.split(k, [5, None])[0])


def lanes_across_rows(sch, i, k):
    sch.vectorize(i)


def long_partial_sums(sch, i, k):
    sch.rfactor(sch.split(k, [2, None])[0])


def many_partial_sums(sch, i, k):
    sch.rfactor(sch.split(k, [None, 2])[0])


def threads_share_it(sch, i, k):
    sch.bind(i, "blockIdx.x")
    sch.bind(sch.split(k, [None, 2])[1], "threadIdx.x")


def a_thread_for_each_row(sch, i, k):
    sch.bind(i, "threadIdx.x")


ON_A_CPU = [
    reduction_outermost,
    totals_in_memory_and_registers,
    two_long_loops,
    unrolled_inside,
    unrolled_outside,
    lanes_across_rows,
    long_partial_sums,
    many_partial_sums,
]
BY_HAND = [(steps, ms.Target("cpu")) for steps in ON_A_CPU]
BY_HAND += [(threads_share_it, GPU), (a_thread_for_each_row, GPU)]


@pytest.mark.parametrize(("steps", "target"), BY_HAND, ids=[steps.__name__ for steps, _ in BY_HAND])
def test_a_schedule_by_hand(steps, target):
    length = 3_000_001
    sch = ms.Schedule(row_sums(3, length))
    steps(sch, *sch.get_loops("S"))
    sums = callable_kernel(sch, target)(np.full((3, length), TENTH))
    np.testing.assert_allclose(sums / length, TENTH, rtol=1e-4)


def test_every_term_is_added_once_at_the_edges_of_blocks_and_levels():
    lengths = [0, 1, 1023, 1024, 1025, 2048, 32 * 1024 + 1, 1024**2, 1024**2 + 1, 1025 * 1024 + 1]
    for kernel in sampled_kernels(row_sums(1, ms.dim("n", 5000)), on_gpu=1):
        for length in lengths:
            terms = np.arange(length, dtype=np.float32)[None] % 3
            assert kernel(terms) == terms.sum(dtype=np.float64), (length, kernel.schedule.trace)


def test_float64_is_added_in_blocks_too():
    terms = np.ones((1, 10**6))
    terms[0, 0] = 2.0**54  # Adding 1 to this changes nothing.
    total = ms.build(ms.Schedule(row_sums(1, 10**6, "float64")))(terms)
    assert total - 2.0**54 == pytest.approx(10**6, abs=MOST_ROUNDINGS)


def test_a_users_reducer_is_added_in_blocks_too():
    x, k = ms.placeholder((2**22,)), ms.reduce_axis(2**22)
    total_and_peak = ms.reducer(lambda a, b: (a[0] + b[0], ms.maximum(a[1], b[1])), (0, -np.inf))
    workload = ms.Workload([x], ms.compute((), lambda: total_and_peak((x[k], x[k]), k)))
    total, peak = ms.build(ms.Schedule(workload))(np.full(2**22, TENTH))
    assert (total / 2**22, peak) == (pytest.approx(0.1, rel=1e-4), TENTH)


@pytest.mark.parametrize("length", [1025, 3000, 2**21 + 5])
def test_blocks_keep_the_order_of_their_terms(length):
    def then(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    x = ms.placeholder((ms.dim("n"),))
    k, decaying = ms.reduce_axis(x.shape[0]), ms.reducer(then, (1, 0), check=False)
    workload = ms.Workload([x], ms.compute((), lambda: decaying((0.5, x[k]), k)))
    _, total = ms.build(ms.Schedule(workload))(np.arange(length, dtype=np.float32))
    assert total == pytest.approx(2 * (length - 2), rel=1e-6)


@pytest.mark.parametrize(
    ("specials", "expected"), [([np.inf], np.inf), ([np.nan], np.nan), ([np.inf, -np.inf], np.nan)]
)
def test_infinities_and_nan_pass_through_the_levels(specials, expected):
    terms = np.ones((1, 2 * 10**6), np.float32)
    terms[0, 5 : len(specials) * 10**6 : 10**6] = specials
    np.testing.assert_equal(ms.compile(row_sums(*terms.shape))(terms), [expected])


def test_only_long_float_sums_pay_for_blocks():
    def loop_count(length, dtype):
        return ms.build(ms.Schedule(row_sums(1, length, dtype))).source.count("\n  loop")

    assert loop_count(MOST_ROUNDINGS, "float32") == loop_count(10**6, "int32") == 1
    assert loop_count(MOST_ROUNDINGS + 1, "float32") > 1


def test_the_checker_refuses_a_long_sum_in_one_total():
    terms = np.full((1, 2**22), TENTH)
    expectation = Expectation(row_sums(*terms.shape), [terms], {})
    assert expectation.mismatch([terms.sum(1)]) is None
    assert expectation.mismatch([np.cumsum(terms, 1)[:, -1]])


def test_the_plain_copy_of_a_sum_keeps_its_condition():
    """Its loop has the same variable as the one in blocks, but another end."""
    x = ms.placeholder((6, ms.dim("n", 9)))
    k = ms.reduce_axis(x.shape[1])
    sums = ms.compute((6,), lambda i: ms.sum(ms.where(k < i, x[i, k], 5), k, where=k < i))
    result = ms.build(ms.Schedule(ms.Workload([x], [sums])))(np.ones((6, 9), "float32"))
    assert result.tolist() == [0, 1, 2, 3, 4, 5]
