"""What the rules make of recurrences."""

import random
import re

import numpy as np
import pytest

import metasched as ms
from support.recurrences import EXAMPLES, iir_filter, network, selective_scan

TARGET = "cpu/x86-64-v3/threads=2"


@pytest.mark.parametrize("make", EXAMPLES)
def test_sampled_schedules_agree_with_the_reference(make):
    example = make()
    arrays, space = example.arrays(), ms.design_space(example.workload, "cpu")
    expected = example.workload.reference(*arrays)
    for schedule in (space.derive({}), space.sample(1)):
        given = ms.build(schedule)(*arrays)
        for pair in zip(
            *(x if isinstance(x, tuple) else [x] for x in (given, expected)), strict=True
        ):
            np.testing.assert_allclose(*pair, rtol=2e-4, atol=2e-5)


def untuned(example):
    return ms.design_space(example.workload, TARGET).derive({})


def test_a_selective_scan_stores_no_state_for_each_step():
    text = str(untuned(selective_scan(4096, 1536, 16)))
    assert "ssm: global [1, " in text
    assert text.index("parallel(") < text.index("range(4096)")


def test_a_filter_has_a_channel_in_each_lane():
    assert re.search(r"global \[1, \d, 3, 8\]", str(untuned(iir_filter(1000, 64, 3))))


def test_threads_take_parts_of_a_batch_unless_the_weights_outgrow_their_caches():
    small, large = (str(untuned(network(100, 32, units))) for units in (128, 2048))
    assert small.index("parallel(2)") < small.index("range(100)")
    assert "parallel(" in large[large.index("range(100)") :]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_product_that_follows_the_steps_copies_nothing_of_their_state(dtype):
    wide = "int32" if dtype == "int8" else dtype
    x, w = ms.placeholder((3, 40, 64), dtype), ms.placeholder((3, 48, 64), dtype)

    def step(t, h):
        new, k = ms.compute(h.shape, lambda i, j: h[i, j] + x[t, i, j]), ms.reduce_axis(64)
        return new, ms.compute(
            (48, 40), lambda i, j: ms.sum(new[j, k].astype(wide) * w[t, i, k], k)
        )

    _, y = ms.recurrence(3, step, ms.compute((40, 64), lambda i, j: x[0, i, j]))
    for target in ("cpu/x86-64-v3", "cpu/sapphirerapids"):
        space = ms.design_space(ms.Workload([x, w], [y]), target)
        for rng in (None, *map(random.Random, range(3))):
            space.derive({}, rng)


def test_a_result_with_large_weights_is_computed_for_all_steps_at_once():
    x, w = ms.placeholder((50, 1, 64)), ms.placeholder((64, 5000), constant=True)

    def step(t, h):
        new = ms.compute(h.shape, lambda b, j: ms.tanh(h[b, j] + x[t, b, j]))
        return new, ms.ops.matmul(new, w, name="logits")

    _, logits = ms.recurrence(50, step, ms.compute((1, 64), lambda b, j: 0.0))
    schedule = ms.design_space(ms.Workload([x, w], [logits]), TARGET).derive({})
    assert "\n# logits" in str(schedule)
