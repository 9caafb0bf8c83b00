import numpy as np
import pytest

import metasched as ms
from metasched.messages.additions import WORKER_VERSION, unreadable_marks
from metasched.runner.checker import Expectation, ordered_reducer
from support.workloads import over_rows


def last_nonzero(a, b):
    return ms.where(b != 0, b, a)


def test_the_error_for_a_reducer_that_only_does_not_commute_names_the_flag():
    with pytest.raises(ms.WorkloadError, match=r"not commutative.*commutative=False"):
        ms.reducer(last_nonzero, 0)
    with pytest.raises(ms.WorkloadError, match=r"not commutative.*check=False"):
        ms.reducer(lambda a, b: a - b, 0)


@pytest.mark.parametrize(
    ("combine", "problem"),
    [
        (lambda a, b: a - b, "not associative"),
        (lambda a, b: a, r"f\(identity, x\)"),
        (lambda a, b: b, r"f\(x, identity\)"),
    ],
)
def test_the_other_laws_still_hold(combine, problem):
    with pytest.raises(ms.WorkloadError, match=problem):
        ms.reducer(combine, 0, commutative=False)


def test_the_flag_is_in_the_json_and_the_key_only_when_false():
    plain = over_rows(ms.reducer(last_nonzero, 0, check=False), (1, 5))
    ordered = over_rows(ms.reducer(last_nonzero, 0, commutative=False), (1, 5))
    assert "commutative" not in plain.to_json()
    assert ms.Workload.from_json(ordered.to_json()).key == ordered.key != plain.key
    assert any(mark in ordered.to_json() for mark in unreadable_marks("0.1.0"))
    assert not unreadable_marks(WORKER_VERSION)
    assert ordered_reducer(plain)
    assert not ordered_reducer(ordered)


def test_the_order_is_row_major_over_the_listed_axes():
    x, i, j = ms.placeholder((2, 2)), ms.reduce_axis(2), ms.reduce_axis(2)
    last = ms.reducer(last_nonzero, 0, commutative=False)
    outputs = [ms.compute((), lambda axes=axes: last(x[i, j], axes)) for axes in ([i, j], [j, i])]
    assert ms.Workload([x], outputs).reference(np.float32([[1, 2], [3, 0]])) == (3, 2)


def test_the_checker_lets_only_the_first_of_two_ties_win():
    largest = ms.reducer(lambda a, b: ms.where(abs(b) > abs(a), b, a), 0, commutative=False)
    expectation = Expectation(over_rows(largest, (1, 3)), [np.float32([[-3, 1, 3]])])
    assert expectation.mismatch(np.float32([-3])) is None
    assert expectation.mismatch(np.float32([3]))
