"""The checker passes what the language allows, and nothing else."""

from contextlib import suppress

import numpy as np
import pytest

import metasched as ms
from metasched.runner.checker import Expectation
from metasched.runner.data import make_example
from support.workloads import elementwise, gather, over_rows, ragged_rows


@pytest.mark.parametrize("length", [7, 4096, 1 << 20])
def test_one_dropped_term_fails(length):
    example = make_example(over_rows(ms.sum, (3, length)), None, {}, 0)
    (a,) = example.inputs
    assert example.expectation.mismatch(a.sum(1)) is None
    assert "3 of 3 elements wrong" in example.expectation.mismatch(a[:, 1:].sum(1))


def test_any_order_of_a_float_sum_passes():
    a = np.random.default_rng(0).normal(size=(5, 999)).astype("float32")
    expectation = Expectation(over_rows(ms.sum, a.shape), [a])
    for total in (a.sum(1), a.cumsum(1)[:, -1], np.sort(a).cumsum(1)[:, -1]):
        assert expectation.mismatch(total) is None
    assert expectation.mismatch(a.sum(1) + 1)


def test_a_transcendental_may_err_by_4_ulp_and_not_by_8():
    x = np.linspace(-3, 3, 50, dtype="float32")
    expectation, exact = (
        Expectation(elementwise(ms.exp, x.shape), [x]),
        np.exp(x.astype(float)).astype("float32"),
    )
    assert expectation.mismatch(exact + 3 * np.spacing(exact)) is None
    assert expectation.mismatch(exact + 12 * np.spacing(exact))


def test_argmax_must_give_the_first_of_an_exact_tie():
    a = np.float32([[1, 5, 0, 5]])
    expectation = Expectation(over_rows(ms.argmax, a.shape), [a])
    verdicts = [expectation.mismatch((np.int64([index]), np.float32([5]))) for index in range(4)]
    assert [verdict is None for verdict in verdicts] == [False, True, False, False]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_an_unwritten_output_fails(dtype):
    example = make_example(elementwise(lambda x: x, (9,), dtype), None, {}, 0)
    out = example.inputs[0].copy()
    example.expectation.poison([out])
    assert "9 of 9 elements wrong" in example.expectation.mismatch(out)


def test_data_that_makes_the_result_nan_is_drawn_again():
    (x,) = make_example(elementwise(ms.log, (99,)), None, {}, 0).inputs
    assert (x > 0).all()


def test_values_steer_the_data():
    _, lengths = make_example(ragged_rows(), None, {"n": 500, "m": 4}, 0).inputs
    assert set(lengths) == {0, 1, 2, 3, 4}


@pytest.mark.large
def test_data_that_breaks_a_bound_is_an_error_before_any_trial():
    table = np.zeros((10, 3), "float32")
    for workload, inputs in [(gather(values=(0, 99)), None), (gather(), [table, np.full(6, 10)])]:
        with pytest.raises(ms.BoundsError, match="tuning data for input 'picks'"):
            ms.tune(workload, trials=1, inputs=inputs, seed=0)
    assert ms.tune(gather(), trials=1, inputs=[table, np.full(6, 9)]).kernel.tuned


def last_nonzero(length):
    last = ms.reducer(lambda a, b: ms.where(b != 0, b, a), 0, check=False)
    return over_rows(last, (1, length))


def test_a_reducer_that_is_not_commutative_is_held_to_its_order():
    expectation = Expectation(last_nonzero(5), [np.float32([[1, 3, 0, 2, 0]])])
    assert expectation.mismatch(np.float32([2])) is None
    assert expectation.mismatch(np.float32([3]))


def test_tuning_warns_of_a_reducer_that_is_not_commutative():
    warns = pytest.warns(ms.TuningWarning, match=r"not commutative: f\(.*position")
    with warns as caught, suppress(ms.TuningError):  # The one candidate may well be wrong.
        ms.tune(last_nonzero(5), trials=1, database=":memory:")
    assert [each.filename for each in caught] == [__file__]


def test_either_of_two_tied_terms_passes_without_the_test_of_the_laws():
    largest = ms.reducer(lambda a, b: ms.where(abs(b) > abs(a), b, a), 0, check=False)
    expectation = Expectation(over_rows(largest, (1, 3)), [np.float32([[-3, 1, 3]])])
    assert not any(expectation.mismatch(np.float32([winner])) for winner in (-3, 3))
