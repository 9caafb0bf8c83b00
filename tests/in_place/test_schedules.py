"""Every stage reads an updated input as it was, and most schedules need no copy for that."""

import numpy as np
import pytest

import metasched as ms
from support.checking import assert_right, assert_right_on_gpu, assert_samples_right
from support.guarded import GPU
from support.workloads import momentum_step


def copies(schedule):
    return "_old" in str(schedule)


def normalized(*, across_rows=False):
    x, k = ms.placeholder((10, 12), name="x"), ms.reduce_axis(10)
    peak = ms.compute((10,), lambda i: ms.max(x[k, i] if across_rows else x[i, k], k), "peak")
    y = ms.compute(x.shape, lambda i, j: x[i, j] - peak[i], "y")
    return ms.Workload([x], [y], in_place={y: x})


@pytest.mark.parametrize("target", ["cpu", GPU])
def test_an_optimizers_step_is_untuned_without_a_copy(target):
    assert not copies(ms.compile(momentum_step(1000), target).schedule)


def test_an_optimizers_step_under_sampled_schedules():
    assert_samples_right(momentum_step(ms.dim("n", 37)), count=3, on_gpu=1)


def test_a_product_accumulates_without_a_copy():
    a, b, c = (ms.placeholder(shape) for shape in [(9, 7), (7, 20), (9, 20)])
    k = ms.reduce_axis(7)
    y = ms.compute(c.shape, lambda i, j: c[i, j] + ms.sum(a[i, k] * b[k, j], k))
    schedule = ms.compile(ms.Workload([a, b, c], [y], in_place={y: c})).schedule
    assert not copies(schedule)
    assert_right(schedule)


def test_a_later_output_reads_the_old_contents_first():
    x = ms.placeholder((9,), name="x")
    y = ms.compute((9,), lambda i: x[i] + 1, "y")
    mirrored = ms.compute((9,), lambda i: x[8 - i], "mirrored")
    schedule = ms.Schedule(ms.Workload([x], [y, mirrored], in_place={y: x}))
    assert not copies(schedule)
    assert_right(schedule)


def test_a_stage_that_reads_both_contents_gets_a_copy():
    x = ms.placeholder((ms.dim("n", 9), 3), name="x")
    y = ms.compute(x.shape, lambda i, j: x[i, j] * 2, "y")
    change = ms.compute(x.shape, lambda i, j: y[i, j] - x[i, j], "change")
    schedule = ms.Schedule(ms.Workload([x], [y, change], in_place={y: x}))
    assert copies(schedule)
    assert_right(schedule)
    schedule.bind(schedule.get_loops("y")[1], "threadIdx.x")
    assert_right_on_gpu(schedule)


def test_two_inputs_swap():
    a, b = ms.placeholder((5,)), ms.placeholder((5,))
    new_a, new_b = ms.compute((5,), lambda i: b[i]), ms.compute((5,), lambda i: a[i])
    assert_right(ms.Schedule(ms.Workload([a, b], [new_a, new_b], in_place={new_a: a, new_b: b})))


@pytest.mark.parametrize(
    ("across_rows", "loop", "needs_a_copy"), [(False, 0, False), (False, 1, True), (True, 0, True)]
)
def test_a_reader_inside_the_writers_loops(across_rows, loop, needs_a_copy):
    schedule = ms.Schedule(normalized(across_rows=across_rows))
    schedule.compute_at("peak", schedule.get_loops("y")[loop])
    assert copies(schedule) == needs_a_copy
    assert_right(schedule)


def test_the_rules_do_not_inline_a_read_of_other_points():
    x = ms.placeholder((4096,), name="x")
    mirrored = ms.compute(x.shape, lambda i: x[4095 - i], "mirrored")
    y = ms.compute(x.shape, lambda i: x[i] + mirrored[i], "y")
    kernel = ms.compile(ms.Workload([x], [y], in_place={y: x}))
    assert not copies(kernel.schedule)
    assert (kernel(np.arange(4096, dtype="float32")) == 4095).all()


def test_a_producer_skips_points_by_the_lengths_as_they_were():
    x, lengths = ms.placeholder((2, 4), name="x"), ms.placeholder((2,), "int32", name="lengths")
    doubled = ms.compute(x.shape, lambda i, j: x[i, j] * 2, "doubled")
    kept = ms.compute(x.shape, lambda i, j: ms.where(j < lengths[i], doubled[i, j], 0), "kept")
    swapped = ms.compute((2,), lambda i: lengths[1 - i], "swapped")
    schedule = ms.Schedule(ms.Workload([x, lengths], [swapped, kept], in_place={swapped: lengths}))
    assert copies(schedule)
    assert_right(schedule, np.arange(1, 9, dtype="float32").reshape(2, 4), np.int32([4, 1]))
