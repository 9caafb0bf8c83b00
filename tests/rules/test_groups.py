"""Channels in groups that are not whole vectors, and shuffles of channels."""

import pytest

import metasched as ms
from metasched.search.untuned import likeliest_schedule
from support.checking import assert_right, assert_samples_right

TARGETS = [ms.Target(f"cpu/x86-64-{level}", threads=2) for level in ("v3", "v4")]


def grouped_product(size, groups=4, rows=25):
    """As a grouped convolution of 1 × 1, with channels last."""
    x = ms.placeholder((rows, groups * size), name="x")
    w, k = ms.placeholder((size, groups * size), name="w", constant=True), ms.reduce_axis(size)
    y = ms.compute(x.shape, lambda i, j: ms.sum(x[i, j // size * size + k] * w[k, j], k), "y")
    return ms.Workload([x, w], [y])


def interleaved(width, rows=9):
    a, b = (ms.placeholder((rows, width), name=name) for name in "ab")

    def element(i, j, turn):
        joined = turn * width + j
        return ms.where(joined < width, a[i, joined], b[i, joined - width])

    return ms.Workload([a, b], [ms.compute((rows, width, 2), element, "y")])


def likeliest(workload, target):
    return likeliest_schedule(ms.design_space(workload, target))


def moves_lane_by_lane(schedule, target):
    run = ms.build(schedule, target).source.partition("@run(")[2]
    return "llvm.masked.gather" in run or "llvm.masked.scatter" in run


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("size", [28, 34])
def test_a_tile_lies_in_one_group_and_gathers_nothing(size, target):
    schedule = likeliest(grouped_product(size), target)
    width = schedule.get_extent(schedule.get_loops("y")[-1])
    assert size % width == 0
    assert width > 8
    assert not moves_lane_by_lane(schedule, target)
    assert_right(schedule)


@pytest.mark.parametrize(
    "size", [6, *(pytest.param(size, marks=pytest.mark.large) for size in (3, 34, 131))]
)
def test_sampled_tiles_of_uneven_groups_are_right(size):
    assert_samples_right(grouped_product(size, 3, 7), count=6, on_gpu=0)


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_rows_that_take_turns_are_interleaved_in_registers(target):
    schedule = likeliest(interleaved(58), target)
    assert "unrolled(2)" in str(schedule)
    assert "llvm.masked.gather" not in ms.build(schedule, target).source
    assert_right(schedule)


def test_axes_that_a_border_tests_are_not_fused_into_one_vector_loop():
    x = ms.placeholder((9, 20), name="x")
    y = ms.compute(x.shape, lambda i, j: ms.where(j < 7, x[i, j], 0.0), "y")
    assert "vectorized(20)" in str(likeliest(ms.Workload([x], [y]), TARGETS[0]))
    plain = ms.compute(x.shape, lambda i, j: x[i, j] + 1, "y")
    assert "vectorized(180)" in str(likeliest(ms.Workload([x], [plain]), TARGETS[0]))


ROUNDED_IN_FLOATS = {
    "a quotient of the axis": lambda j, at: j.astype("float32") // 1.5,
    "a remainder of the axis": lambda j, at: j.astype("float32") % 2.5,
    "a quotient of data": lambda j, at: at[j] // 0.5,
}


@pytest.mark.parametrize("name", ROUNDED_IN_FLOATS)
def test_a_division_of_floats_in_an_index_makes_no_groups(name):
    a, at, k = ms.placeholder((8, 40)), ms.placeholder((40,)), ms.reduce_axis(8)
    scaled = ms.compute(a.shape, lambda i, j: a[i, j] * 2, "scaled")

    def column(j):
        return ms.clip(ROUNDED_IN_FLOATS[name](j, at).astype("int32"), 0, 39)

    y = ms.compute((8, 40), lambda i, j: ms.sum(a[i, k] * scaled[k, column(j)], k), "y")
    assert_samples_right(ms.Workload([a, at], [y]), count=4)
