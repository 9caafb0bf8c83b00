import pytest

import metasched as ms
from metasched.codegen.pipeline import generate
from support.checking import assert_right

HEIGHT, WIDTH = 37, 20


def clip(index, size=HEIGHT):
    return ms.clip(index, 0, size - 1)


def two_passes(read, height=HEIGHT):
    image = ms.placeholder((height, WIDTH))
    first = ms.compute(image.shape, lambda y, x: image[y, x] * 2 + 1, "first")
    second = ms.compute(image.shape, lambda y, x: read(first, y, x), "second")
    return ms.Schedule(ms.Workload([image], [second]))


def in_strips(schedule, rows_per_step=1):
    strips, rows = schedule.split(schedule.get_loops("second")[0], [None, 12])
    steps, _ = schedule.split(rows, [None, rows_per_step])
    schedule.parallel(strips)
    schedule.compute_at("first", steps)
    return steps


def stencil(first, y, x):
    return first[clip(y - 1), x] + first[y, x] * 3 + first[clip(y + 1), x] * 5


READS = {
    "stencil": stencil,
    "no centre": lambda first, y, x: first[clip(y - 3), x] + first[clip(y - 2), x] * 3,
    "far beyond the end": lambda first, y, x: first[clip(y + 20), x] + first[clip(y + 22), x] * 3,
    "halving": lambda first, y, x: first[clip(2 * y - 1), x] + first[clip(2 * y + 2), x] * 3,
    "doubling": lambda first, y, x: first[y // 2, x] + first[clip(y // 2 - 1 + 2 * (y % 2)), x] * 3,
    "padded": lambda first, y, x: ms.where(y >= 2, first[y - 2, x], 0) + first[y, x] * 3,
}


@pytest.mark.parametrize("rows_per_step", [2, 3, 5])
@pytest.mark.parametrize("pattern", READS)
def test_a_sliding_stage_keeps_the_results(pattern, rows_per_step):
    schedule = two_passes(READS[pattern])
    in_strips(schedule, rows_per_step)
    schedule.slide("first")
    assert_right(schedule)


def test_a_ring_holds_one_window_and_only_new_rows_are_computed():
    schedule = two_passes(stencil)
    in_strips(schedule)
    schedule.slide("first")
    assert "first: global [3, 20], sliding along axis 0" in str(schedule)
    assert "if minimum(1, y_1_0) * 2 < y + 1:" in str(schedule)


def test_a_window_slides_along_a_vectorized_axis():
    schedule = two_passes(lambda first, y, x: first[y, clip(x - 1, WIDTH)] + first[y, x] * 3)
    vectors, lanes = schedule.split(schedule.get_loops("second")[1], [None, 8])
    schedule.vectorize(lanes)
    schedule.compute_at("first", vectors)
    schedule.slide("first")
    schedule.vectorize(schedule.get_loops("first")[1])
    assert_right(schedule)


def test_the_height_may_be_known_only_at_call_time():
    n = ms.dim("n", 30)
    schedule = two_passes(lambda first, y, x: first[clip(y - 2, n), x] + first[y, x] * 3, n)
    in_strips(schedule)
    schedule.slide("first")
    assert_right(schedule)
    assert generate(schedule, ms.Target(threads=2)).scratch_at({"n": 10**6}) <= 4096


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda first, y, x: first[HEIGHT - 1 - y, x], "only move forwards"),
        (lambda first, y, x: first[y % 5, x], "only move forwards"),
        (lambda first, y, x: first[0, x], "move along one axis with its loop, not 0"),
        (lambda first, y, x: first[y, y // 2], "move along one axis with its loop, not 2"),
    ],
)
def test_a_region_that_does_not_move_steadily_is_refused(read, cause):
    schedule = two_passes(read)
    in_strips(schedule)
    with pytest.raises(ms.ScheduleError, match=cause):
        schedule.slide("first")


def test_a_stage_at_the_root_cannot_slide():
    with pytest.raises(ms.ScheduleError, match="first be placed at a loop"):
        two_passes(stencil).slide("first")


def test_the_loop_of_a_sliding_stage_cannot_become_parallel():
    schedule = two_passes(stencil)
    steps = in_strips(schedule)
    schedule.slide("first")
    with pytest.raises(ms.ScheduleError, match="plain loop"):
        schedule.parallel(steps)


def test_a_loop_whose_first_iterations_may_be_skipped_is_refused():
    image = ms.placeholder((HEIGHT + 2,))
    a = ms.compute(image.shape, lambda y: image[y] * 2, "a")
    b = ms.compute((HEIGHT,), lambda y: a[y] + a[y + 2], "b")
    c = ms.compute((HEIGHT,), lambda y: ms.where(y >= 3, b[y - 3], 0) + b[y], "c")
    schedule = ms.Schedule(ms.Workload([image], [c]))
    schedule.compute_at("b", schedule.split(*schedule.get_loops("c"), [None, 8])[0])
    schedule.compute_at("a", *schedule.get_loops("b"))
    with pytest.raises(ms.ScheduleError, match="may skip iterations"):
        schedule.slide("a")


def test_placing_a_stage_again_ends_its_sliding():
    schedule = two_passes(stencil)
    steps = in_strips(schedule)
    schedule.slide("first")
    schedule.compute_at("first", steps)
    assert "sliding" not in str(schedule)


def test_a_loop_that_a_reductions_condition_may_skip_is_refused():
    image, k = ms.placeholder((HEIGHT + 2,)), ms.reduce_axis(3)
    a = ms.compute(image.shape, lambda y: image[y] * 2, "a")
    b = ms.compute((HEIGHT,), lambda y: ms.sum(a[y + k], k, where=y >= 5 + k), "b")
    schedule = ms.Schedule(ms.Workload([image], [b]))
    schedule.compute_at("a", schedule.get_loops("b")[0])
    with pytest.raises(ms.ScheduleError, match="condition of a reduction"):
        schedule.slide("a")
