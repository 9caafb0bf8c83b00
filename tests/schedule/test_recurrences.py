"""Recurrences under hand-written schedules, against plain loops in NumPy."""

import numpy as np
import pytest

import metasched as ms
from support.recurrences import EXAMPLES, network, selective_scan


def check(example, schedule):
    arrays = example.arrays()
    given = ms.build(schedule)(*arrays)
    for own, expected in zip(as_tuple(given), as_tuple(example.loop(*arrays)), strict=True):
        np.testing.assert_allclose(own, expected, rtol=2e-4, atol=2e-5)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("make", EXAMPLES)
def test_the_reference_and_plain_loops_agree_with_numpy(make):
    example = make()
    workload = ms.Workload.from_json(example.workload.to_json())
    assert workload.key == example.workload.key
    arrays = example.arrays()
    for own, expected in zip(
        as_tuple(workload.reference(*arrays)), as_tuple(example.loop(*arrays)), strict=True
    ):
        np.testing.assert_allclose(own, expected, rtol=2e-4, atol=2e-5)
    check(example, ms.Schedule(workload))


def test_threads_share_an_axis_along_which_no_step_reads():
    example = network()
    schedule = ms.Schedule(example.workload)
    steps, batch, units = schedule.get_loops("rnn")
    tiles, rows = schedule.split(batch, [None, 2])
    schedule.reorder(tiles, steps, rows)
    schedule.parallel(tiles)
    schedule.vectorize(units)
    schedule.reverse_compute_at("rnn_results", steps)
    assert "rnn: global [1, 5, 11]" in str(schedule)
    check(example, schedule.trace.replay())


def test_a_product_among_the_stores_of_a_step_reads_the_old_state():
    example = network()
    schedule = ms.Schedule(example.workload)
    steps, _, units = schedule.get_loops("rnn")
    schedule.compute_inline("rnn_previous")
    schedule.compute_inline("next")
    schedule.compute_at("next_sum", units)
    schedule.unroll(schedule.split(steps, [None, 2])[1])
    check(example, schedule)


def test_results_that_follow_the_steps_need_no_state_for_each():
    example = selective_scan()
    schedule = ms.Schedule(example.workload)
    steps, channels, _ = schedule.get_loops("ssm")
    schedule.reorder(channels, steps)
    schedule.reverse_compute_at("y", steps)
    assert "ssm: global [1, 1, 4]" in str(schedule)
    check(example, schedule)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda s, t, b, j: s.parallel(t), "one after another"),
        (lambda s, t, b, j: s.vectorize(t), "one after another|inside a vectorized"),
        (lambda s, t, b, j: s.reorder(*s.split(t, [None, 2])[::-1]), "in order"),
        (lambda s, t, b, j: s.fuse(t, b), "between the loops|cannot be fused"),
        (lambda s, t, b, j: s.reorder(j, t), "along axis 'i1' beyond one tile"),
        (lambda s, t, b, j: s.compute_at("rnn_previous", None), "inside each step"),
        (lambda s, t, b, j: s.compute_inline("rnn"), "it is a recurrence"),
    ],
)
def test_a_schedule_that_would_break_the_order_is_refused(change, reason):
    schedule = ms.Schedule(network().workload)
    with pytest.raises(ms.ScheduleError, match=reason):
        change(schedule, *schedule.get_loops("rnn"))


def automaton():
    n = ms.dim("n")
    table = ms.placeholder((3, 2), "int32", "table")
    text = ms.placeholder((n,), "int32", "text")

    def step(t, state):
        return ms.compute((), lambda: table[state[()], text[t]], "next"), ()

    final, _ = ms.recurrence(n, step, ms.compute((), lambda: np.int32(1)))
    return ms.Workload([table, text], [final])


def test_an_index_from_the_state_is_checked_at_its_step():
    kernel = ms.build(ms.Schedule(automaton()))
    table = np.array([[0, 1], [2, 0], [7, 1]], np.int32)
    assert kernel(table, np.array([], np.int32)) == 1
    assert kernel(table, np.array([0, 0], np.int32)) == 7
    with pytest.raises(ms.BoundsError, match="the index is 7 at t = 2"):
        kernel(table, np.array([0, 0, 1], np.int32))
    with pytest.raises(ms.BoundsError, match="the index is 2 at t = 1"):
        kernel(table, np.array([0, 2], np.int32))


X = ms.placeholder((4, 3), name="x")
ZEROS = ms.compute((3,), lambda j: 0.0)


def add_row(t, state):
    return ms.compute((3,), lambda j: state[j] + X[t, j])


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (add_row, "must give a pair"),
        (lambda h: (h, ()), "needs a function step"),
        (lambda t, h: (X, ()), "must keep its shape and type"),
        (lambda t, h: ((h, h), ()), "has 1 tensors, but its step gives 2"),
        (lambda t, h: (h, h[0]), "not Expr"),
        (lambda t, h: (ms.compute((3,), lambda j: X[t + 1, j]), ()), "outside axis 0"),
        (lambda t, h: ms.recurrence(2, lambda u, g: (add_row(t, g), ()), h), "another's step"),
    ],
)
def test_a_bad_step_is_refused_with_its_cause(step, reason):
    with pytest.raises(ms.WorkloadError, match=reason):
        ms.recurrence(4, step, ZEROS)


def test_a_stage_of_one_step_is_no_output():
    made = []
    ms.recurrence(4, lambda t, h: (made.append(add_row(t, h)) or made[0], ()), ZEROS)
    with pytest.raises(ms.WorkloadError, match="belongs to one step"):
        ms.Workload([X], made)


@pytest.mark.parametrize("product_in_rows", [False, True])
def test_a_split_that_overhangs_a_tile_reads_no_other_tiles_state(product_in_rows):
    example = network(batch=19)
    schedule = ms.Schedule(example.workload)
    steps, batch, _ = schedule.get_loops("rnn")
    tiles, rows = schedule.split(batch, [None, 7])
    schedule.reorder(tiles, steps, rows)
    schedule.parallel(tiles)
    schedule.compute_inline("rnn_previous")
    outer, _ = schedule.split(schedule.get_loops("next")[1], [None, 4])
    if product_in_rows:
        schedule.compute_at("next_sum", outer)
    check(example, schedule)


def test_a_change_of_loops_that_widens_the_read_of_the_state_is_refused_at_once():
    start = ms.placeholder((19, ms.dim("n", 9)))

    def step(t, state):
        return [ms.compute(start.shape, lambda i, j: state[0][i, j] * 2)], []

    [final], _ = ms.recurrence(2, step, [start], name="h")
    schedule = ms.Schedule(ms.Workload([start], [final]))
    steps, rows, columns = schedule.get_loops("h")
    tiles, row = schedule.split(rows, [None, 2])
    schedule.reorder(tiles, steps, row, columns)
    with pytest.raises(ms.ScheduleError, match="beyond one tile"):
        schedule.fuse(*schedule.get_loops("h_previous")[1:])
