import json
import pickle

import numpy as np
import pytest

import metasched as ms
from metasched.messages.additions import unreadable_marks
from support.checking import small_integers
from support.workloads import momentum_step

X, OTHER = ms.placeholder((4,), name="x"), ms.placeholder((4,), name="c", constant=True)
Y, Z = (ms.compute((4,), lambda i: X[i] + OTHER[i], name) for name in "yz")
SHORT, WIDE = ms.compute((3,), lambda i: X[i]), ms.compute((4,), lambda i: X[i].astype("float64"))


def test_json_and_key_hold_it_only_when_it_is_used():
    plain, empty, used = (ms.Workload([X, OTHER], [Y], in_place=x) for x in (None, {}, {Y: X}))
    assert "in_place" not in plain.to_json() == empty.to_json()
    assert used.key != plain.key
    assert pickle.loads(pickle.dumps(used)).key == used.key
    assert any(mark in used.to_json() for mark in unreadable_marks("0.1.0+winograd"))
    assert "in place of x" in str(used)


def test_consent_to_winograd_is_dropped_alone():
    workload = ms.Workload([X, OTHER], [Y], winograd=True, in_place={Y: X})
    assert workload.without_winograd.in_place == {Y: X}


@pytest.mark.parametrize(
    ("in_place", "cause"),
    [
        ([(Y, X)], "must be a dict"),
        ({X: Y}, "not among the workload's outputs"),
        ({Y: "x"}, "not among the workload's inputs"),
        ({Y: OTHER}, "is constant"),
        ({Y: X, Z: X}, "'y' updates it already"),
        ({SHORT: X}, r"shape is \(3,\)"),
        ({WIDE: X}, "is float64"),
    ],
)
def test_refusals(in_place, cause):
    with pytest.raises(ms.WorkloadError, match=cause):
        ms.Workload([X, OTHER], [Y, Z, SHORT, WIDE], in_place=in_place)


@pytest.mark.parametrize("pairs", [[[0]], [[1, 0]], [[0, 2]], [[0, 0], [0, 0]], [[0, 1]], {}])
def test_bad_json(pairs):
    document = json.loads(ms.Workload([X, OTHER], [Y]).to_json()) | {"in_place": pairs}
    with pytest.raises(ms.WorkloadError):
        ms.Workload.from_json(json.dumps(document))


def test_the_reference_changes_no_argument():
    workload = momentum_step(5)
    arrays = small_integers(workload)
    workload.reference(*arrays)
    np.testing.assert_equal(arrays, small_integers(workload))
