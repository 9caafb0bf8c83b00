"""The four workloads that shaped the project."""

import math
import re

import numpy as np
import pytest

import metasched as ms
from support.checking import (
    assert_gives,
    assert_right,
    assert_right_on_gpu,
    sampled,
    small_integers,
)
from support.guarded import GPU, Judge, distinct_kernels, first_problem
from support.workloads import elementwise, opened, over_rows, ragged_rows, two_stages

LENGTHS = np.array([0, 1, 33, 100], "int32")
ONES = np.ones((4, 100), "float32")


def factored_ragged_rows():
    schedule, stage, (_, k) = opened(ragged_rows(), "B")
    partial = schedule.rfactor(schedule.split(k, [None, 16])[1])
    rows, lanes = schedule.get_loops(stage)
    return schedule, partial, schedule.split(rows, [None, 32]), lanes


def test_case_1_a_length_from_data():
    assert_gives(ragged_rows(), [ONES, LENGTHS], LENGTHS)


def test_case_1_factored_and_computed_at_the_remaining_reduction():
    schedule, partial, (blocks, _), lanes = factored_ragged_rows()
    schedule.parallel(blocks)
    schedule.compute_at(partial, lanes)
    np.testing.assert_equal(ms.build(schedule)(ONES, LENGTHS), LENGTHS)
    assert_right(schedule, small_integers(schedule.workload, n=4)[0], LENGTHS)


def test_case_1_the_gpu_schedule():
    schedule, partial, (blocks, rows), lanes = factored_ragged_rows()
    for loop, axis in ((blocks, "blockIdx.x"), (rows, "threadIdx.y"), (lanes, "threadIdx.x")):
        schedule.bind(loop, axis)
    schedule.compute_at(partial, lanes)
    assert "bound(16, threadIdx.x)" in str(schedule)
    with pytest.raises(ms.ScheduleError, match="bound to GPU threads"):
        ms.build(schedule)
    kernel = ms.testing.emulate(schedule, GPU)
    np.testing.assert_equal(kernel(ONES, LENGTHS), LENGTHS)
    with pytest.raises(ms.BoundsError, match="'A'"):
        kernel(ONES, LENGTHS + 1)
    lengths = np.arange(70, dtype="int32") % 41
    assert_right_on_gpu(schedule, small_integers(schedule.workload, n=70, m=40)[0], lengths)


def test_case_1_the_rules_find_a_cross_thread_schedule():
    schedule = ms.compile(ragged_rows(), GPU).schedule
    assert re.search(r"for k_1 in bound\(\d+, threadIdx.x\)", str(schedule))
    np.testing.assert_equal(ms.testing.emulate(schedule, GPU)(ONES, LENGTHS), LENGTHS)


def test_case_1_a_replaced_loop_names_the_step():
    schedule, _, (i, k) = opened(ragged_rows(), "B")
    schedule.rfactor(schedule.split(k, [None, 16])[1])
    with pytest.raises(ms.ScheduleError) as error:
        schedule.split(i, [None, 32])
    assert "cannot split loop 'i' of stage 'B'" in str(error.value)
    assert "step 2, rfactor(k_1), replaced it" in str(error.value)
    assert "its loops are now: i, k_1" in str(error.value)


def test_case_1_a_length_above_the_row_raises():
    for kernel in distinct_kernels(sampled(ragged_rows(), 9)):
        with pytest.raises(ms.BoundsError, match="'A'"):
            kernel(ONES, LENGTHS + 1)


@pytest.mark.parametrize(
    ("size", "factors", "extents"),
    [
        (8, [None, 32], [1, 8]),
        (8, [32, None], [8, 1]),
        (8, [4, 32], [1, 8]),
        (0, [None, 32], [0, 1]),
    ],
)
def test_case_2_a_factor_above_the_extent_is_cut(size, factors, extents):
    schedule, _, (i,) = opened(elementwise(abs, (size,)), "B")
    assert list(map(schedule.get_extent, schedule.split(i, factors))) == extents
    assert "if " not in str(schedule)
    assert_right(schedule)


@pytest.mark.parametrize("tile", [8, 1])
@pytest.mark.parametrize("split_first", [True, False])
def test_case_2_also_where_compute_at_shrank_the_loop(tile, split_first):
    schedule, producer, (i,) = opened(two_stages(64), "B")
    outer, _ = schedule.split(*schedule.get_loops(schedule.get_stage("C")), [None, tile])
    parts = schedule.split(i, [None, 32]) if split_first else None
    schedule.compute_at(producer, outer)
    assert list(map(schedule.get_extent, parts or schedule.split(i, [None, 32]))) == [1, tile]
    assert "if " not in str(schedule)
    assert_right(schedule)


def test_case_2_a_later_thread_binding_restores_the_factor_with_one_guard():
    schedule, _, (i,) = opened(elementwise(abs, (8,)), "B")
    _, inner = schedule.split(i, [None, 32])
    warps, lanes = schedule.split(inner, [None, 16])
    schedule.bind(lanes, "threadIdx.x")
    assert [schedule.get_extent(warps), schedule.get_extent(lanes)] == [2, 16]
    assert str(schedule).count("if ") == 1
    assert_right_on_gpu(schedule)


def test_case_2_stages_of_different_sizes_share_a_block():
    schedule, producer, (i,) = opened(two_stages(64, lambda b, i: b[i // 4]), "B")
    blocks, threads = schedule.split(*schedule.get_loops("C"), [None, 32])
    _, own_threads = schedule.split(i, [None, 32])
    schedule.compute_at(producer, blocks)
    assert schedule.get_extent(own_threads) == 8
    for loop, axis in (
        (blocks, "blockIdx.x"),
        (threads, "threadIdx.x"),
        (own_threads, "threadIdx.x"),
    ):
        schedule.bind(loop, axis)
    assert schedule.get_extent(own_threads) == 32
    assert_right_on_gpu(schedule)


def test_case_2_a_zero_extent_on_threads():
    schedule, _, (i,) = opened(elementwise(abs, (0,)), "B")
    for loop, axis in zip(
        schedule.split(i, [None, 32]), ("blockIdx.x", "threadIdx.x"), strict=True
    ):
        schedule.bind(loop, axis)
    assert ms.testing.emulate(schedule, GPU)(np.zeros(0, "float32")).shape == (0,)


def transposed_convolution(channels, outputs):
    x = ms.placeholder((1, 4, 4, channels), name="X")
    weight = ms.placeholder((4, 4, channels, outputs), name="W")
    pad = ms.ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], name="pad")
    rh, rw, rc = (ms.reduce_axis(n, name) for n, name in ((4, "rh"), (4, "rw"), (channels, "rc")))

    def element(n, h, w, co):
        even = ((h + rh) % 2 == 0) & ((w + rw) % 2 == 0)
        pixel = ms.where(even, pad[n, (h + rh) // 2, (w + rw) // 2, rc], 0)
        return ms.sum(pixel * weight[3 - rh, 3 - rw, rc, co], [rh, rw, rc])

    return ms.Workload([x, weight], [ms.compute((1, 8, 8, outputs), element, "T")])


def tiled_transposed_convolution(channels=512, outputs=256):
    schedule, _, loops = opened(transposed_convolution(channels, outputs), "T")
    tiles = [[1, 1, 1, 1], [1, 4, 1, 2], [1, 4, 1, 2], [32, 4, 1, 2], [4, 1], [2, 2], [32, 16]]
    parts = list(map(schedule.split, loops, tiles))
    s, r = list(zip(*parts[:4], strict=True)), list(zip(*parts[4:], strict=True))
    schedule.reorder(*s[0], *s[1], *r[0], *s[2], *r[1], *s[3])
    schedule.parallel(schedule.fuse(*s[0], *s[1][:2]))
    schedule.vectorize(s[3][-1])
    for loop in s[3][:-1]:
        schedule.unroll(loop)
    pad = schedule.get_stage("pad")
    schedule.vectorize(schedule.get_loops(pad)[-1])
    return schedule, pad, r[0][2]


def test_case_3_compute_at_where_the_region_varies():
    schedule, pad, outer_rc = tiled_transposed_convolution()
    schedule.compute_at(pad, outer_rc)
    assert [schedule.get_extent(loop) for loop in schedule.get_loops(pad)] == [1, 2, 2, 16]
    assert_right(schedule)


@pytest.mark.large
def test_case_3_every_other_location():
    schedule, pad, _ = tiled_transposed_convolution()
    judge = Judge(schedule.workload, small_integers(schedule.workload))
    for loop in schedule.get_loops(schedule.get_stage("T"))[:-1]:
        placed = schedule.copy()
        placed.compute_at(pad, loop)
        assert first_problem(placed, [judge]) is None, loop


@pytest.mark.large
def test_case_3_every_location_on_a_gpu():
    schedule, pad, _ = tiled_transposed_convolution(40, 16)
    judge = Judge(schedule.workload, small_integers(schedule.workload))
    for loop in schedule.get_loops(schedule.get_stage("T"))[:-1]:
        placed = schedule.copy()
        placed.compute_at(pad, loop)
        assert first_problem(placed, [judge], GPU) is None, loop


@pytest.mark.large
def test_case_3_sampled():
    workload = transposed_convolution(24, 20)
    arrays = small_integers(workload)
    assert_gives(workload, arrays, workload.reference(*arrays))


def largest_exp(kind):
    n, m = ms.dim("n"), ms.dim("m")
    a, k = ms.placeholder((n, m), name="A"), ms.reduce_axis(m, "k")
    e = ms.compute((n, m), lambda i, j: ms.exp(a[i, j]), "E")
    keep_first = ms.reducer(
        lambda x, y: (ms.where(x[1] >= y[1], x[0], y[0]), ms.where(x[1] >= y[1], x[1], y[1])),
        (-1, -math.inf),
    )
    rows = {
        "argmax": lambda i: ms.argmax(e[i, k], k),
        "reducer": lambda i: keep_first((k, e[i, k]), k),
    }
    return ms.Workload([a], ms.compute((n,), rows[kind], "B"))


@pytest.mark.large
@pytest.mark.parametrize("kind", ["argmax", "reducer"])
def test_case_4_exp_inlined_into_a_tuple_reduction(kind):
    workload = largest_exp(kind)
    inlined, _, (_, k) = opened(workload, "B")
    inlined.compute_inline(inlined.get_stage("E"))
    factored, vectorized = inlined.copy(), inlined.copy()
    partial = factored.rfactor(factored.split(k, [None, 16])[1])
    factored.vectorize(factored.get_loops(partial)[1])
    vectorized.vectorize(k)
    a = np.zeros((3, 1000), "float32")
    a[:, [5, 256, 999]] = 1
    across = inlined.copy()
    partial = across.rfactor(across.split(k, [None, 16])[1])
    rows, lanes = across.get_loops("B")
    across.bind(rows, "blockIdx.x")
    across.bind(lanes, "threadIdx.x")
    across.compute_at(partial, lanes)
    by_hand = [(each, ms.Target()) for each in (inlined, factored, vectorized)]
    by_hand += [(each, GPU) for each in (inlined, factored, across)]
    arrays = small_integers(workload, n=5, m=37)
    for kernel in distinct_kernels([*by_hand, *sampled(workload, 9)]):
        index, value = kernel(a)
        assert set(index) <= ({5} if kind == "argmax" else {5, 256, 999})
        np.testing.assert_allclose(value, math.e, 3e-7)
        check = assert_right_on_gpu if kernel.target.kind == "cuda" else assert_right
        check(kernel.schedule, *arrays)


def test_case_4_equal_values_give_index_0():
    rows = np.full((2, 333), 4, "float32")
    assert_gives(over_rows(ms.argmax, rows.shape), [rows], ([0, 0], [4, 4]))
