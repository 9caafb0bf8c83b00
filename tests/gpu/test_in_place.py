"""Updates in place, of arrays on the GPU and on the host."""

import numpy as np
import pytest

import metasched as ms
from support.checking import small_integers
from support.device_arrays import Foreign
from support.workloads import momentum_step

STEP = momentum_step(300)


@pytest.mark.parametrize("placed", [Foreign, np.array])
def test_the_arguments_are_the_results(placed):
    kernel, (w, g, v) = ms.compile(STEP, "cuda"), small_integers(STEP)
    held = [placed(w), placed(v)]
    for _ in range(2):
        w, v, _ = STEP.reference(w, g, v)
        results = kernel(held[0], g, held[1])
        assert results[0] is held[0] and results[1] is held[1]
        np.testing.assert_equal([x.numpy() if placed is Foreign else x for x in held], [w, v])


def test_an_input_that_overlaps_is_read_as_it_was():
    kernel, (w, _, v) = ms.compile(STEP, "cuda"), small_integers(STEP)
    both = Foreign(w)
    kernel(both, both, Foreign(v))
    np.testing.assert_equal(both.numpy(), STEP.reference(w, w, v)[0])
    with pytest.raises(ms.ArgumentError, match="overlap"):
        kernel(both, v, both)


def test_a_profile_changes_no_argument():
    w, g, v = small_integers(STEP)
    held = Foreign(w)
    ms.compile(STEP, "cuda").profile(held, g, v, runs=1)
    np.testing.assert_equal(held.numpy(), w)


def test_a_candidate_passes_the_check():
    schedule = ms.compile(STEP, "cuda").schedule
    assert ms.measure(schedule, "cuda").error is None
