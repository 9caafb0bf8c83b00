"""Tiles and vectors that overhang their axis."""

import re

import pytest

import metasched as ms
from support.checking import assert_right, small_integers
from support.guarded import Judge, first_problem, runnable_targets

AVX2 = ms.Target("cpu/x86-64-v3", threads=1)


def tiled_product(m, n, rows, columns):
    schedule = ms.Schedule(ms.Workload.from_op("matmul", m=m, n=n, k=5))
    i, j, k = schedule.get_loops("C")
    (i_0, i_1), (j_0, j_1) = schedule.split(i, [None, rows]), schedule.split(j, [None, columns])
    schedule.reorder(i_0, j_0, k, i_1, j_1)
    schedule.unroll(i_1)
    schedule.vectorize(j_1)
    return schedule


def reduction_loops(kernel):
    """The lines inside each copy of the loop over k, once vectors are made."""
    text = str(kernel.passes["vectorize_loops"])
    found = re.findall(r"^( *)for k in .*\n((?:\1 .*\n)+)", text, re.MULTILINE)
    return [body.splitlines() for _, body in found]


def count(word, lines):
    return sum(word in line for line in lines)


def test_an_open_tail_of_columns_has_a_copy_for_each_number_of_vectors():
    full, *tails = reduction_loops(ms.build(tiled_product(1, ms.dim("n"), 1, 32), AVX2))
    assert (count("B[", full), count(" if ", full)) == (4, 0)
    assert [count("B[", tail) for tail in tails] == [4, 3, 2, 1]
    assert [count(" if ", tail) for tail in tails] == [1, 1, 1, 1]


def test_an_open_tail_of_rows_tests_only_its_last_rows():
    full, *tails = reduction_loops(ms.build(tiled_product(ms.dim("m"), 8, 7, 8), AVX2))
    assert (count("A[", full), count("if ", full)) == (7, 0)
    assert [count("A[", tail) for tail in tails] == [6, 4, 2]
    assert [count("if ", tail) for tail in tails] == [1, 1, 1]


@pytest.mark.parametrize(("rows", "columns"), [(2, 8), (7, 24), (3, 52)])
def test_open_tails_are_right_at_every_size(rows, columns):
    for m, n in [(ms.dim("m"), columns), (ms.dim("m"), ms.dim("n"))]:
        schedule = tiled_product(m, n, rows, columns)
        workload = schedule.workload
        sizes = [{"m": size % (2 * rows + 1), "n": size} for size in range(columns + 10)]
        sizes = [{name: each[name] for name in workload.dims} for each in sizes]
        judges = [Judge(workload, small_integers(workload, **each)) for each in sizes]
        for target in runnable_targets():
            assert first_problem(schedule, judges, target) is None


def test_idle_lanes_do_not_hide_that_a_vector_stays_in_its_group():
    x, scales = ms.placeholder((44,), name="x"), ms.placeholder((4,), name="scales")
    y = ms.compute((44,), lambda i: x[i] * scales[i // 11], "y")
    schedule = ms.Schedule(ms.Workload([x, scales], [y]))
    _, lanes = schedule.split(schedule.get_loops("y")[0], [None, 11])
    schedule.vectorize(lanes)
    assert "//" not in str(ms.build(schedule, AVX2).lowered)
    assert_right(schedule)


def test_vectors_that_no_consumer_uses_are_skipped():
    # A multiple of 32 would make one wide vector of interleaved exponentials.
    x, k = ms.placeholder((40,), name="x"), ms.reduce_axis(40)
    size = ms.placeholder((ms.dim("n"),), name="size")
    powers = ms.compute(x.shape, lambda i: ms.exp(x[i]), "powers")
    total = ms.compute((), lambda: ms.sum(powers[k], k, where=k < size.shape[0]), "total")
    schedule = ms.Schedule(workload := ms.Workload([x, size], [total]))
    schedule.vectorize(schedule.get_loops("powers")[0])
    lines = str(ms.build(schedule, AVX2).passes["vectorize_loops"]).splitlines()
    before = [lines[n - 1] for n, line in enumerate(lines) if "exp(" in line]
    assert count("if ", before) >= 4
    judges = [Judge(workload, small_integers(workload, n=n)) for n in (0, 1, 8, 9, 31, 41)]
    assert first_problem(schedule, judges) is None
