"""`skip_masked`, and the points of earlier stages that nobody uses."""

import math

import numpy as np
import pytest

import metasched as ms
from metasched.search.candidate import as_candidate
from metasched.search.untuned import likeliest_schedule
from support.checking import assert_right, assert_right_on_gpu, small_integers

AVX2 = ms.Target("cpu/x86-64-v3", threads=2)


def masked_product(mask, size=12):
    """`where(mask, a @ b, 0) @ c`."""
    a, b, c = (ms.placeholder((size, size), name=name) for name in "abc")
    lengths = ms.placeholder((size,), "int64", "lengths", values=(0, size))
    first = ms.ops.matmul(a, b, name="first")
    kept = ms.compute(a.shape, lambda i, j: ms.where(mask(i, j, lengths), first[i, j], 0), "kept")
    return ms.Workload([a, b, c, lengths], [ms.ops.matmul(kept, c, name="second")])


def skipping(workload, *stages):
    schedule = ms.Schedule(workload)
    for stage in stages:
        schedule.skip_masked(stage)
    return schedule


def loops_of(schedule):
    tree = ms.build(schedule).passes["tighten_bounds"]
    return [line.strip() for line in str(tree).splitlines() if line.strip().startswith("for ")]


MASKS = {
    "causal": lambda i, j, lengths: j <= i,
    "banded": lambda i, j, lengths: (j <= i + 1) & (i - j < 3),
    "near": lambda i, j, lengths: abs(i - j) < 3,
    "block-diagonal": lambda i, j, lengths: i // 4 == j // 4,
    "lengths": lambda i, j, lengths: j < lengths[i],
}


@pytest.mark.parametrize("mask", MASKS)
def test_finite_inputs_keep_their_results(mask):
    schedule = skipping(masked_product(MASKS[mask]), "second")
    assert_right(schedule)
    assert_right_on_gpu(schedule)


def test_a_mask_bounds_the_loops_of_both_products():
    loops = loops_of(skipping(masked_product(MASKS["causal"]), "second"))
    assert sum("+ 1" in loop for loop in loops) >= 3, loops


@pytest.mark.parametrize("mask", ["near", "block-diagonal"])
def test_a_mask_with_two_edges_leaves_no_test_in_the_loops(mask):
    schedule = skipping(masked_product(MASKS[mask]), "second")
    tree = str(ms.build(schedule).passes["tighten_bounds"])
    second_product = tree[tree.rindex("registers") :]
    assert "if " not in second_product


def test_a_length_from_data_bounds_the_loops_of_both_products():
    loops = loops_of(skipping(masked_product(MASKS["lengths"]), "second"))
    assert sum("lengths[" in loop for loop in loops) >= 3, loops


def test_a_product_skips_the_totals_that_an_inlined_mask_discards():
    schedule = ms.Schedule(masked_product(MASKS["causal"]))
    schedule.reverse_compute_inline("kept")
    assert "if i1 < i0 + 1:" in ms.build(schedule).passes["loop_nests"]
    assert_right(schedule)


def test_a_sliding_window_misses_no_step_for_a_discarded_total():
    x, k = ms.placeholder((3, 12)), ms.reduce_axis(3)
    doubled = ms.compute(x.shape, lambda i, j: x[i, j] * 2, "doubled")
    sums = ms.compute((10,), lambda j: ms.sum(doubled[k, j] * doubled[k, j + 2], k), "sums")
    late = ms.compute((10,), lambda j: ms.where(j >= 4, sums[j], 0), "late")
    schedule = ms.Schedule(ms.Workload([x], [late]))
    schedule.reverse_compute_inline("late")
    columns, terms = schedule.get_loops("sums")
    schedule.reorder(terms, columns)
    schedule.compute_at("doubled", columns)
    schedule.slide("doubled")
    assert_right(schedule)


def test_a_skipped_term_hides_a_nan():
    workload = masked_product(MASKS["causal"])
    a, b, c, lengths = small_integers(workload)
    c[-1] = np.nan
    result = ms.build(skipping(workload, "second"))(a, b, c, lengths)
    assert np.isnan(result).any(axis=1).tolist() == [False] * 11 + [True]


def test_a_convolution_may_skip_its_padding():
    workload = ms.Workload.from_op("conv1d", length=9, in_channels=2, out_channels=3, padding=2)
    assert_right(skipping(workload, ms.Schedule(workload).get_stages()[-1].name))


def test_the_rules_skip_padding_only_outside_the_register_tile():
    sizes = {"height": 7, "width": 7, "in_channels": 8, "out_channels": 16}
    workload = ms.Workload.from_op("conv2d", **sizes, kernel=3, padding=1)
    schedule = likeliest_schedule(ms.design_space(workload, AVX2))
    assert str(schedule.trace).count("skip_masked") == 1
    assert any("max" in loop and "min" in loop for loop in loops_of(schedule))
    assert_right(schedule)


def test_the_estimate_counts_what_both_products_skip():
    def estimate(*skipped):
        schedule = skipping(masked_product(MASKS["causal"], 256), *skipped)
        return as_candidate(schedule, AVX2).features.estimate

    unmasked = ms.Schedule(masked_product(lambda i, j, lengths: lengths[j] != 0, 256))
    whole = as_candidate(unmasked, AVX2).features.estimate
    assert [estimate() / whole, estimate("second") / whole] == pytest.approx([0.75, 0.5], abs=0.1)


def test_a_row_that_is_all_masked_must_stay_nan():
    x = ms.placeholder((6, 6))
    logits = ms.compute(x.shape, lambda i, j: ms.where(j < i, x[i, j], -math.inf))
    workload = ms.Workload([x], [ms.ops.softmax(logits)])
    with pytest.raises(ms.ScheduleError, match="no comparison of indices"):
        skipping(workload, "softmax_sum")
    schedule = ms.Schedule(workload)
    *_, sums = schedule.stream("softmax_sum", 4)
    schedule.skip_masked(sums)
    schedule.skip_masked("softmax_sum")
    assert_right(schedule)


def test_a_factor_that_finite_inputs_can_make_infinite_is_not_skipped():
    a, b, k = ms.placeholder((6, 6)), ms.placeholder((6,)), ms.reduce_axis(6)
    y = ms.compute((6,), lambda i: ms.sum(ms.where(k <= i, a[i, k], 0) * (1 / b[k]), k), "y")
    with pytest.raises(ms.ScheduleError, match="no comparison of indices"):
        skipping(ms.Workload([a, b], [y]), "y")


def test_a_prepared_stage_is_computed_whatever_the_first_call_uses():
    w, length = ms.placeholder((40,), name="w", constant=True), ms.placeholder((), "int32")
    doubled = ms.compute((40,), lambda i: w[i] * 2)
    y = ms.compute((40,), lambda i: ms.where(i < length[()], doubled[i], 0))
    kernel = ms.build(ms.Schedule(ms.Workload([w, length], [y]))).bind(w=np.ones(40, "float32"))
    assert [kernel(np.array(n, "int32")).sum() for n in (3, 30)] == [6, 60]


@pytest.mark.parametrize(
    ("mask", "skips"), [(MASKS["causal"], True), (lambda i, j, _: j > 1, False)]
)
def test_the_rule_skips_only_what_saves_much(mask, skips):
    schedule = likeliest_schedule(ms.design_space(masked_product(mask, 64)))
    assert ("skip_masked" in str(schedule.trace)) == skips
    assert_right(schedule)
