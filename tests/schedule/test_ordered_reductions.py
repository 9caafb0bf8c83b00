"""Reducers that are not commutative, under the primitives and the rules."""

import random

import numpy as np
import pytest

import metasched as ms
from support.guarded import GPU, Judge, first_problem

compose = ms.reducer(lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]), (1, 0), commutative=False)


def composed(rows, *lengths):
    """Integers wrap, so every grouping is exact. An odd factor never forgets a term."""
    x = ms.placeholder((rows, *lengths), "int32")
    axes = [ms.reduce_axis(length, f"k{n}") for n, length in enumerate(lengths)]
    _, y = ms.compute(
        (rows,), lambda i: compose((x[i, *axes] * 2 + 3, x[i, *axes] // 3), axes), "y"
    )
    return ms.Workload([x], [y])


def assert_right(schedule, target=None):
    (x,) = schedule.workload.inputs
    judge = Judge(
        schedule.workload, [np.random.default_rng(0).integers(99, size=x.shape, dtype="i")], {}
    )
    assert not first_problem(schedule, [judge], target or ms.Target("cpu")), schedule.trace


@pytest.mark.parametrize(
    ("move", "reason"),
    [
        (lambda s, k0, k1: s.reorder(k1, k0), "'k0' must stay outside 'k1'"),
        (lambda s, k0, k1: s.vectorize(k1), "lanes cannot take turns"),
        (lambda s, k0, k1: s.rfactor(k1), "only the outermost loop, 'k0'"),
        (lambda s, k0, k1: s.bind(k1, "threadIdx.x"), "threads cannot take turns inside 'k0'"),
        (lambda s, k0, k1: s.bind(k0, "vthread.x"), "virtual threads"),
        (lambda s, k0, k1: (s.bind(k0, "threadIdx.x"), s.bind(k1, "threadIdx.y")), "z before y"),
    ],
)
def test_a_primitive_that_would_change_the_order_says_so(move, reason):
    schedule = ms.Schedule(composed(3, 5, 7))
    with pytest.raises(ms.ScheduleError, match=f"not commutative.*{reason}"):
        move(schedule, *schedule.get_loops("y")[1:])


@pytest.mark.large
def test_threads_on_two_axes_share_one_reduction_in_order():
    schedule = ms.Schedule(composed(2, 5, 70))
    _, k0, k1 = schedule.get_loops("y")
    schedule.bind(k0, "threadIdx.y")
    schedule.bind(schedule.split(k1, [24, None])[0], "threadIdx.x")
    assert_right(schedule, GPU)


def test_one_long_row_gets_lanes_and_threads():
    schedule = ms.design_space(composed(1, 300, 701), ms.Target("cpu", threads=2)).derive({})
    assert {"rfactor", "vectorize", "parallel"} <= {step.primitive for step in schedule.trace.steps}
    assert_right(schedule)


@pytest.mark.large
def test_one_long_row_gets_several_blocks_of_threads():
    schedule = ms.design_space(composed(1, 20_500), GPU).derive({})
    assert "blockIdx.x" in str(schedule) and str(schedule).count("threadIdx.x") == 2
    assert_right(schedule, GPU)


def product(rows, columns, *lengths):
    a, b = ms.placeholder((rows, *lengths), "int32"), ms.placeholder((*lengths, columns), "int32")
    k = [ms.reduce_axis(length) for length in lengths]
    _, y = ms.compute((rows, columns), lambda i, j: compose((a[i, *k] * 2 + 3, b[*k, j]), k))
    z = ms.compute((rows, columns, 4), lambda i, j, c: y[i, j] + c.astype("int32"))
    m = ms.reduce_axis(columns)
    return ms.Workload([a, b], [ms.compute((rows,), lambda i: compose((3, z[i, m, 1]), m))[1]])


@pytest.mark.parametrize("target", [ms.Target("cpu", threads=4), GPU], ids=["cpu", "cuda"])
def test_the_rules_meet_no_refusal(target):
    workloads = [
        composed(1, 3, 9000),
        composed(40, 3, 500),
        product(64, 64, 3, 300),
        product(1, 900, 2, 800),
    ]
    rng = random.Random(0)
    for workload in workloads:
        space = ms.design_space(workload, target)
        for _ in range(12):
            try:
                space.derive({}, rng)
            except ms.ScheduleError as error:
                assert "commutative" not in str(error)
