"""Borders, resampling and interleaved channels, which should need no gathers or scatters."""

import pytest

import metasched as ms
from metasched.codegen.pipeline import generate
from support.checking import assert_right

TARGET = ms.Target("cpu/x86-64-v3", threads=1)
DTYPES = ["float32", "int16", "uint8", "float64"]


def vectorized(shape, source_shape, read, dtype="float32"):
    """Along the first axis, in vectors of 32 bytes, with the other axes unrolled."""
    a = ms.placeholder(source_shape, dtype)
    b = ms.compute(shape, lambda *point: read(a, *point), "b")
    schedule = ms.Schedule(ms.Workload([a], [b]))
    first, *others = schedule.get_loops("b")
    vectors, lanes = schedule.split(first, [None, 32 // a.dtype.itemsize])
    schedule.reorder(vectors, *others, lanes)
    for loop in others:
        schedule.unroll(loop)
    schedule.vectorize(lanes)
    return schedule


def code_of(schedule):
    return generate(schedule, TARGET).source


def clipped(a, x):
    last = a.shape[0] - 1
    return a[ms.clip(x - 2, 0, last)] + a[ms.clip(x + 1, 0, last)]


def test_the_interior_of_a_clipped_read_has_plain_loads():
    size = ms.dim("n", 64)
    assert code_of(vectorized((size,), (size,), clipped)).count("= load <8 x float>") >= 2


def test_the_loop_over_the_interior_has_no_test_when_the_length_is_a_dim():
    size = ms.dim("n", 64)
    lowered = str(ms.build(vectorized((size,), (size,), clipped), TARGET).lowered)
    (interior,) = [loop for loop in lowered.split("for ")[1:] if "gather" not in loop]
    assert "if " not in interior and "shuffle(" in lowered


def test_the_borders_of_a_row_of_fixed_length_need_no_gather():
    assert "llvm.masked" not in code_of(vectorized((64,), (64,), clipped))


@pytest.mark.parametrize("size", [1, 7, 9, 10, 11, 16, 17, 45, ms.dim("n", 40)])
def test_clipped_reads_are_right_at_both_borders(size):
    assert_right(vectorized((size,), (size,), clipped))


RESAMPLINGS = {
    "doubled": (48, lambda a, x: a[x // 2]),
    "between": (50, lambda a, x: a[x // 2 + 2 * (x % 2)]),
    "halved": (191, lambda a, x: a[2 * x]),
    "swapped": (96, lambda a, x: a[x + 1 - 2 * (x % 2)]),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", RESAMPLINGS)
def test_a_fixed_pattern_is_a_shuffle_of_plain_loads(name, dtype):
    size, read = RESAMPLINGS[name]
    schedule = vectorized((96,), (size,), read, dtype)
    assert "llvm.masked" not in code_of(schedule)
    assert_right(schedule)


@pytest.mark.parametrize("dtype", DTYPES)
def test_reads_of_every_other_element_are_put_in_order_once(dtype):
    def halved(a, x):
        return ms.where(a[2 * x] < a[2 * x + 1], a[2 * x + 2], a[2 * x + 3])

    schedule = vectorized((96,), (194,), halved, dtype)
    assert str(ms.build(schedule, TARGET).lowered).count("shuffle(") == 4 + 1
    assert_right(schedule)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [2, 3, 4, 6])
def test_interleaved_channels_move_as_plain_vectors(channels, dtype):
    def reversed_channels(a, x, c):
        return ms.where(c == 0, a[x, channels - 1], a[x, ms.maximum(c - 1, 0)])

    schedule = vectorized((64, channels), (64, channels), reversed_channels, dtype)
    assert "llvm.masked" not in code_of(schedule)
    assert_right(schedule)
    assert_right(vectorized((45, channels), (45, channels), reversed_channels, dtype))


def shifted_rows(width):
    a = ms.placeholder((2, 12, width))
    gray = ms.compute((12, width), lambda y, x: a[0, y, x] + a[1, y, x], "gray")
    b = ms.compute((10, width), lambda y, x: gray[y, x] - gray[y + 2, x], "b")
    schedule = ms.Schedule(ms.Workload([a], [b]))
    rows, columns = schedule.get_loops("b")
    schedule.parallel(rows)
    schedule.vectorize(columns)
    return schedule


def test_a_stage_prefetches_each_plane_that_its_producer_reads():
    schedule = shifted_rows(8)
    schedule.prefetch_inputs("b", 0, 3)
    assert code_of(schedule).count("call void @llvm.prefetch") == 2
    assert_right(schedule)


@pytest.mark.parametrize("width", [64, 67])
def test_stores_bypass_the_cache_whether_rows_are_aligned_or_not(width):
    schedule = shifted_rows(width)
    schedule.bypass_cache("b")
    assert "!nontemporal" in code_of(schedule)
    assert "fence" in code_of(schedule)
    assert_right(schedule)


def test_only_an_output_can_bypass_the_cache():
    with pytest.raises(ms.ScheduleError, match="it is no output"):
        shifted_rows(8).bypass_cache("gray")


def test_a_resampled_read_under_where_freezes_its_load_and_not_its_shuffle():
    a = ms.placeholder((8, 64), "uint8")
    b = ms.compute(a.shape, lambda y, x: a[y, x] + 1, "b")
    c = ms.compute((8, 128), lambda y, x: ms.where(a[y, 0] > 2, b[y, x // 2], 1), "c")
    schedule = ms.Schedule(ms.Workload([a], [c]))
    schedule.vectorize(schedule.split(schedule.get_loops("c")[1], [None, 64])[1])
    lowered = str(ms.build(schedule, TARGET).lowered)
    assert "shuffle(freeze(" in lowered and "freeze(shuffle(" not in lowered
    assert_right(schedule)
