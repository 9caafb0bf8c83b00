"""Outputs that map the same inputs share one loop."""

import pytest

import metasched as ms
from metasched.search.untuned import likeliest_schedule
from support.checking import assert_samples_right


def momentum_step(shape=(37, 50), in_place=True):
    weight, gradient, speed = (ms.placeholder(shape, name=name) for name in ("w", "g", "v"))
    faster = ms.compute(shape, lambda *at: 2 * speed[at] + gradient[at], "faster")
    moved = ms.compute(shape, lambda *at: weight[at] - (2 * speed[at] + gradient[at]), "moved")
    updates = {faster: speed, moved: weight} if in_place else {}
    return ms.Workload([weight, gradient, speed], [faster, moved], in_place=updates)


def steps_of(workload, target):
    return str(likeliest_schedule(ms.design_space(workload, target)).trace)


@pytest.mark.parametrize("target", ["cpu/x86-64-v3", "cuda/sm_90"])
@pytest.mark.parametrize("in_place", [False, True])
def test_they_are_joined_and_no_input_is_copied(target, in_place):
    schedule = likeliest_schedule(ms.design_space(momentum_step(in_place=in_place), target))
    assert "compute_with" in str(schedule.trace)
    assert "_old" not in str(schedule)


def test_outputs_that_share_nothing_stay_apart():
    a, b = ms.placeholder((64,), name="a"), ms.placeholder((64,), name="b")
    outputs = [ms.compute((64,), lambda i, x=x: x[i] + 1, f"{x.name}1") for x in (a, b)]
    assert "compute_with" not in steps_of(ms.Workload([a, b], outputs), "cpu/x86-64-v3")


def test_samples_are_right():
    assert_samples_right(momentum_step())
