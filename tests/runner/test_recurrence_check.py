"""The check of a recurrence: right kernels pass it, wrong ones fail, and it is cheap."""

import tracemalloc

import numpy as np
import pytest

import metasched as ms
from metasched.ir.reference import recurrence
from metasched.ir.reference.slicing import Slice
from metasched.runner import sampling
from metasched.runner.checker import Expectation
from metasched.runner.data import example_arrays, make_example
from support.recurrences import EXAMPLES, iir_filter, network, selective_scan


def elementwise(step, x, start=0.0, dtype="float32"):
    """The states `step(state, x[t, j])`, of every step."""
    given = ms.placeholder(x.shape, x.dtype)

    def all_of(t, state):
        new = ms.compute(state.shape, lambda j: step(state[j], given[t, j]).astype(dtype))
        return new, new

    initial = ms.compute(x.shape[1:], lambda j: ms.abs(start).astype(dtype))
    return ms.Workload([given], [ms.recurrence(len(x), all_of, initial)[1]])


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("limit", "steps"), [("_MOST_STEPS_IN_BLOCK", 2), ("_STRETCH", 1)])
@pytest.mark.parametrize("example", EXAMPLES)
def test_blocks_and_stretches_of_steps_change_no_result(example, limit, steps, monkeypatch):
    workload, arrays = example().workload, example().arrays()
    whole = workload.reference(*arrays)
    monkeypatch.setattr(recurrence, limit, steps)
    np.testing.assert_equal(workload.reference(*arrays), whole)
    expectation = Expectation(workload, arrays)
    assert expectation.mismatch(whole) is None
    assert expectation.sharpness > 0.9


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_tape_agrees_with_the_ordinary_evaluation(example, monkeypatch):
    workload, arrays = example().workload, example().arrays()
    taped = workload.reference(*arrays)
    monkeypatch.setattr(recurrence, "taped_axes", lambda *_: None)
    assert Expectation(workload, arrays).mismatch(taped) is None


@pytest.mark.parametrize("gain", [0.3, 0.999])
def test_stretches_side_by_side_give_the_bits_of_steps_in_order(gain):
    x = noise(700, 3)
    states = [np.zeros(3, np.float32)]
    for row in x:
        states.append(states[-1] * np.float32(gain) + row)
    np.testing.assert_equal(elementwise(lambda h, x: h * gain + x, x).reference(x), states[1:])


@pytest.mark.parametrize("resonates", [False, True])
def test_a_filter_in_which_intervals_would_explode_is_pinned_down(resonates):
    steps, radius, angle = 3000, 0.995, 2 * np.pi / 20
    workload = iir_filter(steps, 2, 2).workload
    x = (
        np.float32(np.sin(angle * np.arange(steps) + [[0.1], [1]]))
        if resonates
        else noise(2, steps)
    )
    a = np.float32([1, -2 * radius * np.cos(angle), radius**2])
    arrays = [x, a, np.float32([0.3, 0.1, -0.7])]
    expectation = Expectation(workload, arrays)
    assert expectation.sharpness > 0.9
    assert expectation.mismatch(ms.build(ms.Schedule(workload))(*arrays)) is None


def test_an_error_that_repeats_in_every_step_is_allowed_to_pile_up():
    x = np.full((2000, 3), -1e-4, np.float32)
    expectation = Expectation(elementwise(lambda h, x: ms.exp(x) * h, x, start=1.0), [x])
    for ulp, is_allowed in [(4, True), (400, False)]:
        factors = (np.exp(x).view(np.int32) + ulp).view(np.float32)
        assert (expectation.mismatch(np.cumprod(factors, 0)) is None) == is_allowed


def test_whole_numbers_are_checked_to_the_last_bit():
    x = np.arange(600, dtype=np.float32).reshape(300, 2)
    expectation, sums = Expectation(elementwise(lambda h, x: h + x, x), [x]), x.cumsum(0)
    assert expectation.mismatch(sums) is None
    sums[-1, -1] = np.nextafter(sums[-1, -1], 0)
    assert "1 of 600" in expectation.mismatch(sums)


def test_a_chaotic_recurrence_is_checked_until_rounding_takes_over():
    x = np.full((200, 2), 3.9, np.float32)
    workload = elementwise(lambda h, x: x * h - x * h * h, x, start=0.3)
    expectation, states = Expectation(workload, [x]), ms.build(ms.Schedule(workload))(x)
    assert expectation.mismatch(states) is None
    states[5] *= 1.001
    assert "[5, 0]" in expectation.mismatch(states)


def test_tuning_warns_if_little_of_a_recurrence_can_be_checked():
    x = np.full((2000, 2), 3.9, np.float32)
    workload = elementwise(lambda h, x: x * h - x * h * h, x, start=0.3)
    with pytest.warns(ms.TuningWarning, match="cannot be checked"):
        ms.tune(workload, trials=1, inputs=[x])


def test_a_comparison_that_rounding_decides_may_go_either_way():
    x = np.full((30, 1), 0.1, np.float32)
    workload = elementwise(lambda h, x: ms.where(h < 1, h + x * x * 10, 0), x)
    expectation = Expectation(workload, [x])
    for rise in (0.09999999, 0.10000001):
        states = [np.float32(0)]
        for _ in x:
            states.append(states[-1] + np.float32(rise) if states[-1] < 1 else np.float32(0))
        assert expectation.mismatch(np.array(states[1:])[:, None]) is None
    assert expectation.mismatch(np.zeros_like(x))


@pytest.mark.parametrize("fault", [None, "stale state", "skipped step", "wrong tile"])
def test_drawn_data_shows_a_fault_in_one_step_of_many(fault):
    workload = network(steps=100, batch=2, units=128).workload
    example = make_example(workload, None, {}, seed=0)
    x, w, h = example.inputs
    states = [h]
    for t, row in enumerate(x):
        now = fault if t == 90 else None
        h = states[-2 if now == "stale state" else -1].copy()
        if now == "wrong tile":
            h[1, 8:16] = h[0, 8:16]
        states.append(h if now == "skipped step" else np.tanh(row + h @ w))
    problem = example.expectation.mismatch([states[-1], np.array(states[1:])])
    assert (problem is None) == (fault is None)


def test_an_unstable_draw_is_drawn_again():
    workload = iir_filter(steps=400, channels=2, order=60).workload
    assert make_example(workload, None, {}, seed=0).sharpness > 0.9


def test_a_slice_takes_all_earlier_steps_and_the_axes_along_which_a_step_reads():
    workload = network(steps=7, batch=5, units=11).workload
    boxes = Slice(workload, {}, workload.outputs[1], (range(3, 4), range(1, 3), range(4, 6))).boxes
    ((loop, (previous, *_)),) = workload.steps.items()
    assert boxes[previous] == (range(4), range(1, 3), range(11))
    assert boxes[loop] == (range(3, 4), range(1, 3), range(11))


@pytest.mark.large
@pytest.mark.parametrize("example", EXAMPLES)
def test_cells_allow_the_right_result_and_find_a_wrong_one(example):
    workload, arrays = example().workload, example().arrays()
    results = workload.reference(*arrays)
    results = list(results) if isinstance(results, tuple) else [results]
    if all(each.size for each in results):
        cells = [tuple((size + 1) // 2 for size in each.shape) for each in results]
        expectation = Expectation(workload, arrays, cells=cells)
        assert expectation.mismatch_elsewhere(results) is None
        results[-1].flat[results[-1].size // 2] += 0.01
        assert expectation.mismatch_elsewhere(results)


def test_a_selective_scan_is_sampled_by_channels():
    ((steps, channels),) = sampling.cell_shapes(selective_scan(2048, 1536, 16).workload, {})
    assert steps == 2048
    assert channels < 32


def growing(steps, size):
    x = ms.placeholder((size,))
    last, _ = ms.recurrence(steps, lambda t, h: (ms.compute(h.shape, lambda j: h[j] + x[j]), ()), x)
    return ms.Workload([x], [last])


def test_only_the_last_state_is_kept_if_no_other_is_read():
    workload, x = growing(500, 10_000), np.ones(10_000, np.float32)
    tracemalloc.start()
    last = workload.reference(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (last == 501).all()
    assert peak < 100 * x.nbytes


def test_steps_that_are_not_stored_count_for_no_memory(monkeypatch):
    monkeypatch.setattr("metasched.runner.data.cell_shapes", lambda *_: None)
    example_arrays(growing(1 << 18, 1 << 19), None)


@pytest.mark.large
def test_tuning_checks_every_trial():
    workload = iir_filter(steps=5000, channels=8).workload
    assert [record.error for record in ms.tune(workload, trials=4).records] == [None] * 4
