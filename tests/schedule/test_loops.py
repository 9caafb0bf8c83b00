import pickle

import numpy as np
import pytest

import metasched as ms
from support.checking import assert_right, small_integers
from support.workloads import dense_relu, elementwise, opened, over_rows, ragged_rows


def test_the_loops_print():
    schedule, _, (i, k) = opened(over_rows(ms.sum, (10, 6)), "B")
    outer, inner = schedule.split(i, [None, 4])
    schedule.reorder(k, inner)
    schedule.parallel(outer)
    schedule.vectorize(inner)
    schedule.annotate(k, "note", 3)
    assert str(schedule).splitlines() == [
        "# B",
        "for i_0 in parallel(3):",
        "  for k in range(6):  # note=3",
        "    for i_1 in vectorized(4):",
        "      if i_0 * 4 + i_1 < 10:",
        "        B[i_0 * 4 + i_1] += A[i_0 * 4 + i_1, k]",
    ]
    assert_right(schedule)
    assert str(pickle.loads(pickle.dumps(schedule))) == str(schedule)


def test_each_imperfect_split_has_its_own_guard():
    schedule, _, (_, k) = opened(over_rows(ms.sum, (2, 16)), "B")
    schedule.split(schedule.split(k, [None, 8])[1], [None, 3])
    assert str(schedule).count("if ") == 1
    assert_right(schedule)


def test_a_guard_that_another_implies_is_dropped():
    schedule, _, (i,) = opened(elementwise(abs, (ms.dim("n"),)), "B")
    schedule.split(schedule.split(i, [None, 4])[1], [None, 2])
    assert str(schedule).count("if ") == 1
    schedule, _, (i,) = opened(elementwise(abs, (4 * ms.dim("n"),)), "B")
    schedule.split(i, [None, 4])
    assert "if " not in str(schedule)


@pytest.mark.parametrize("factors", [[None, 5], [5, None], [2, None, 3]])
def test_dims_split_and_fuse(factors):
    workload = over_rows(ms.sum, (ms.dim("n"), ms.dim("m")))
    schedule, _, loops = opened(workload, "B")
    for loop in loops:
        schedule.fuse(*schedule.split(loop, factors)[-2:])
    for n, m in [(0, 3), (3, 0), (1, 1), (23, 31)]:
        assert_right(schedule, *small_integers(workload, n=n, m=m))


def test_a_guard_survives_bounds_that_could_be_any_int64():
    a, ends = ms.placeholder((ms.dim("m"),)), ms.placeholder((3,), "int64")

    def last_two(i):
        k = ms.reduce_axis((ms.maximum(ends[i] - 2, 0), ms.clip(ends[i], 0, a.shape[0])))
        return ms.sum(a[k], k)

    schedule, _, (_, k) = opened(ms.Workload([a, ends], [ms.compute((3,), last_two, "B")]), "B")
    schedule.vectorize(schedule.split(k, [5, None])[1])
    assert_right(schedule, np.arange(20, dtype="float32"), np.array([0, 2, 9]))


def test_a_triangular_length_lets_rows_inside_the_reduction():
    a = ms.placeholder((21, 21))

    def row(i):
        k = ms.reduce_axis((i // 2, i))
        return ms.sum(a[i, k], k)

    schedule, _, (i, _) = opened(ms.Workload([a], [ms.compute((21,), row, "B")]), "B")
    schedule.vectorize(schedule.split(i, [None, 8])[1])
    assert_right(schedule)


REFUSALS = {
    "at most one None": lambda s, i, j, k: s.split(i, [None, None]),
    "must be positive": lambda s, i, j, k: s.split(i, [None, 0]),
    "must be an integer": lambda s, i, j, k: s.split(i, [None, 2.5]),
    "do not cover the extent 13": lambda s, i, j, k: s.split(i, [3, 4]),
    "must be neighbours": lambda s, i, j, k: s.fuse(j, i),
    "cannot be fused with a reduction": lambda s, i, j, k: s.fuse(j, k),
    "listed twice": lambda s, i, j, k: s.reorder(i, i),
    "all of one stage": lambda s, i, j, k: s.reorder(i, s.get_loops(s.get_stage("Y"))[0]),
    "expected a loop": lambda s, i, j, k: s.unroll("i"),
    "did you mean 'threadIdx.x'": lambda s, i, j, k: s.bind(i, "threadidx_x"),
    "not a loop of a reduction": lambda s, i, j, k: s.rfactor(i),
    "did you mean 'C'": lambda s, i, j, k: s.get_stage("c"),
    "not part of this schedule": lambda s, i, j, k: s.unroll(opened(dense_relu(), "C")[2][0]),
    "reads 0: 'A', 1: 'W'": lambda s, i, j, k: s.cache_read(i.stage, 2, "local"),
    "an output is row-major": lambda s, i, j, k: s.set_layout(s.get_stage("Y"), [(1, 1), (0, 1)]),
    "must fall to 1": lambda s, i, j, k: s.set_layout(i.stage, [(0, 1), (1, 4)]),
    "do not divide 13": lambda s, i, j, k: s.sample_perfect_tile(i, 2, decision=[4, 4]),
    "each a weight": lambda s, i, j, k: s.sample_categorical([1, 2], [1.0]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_says_why_and_changes_nothing(message):
    schedule, _, loops = opened(dense_relu(), "C")
    before = str(schedule)
    with pytest.raises(ms.ScheduleError, match=message):
        REFUSALS[message](schedule, *loops)
    assert (str(schedule), len(schedule.trace)) == (before, 0)


def test_rows_stay_outside_a_length_from_data():
    schedule, _, (i, k) = opened(ragged_rows(), "B")
    for refused in (lambda: schedule.reorder(k, i), lambda: schedule.vectorize(i)):
        with pytest.raises(ms.ScheduleError, match="length from data"):
            refused()
    with pytest.raises(ms.ScheduleError, match="its extent varies"):
        schedule.rfactor(k)


def test_sampled_tiles_cover_the_loop():
    exact, loose = set(), set()
    for seed in range(60):
        schedule = ms.Schedule(over_rows(ms.sum, (24, 5)), seed=seed)
        i, _ = schedule.get_loops(schedule.get_stage("B"))
        exact.add(tuple(schedule.sample_perfect_tile(i, 2, max_innermost_factor=8)))
        loose.add(tuple(schedule.sample_tile(i, 2, max_innermost_factor=8)))
    assert exact == {(24, 1), (12, 2), (8, 3), (6, 4), (4, 6), (3, 8)}
    assert loose == exact | {(5, 5), (4, 7)}


def test_buffers_are_numbered_as_written_whatever_the_simplifier_does():
    for order in ("XYZ", "ZYX", "YZX"):
        inputs = {name: ms.placeholder((4,), "int64", name) for name in "XYZ"}
        a, b, c = (inputs[name] for name in order)
        total = ms.compute((4,), lambda i, a=a, b=b, c=c: a[i] + b[i] * c[i], "B")
        schedule, stage, _ = opened(ms.Workload(inputs.values(), [total]), "B")
        assert [schedule.cache_read(stage, n, "local").name[0] for n in range(3)] == list(order)
