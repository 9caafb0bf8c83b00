"""What `top_k` means: its reference, its JSON, and what tuning accepts as its result."""

import json

import numpy as np
import pytest

import metasched as ms
from metasched.ir.bounds.safety import obligations
from metasched.messages.additions import unreadable_marks
from metasched.runner.checker import Expectation
from metasched.runner.sampling import cell_shapes

NAN, INF = np.nan, np.inf


def top_k(shape, k, dtype="float32", **options):
    x = ms.placeholder(shape, dtype, "x")
    return ms.Workload([x], ms.ops.top_k(x, k, **options))


@pytest.mark.parametrize(
    ("largest", "order"), [(True, [1, 5, 3, 0, 7, 2, 4, 6]), (False, [6, 2, 4, 0, 7, 3, 1, 5])]
)
def test_ties_keep_their_order_and_nan_is_greatest(largest, order):
    x = np.array([1, NAN, 0.0, INF, -0.0, -NAN, -INF, 1], np.float32)
    values, indices = top_k((8,), 8, largest=largest).reference(x)
    assert indices.tolist() == order
    assert values.tobytes() == x[order].tobytes()


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_the_sorts_agree_with_numpy(axis):
    x = ms.placeholder((70, 50, 40), "int8")
    array = np.random.default_rng(0).integers(-128, 128, x.shape, np.int8)
    outputs = ms.ops.sort(x, axis), ms.ops.argsort(x, axis, descending=True)
    values, indices = ms.Workload([x], outputs).reference(array)
    assert np.array_equal(values, np.sort(array, axis))
    assert np.array_equal(indices, np.argsort(~array, axis, kind="stable"))


def test_a_narrow_float_is_rounded_before_it_is_ranked():
    x = ms.placeholder((2,), "float16")
    workload = ms.Workload([x], ms.top_k((2,), lambda i: x[i] + 1000))
    assert workload.reference(np.array([0.01, 0.02], np.float16))[1].tolist() == [0, 1]


def test_a_call_with_fewer_terms_than_k_gives_them_all():
    workload = top_k((ms.dim("n"),), 5)
    for length in (0, 3, 9):
        x = np.arange(length, dtype=np.float32)
        assert ms.build(ms.Schedule(workload))(x)[1].tolist() == list(range(length))[::-1][:5]


@pytest.mark.parametrize("length", [100, ms.dim("n")])
def test_reading_by_the_indices_needs_no_check(length):
    x, shorter = ms.placeholder((length,)), ms.placeholder((length - 1,))
    _, indices = ms.ops.top_k(x, 5)
    same, other = (ms.compute(indices.shape, lambda r, t=t: t[indices[r]]) for t in (x, shorter))
    assert not obligations(same.definition)
    assert obligations(other.definition)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 9}, "cannot keep 9 of 8"),
        ({"k": -1}, "must lie in"),
        ({"k": 2.5}, "integer or a dim"),
        ({"k": 2, "axis": 1}, "no axis 1"),
        ({"k": 2, "largest": "yes"}, "True or False"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ms.WorkloadError, match=message):
        top_k((8,), **options)


def test_json_keeps_it_and_older_workers_do_not_get_it():
    workload = top_k((3, ms.dim("n")), ms.dim("k"), largest=False)
    twin = ms.Workload.from_json(workload.to_json())
    assert (twin.key, str(twin)) == (workload.key, str(workload))
    assert "top_k[i0, rank] = smallest(x[i0, i1] for i1 in 0..n)[rank]" in str(twin)
    assert any(mark in workload.to_json() for mark in unreadable_marks("0.1.0"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rank_axis": None}, "have a rank_axis"),
        ({"kind": "argmax"}, "have a rank_axis"),
        ({"rank_axis": 2}, "one of the stage's 2 axes"),
        ({"rank_axis": 0}, "cannot use its axis of ranks"),
        ({"axes": []}, "one axis of terms"),
    ],
)
def test_a_malformed_ranking_in_json_is_refused(change, message):
    document = json.loads(top_k((3, 8), 5).to_json())
    document["stages"][0]["reduction"] |= change
    with pytest.raises(ms.WorkloadError, match=message):
        ms.Workload.from_json(json.dumps(document))


def test_json_cannot_have_more_ranks_than_terms():
    text = top_k((3, 8), 5).to_json().replace('"int64",5', '"int64",9')
    with pytest.raises(ms.WorkloadError, match="more ranks than terms"):
        ms.Workload.from_json(text)


@pytest.mark.parametrize(
    ("indices", "is_allowed"),
    [
        ([1, 3, 5, 0, 4], True),
        ([3, 5, 1, 0, 4], True),
        ([1, 3, 3, 0, 4], False),
        ([1, 2, 5, 0, 4], False),
        ([1, 3, 5, 4, 0], False),
        ([1, 3, 0, 5, 4], False),
    ],
)
def test_only_near_ties_of_inexact_terms_may_swap(indices, is_allowed):
    x = ms.placeholder((7,))
    _, best = ms.top_k((7,), lambda i: ms.where(x[i] > 0, ms.exp(x[i]), x[i]), 5)
    array = np.array([0, 1, -5, 1.0000001, 0, 1, -1], np.float32)
    problem = Expectation(ms.Workload([x], [best]), [array]).mismatch(np.array(indices))
    assert (problem is None) == is_allowed, problem


def test_exact_ties_among_inexact_terms_keep_their_order():
    x = ms.placeholder((3,))
    _, best = ms.top_k((3,), lambda i: ms.where(i == 1, ms.exp(x[i]), x[i]))
    expectation = Expectation(ms.Workload([x], [best]), [np.array([np.e, 1, np.e], np.float32)])
    assert expectation.mismatch(np.array([0, 2, 1])) is None
    assert "does not win" in expectation.mismatch(np.array([2, 1, 0]))


def test_a_large_ranking_is_checked_in_cells_of_whole_rows():
    x = ms.placeholder((1 << 12, 1 << 14))
    assert cell_shapes(ms.Workload([x], [ms.ops.argsort(x)]), {})[0][1] == 1 << 14
    x = ms.placeholder((6, 40))
    workload = ms.Workload([x], [ms.top_k(x.shape, lambda i, j: ms.tanh(x[i, j]), 8)[1]])
    array = np.random.default_rng(0).integers(0, 4, x.shape).astype(np.float32)
    expectation, indices = Expectation(workload, [array], cells=[(2, 4)]), workload.reference(array)
    assert expectation.mismatch_elsewhere([indices]) is None
    indices[3, 5] = indices[3, 6]
    assert expectation.mismatch_elsewhere([indices])
