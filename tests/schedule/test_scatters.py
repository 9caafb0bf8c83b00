"""Scatters, from the language to a CPU's code."""

import json

import numpy as np
import pytest

import metasched as ms
from metasched.ir.reference import scatters
from metasched.runner.checker import Expectation
from support.checking import assert_right

RNG = np.random.default_rng(0)
INDEX = RNG.integers(0, 11, 50, np.int32)
ROWS = RNG.integers(-3, 4, (50, 12)).astype(np.float32)
START = RNG.integers(-3, 4, (11, 12)).astype(np.float32)


def row_scatter(reducer=ms.sum, updates=50):
    index = ms.placeholder(updates, "int32", "index")
    x, start = ms.placeholder((updates, 12), name="x"), ms.placeholder((11, 12), name="start")
    y = ms.scatter(start, x.shape, lambda k, d: ((index[k], d), x[k, d]), reducer, name="y")
    return ms.Workload([index, x, start], [y])


def counted(term, updates=50, bins=11, dtype="int32"):
    """`term(index, weight, b, k)` is the reduction."""
    index, weight = ms.placeholder(updates, dtype, "index"), ms.placeholder(updates, name="weight")
    k = ms.reduce_axis(updates)
    y = ms.compute(bins, lambda b: term(index[k], weight[k], b, k), "y")
    return ms.Workload([index, weight], y)


def weighted(at, weight, b, k):
    return ms.sum(weight, k, where=at == b)


@pytest.mark.parametrize(
    ("reducer", "ufunc"),
    [(ms.sum, np.add), (ms.prod, np.multiply), (ms.max, np.maximum), (ms.min, np.minimum)],
)
def test_a_reducer_combines_the_updates_into_the_target(reducer, ufunc):
    workload, expected = row_scatter(reducer), START.copy()
    ufunc.at(expected, INDEX, ROWS)
    np.testing.assert_equal(workload.reference(INDEX, ROWS, START), expected)
    np.testing.assert_equal(ms.build(ms.Schedule(workload))(INDEX, ROWS, START), expected)


def test_without_a_reducer_the_last_update_wins():
    workload, expected = row_scatter(None), START.copy()
    for at, row in zip(INDEX, ROWS, strict=True):
        expected[at] = row
    np.testing.assert_equal(workload.reference(INDEX, ROWS, START), expected)
    schedule = ms.Schedule(workload)
    k, _, d = schedule.get_loops("y")
    schedule.vectorize(d)
    assert_right(schedule, INDEX, ROWS, START)
    with pytest.raises(ms.ScheduleError, match="without a reducer"):
        schedule.rfactor(schedule.split(k, [2, None])[0])


def test_a_cache_of_half_floats_is_written_at_a_position():
    cache, new = ms.placeholder((2, 9, 8), "float16"), ms.placeholder((2, 3, 8), "float16")
    position = ms.placeholder((), "int64")
    y = ms.scatter(cache, new.shape, lambda h, t, d: ((h, position[()] + t, d), new[h, t, d]))
    kernel = ms.build(ms.Schedule(ms.Workload([cache, new, position], [y])))
    old, fresh = np.zeros((2, 9, 8), np.float16), RNG.random((2, 3, 8)).astype(np.float16)
    np.testing.assert_equal(kernel(old, fresh, 6), np.concatenate([old[:, :6], fresh], 1))
    with pytest.raises(ms.BoundsError, match="the index is 9 at t = 2"):
        kernel(old, fresh, 7)


def test_an_index_may_hold_a_reduction_and_a_value_may_be_a_tuple():
    x, d = ms.placeholder((50, 12)), ms.reduce_axis(12)
    both = ms.reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), (0, 0))
    ys = ms.scatter(12, 50, lambda k: (ms.argmax(x[k, d], d)[0], (1, x[k, 0])), both)
    counts, sums = ms.build(ms.Schedule(ms.Workload([x], ys)))(ROWS)
    np.testing.assert_equal(counts, np.bincount(ROWS.argmax(1), minlength=12))
    np.testing.assert_equal(sums, np.bincount(ROWS.argmax(1), ROWS[:, 0], 12))


@pytest.mark.parametrize("bad", [-1, 11])
def test_a_bad_index_is_named_before_anything_is_written(bad):
    workload, index = row_scatter(), INDEX.copy()
    index[37] = bad
    named = rf"writes y\[int64\(index\[k\]\), d\].* is {bad} at k = 37, where index\[37\] = {bad}"
    out = np.full_like(START, 7)
    with pytest.raises(ms.BoundsError, match=named):
        ms.build(ms.Schedule(workload))(index, ROWS, START, out=out)
    assert (out == 7).all()
    with pytest.raises(ms.BoundsError, match=named):
        workload.reference(index, ROWS, START)


def test_an_empty_target_takes_no_update_but_where_excludes_one():
    index = ms.placeholder(3, "int32")
    y = ms.scatter(ms.dim("n"), 3, lambda k: (index[k], 1), ms.sum, where=lambda k: index[k] >= 0)
    workload = ms.Workload([index], [y])
    for run in (workload.reference, ms.build(ms.Schedule(workload))):
        assert run(np.int32([1, -1, 1]), dims={"n": 2}).tolist() == [0, 2]
        with pytest.raises(ms.BoundsError):
            run(np.int32([-1, 0, -1]), dims={"n": 0})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda i: ms.scatter(4, 3, lambda k: i[k]), "must give a pair"),
        (lambda i: ms.scatter((4, 4), 3, lambda k: (i[k], 1)), "rank 2, but an update has 1"),
        (lambda i: ms.scatter(4, 3, lambda k: (i[k] / 2, 1)), "must be an integer"),
        (lambda i: ms.scatter(4, 3, lambda k: (k + 2, 1)), "where= can exclude an update"),
        (lambda i: ms.scatter(i, 3, lambda k: (i[k], 0.5)), "convert it with .astype"),
        (lambda i: ms.scatter(4, 3, lambda k: (i[k], (1, 2))), "has one value"),
        (lambda i: ms.scatter(4, 3, lambda k: (i[k], 1), ms.argmax), "reducer is ms.sum"),
        (lambda i: ms.scatter(4, 3, lambda k: (i[k], 1), "add"), "reducer is ms.sum"),
        (lambda i: ms.scatter(4, 3, lambda k: (i[k], 1), sum), "reducer is ms.sum"),
        (lambda i: ms.scatter(4, 3, lambda k: (i[k], 1), where=True), "needs a function"),
    ],
)
def test_a_mistake_is_explained(make, message):
    with pytest.raises(ms.WorkloadError, match=message):
        make(ms.placeholder(3, "int32"))


def test_json_and_text_hold_the_scatter():
    workload = row_scatter(None)
    again = ms.Workload.from_json(workload.to_json())
    assert again.key == workload.key != row_scatter().key
    formula = "y[b, d] = last(start[b, d], then x[k, d] for k in 0..50 if int64(index[k]) == b)"
    assert formula in str(again)
    document = json.loads(workload.to_json())
    stage = document["stages"][0]
    stage["reduction"]["scatter"]["indices"] = stage["axes"][::-1]
    with pytest.raises(ms.WorkloadError, match="cannot use an axis that they address"):
        ms.Workload.from_json(json.dumps(document))


def test_private_copies_take_the_target_once():
    schedule = ms.Schedule(row_scatter())
    copies = schedule.rfactor(schedule.split(schedule.get_loops("y")[0], [3, None])[0], 0)
    schedule.parallel(schedule.get_loops(copies)[0])
    assert_right(schedule, INDEX, ROWS, START)


def test_a_scattered_loop_outside_the_updates_partitions_the_output():
    schedule = ms.Schedule(row_scatter(None))
    k, b, _ = schedule.get_loops("y")
    part, _ = schedule.split(b, [3, None])
    schedule.reorder(part, k)
    schedule.parallel(part)
    assert_right(schedule, INDEX, ROWS, START)


def test_a_solved_loop_is_not_fused_with_another():
    schedule = ms.Schedule(row_scatter())
    with pytest.raises(ms.ScheduleError, match="would mix a scattered axis"):
        schedule.fuse(*schedule.get_loops("y")[1:])


SPELLINGS = [
    weighted,
    lambda at, weight, b, k: ms.max(weight, k, where=(weight < 2) & (b + 1 == at)),
    lambda at, weight, b, k: ms.sum(ms.where(at != b, 0, weight * b), k),
    lambda at, weight, b, k: ms.sum(at == b.astype("int32"), k),
    lambda at, weight, b, k: ms.argmin(weight, k, where=(at * 0.5 == b) & (b != 1)),
]


@pytest.mark.parametrize("term", SPELLINGS)
def test_a_comparison_with_an_axis_becomes_a_scatter_that_ignores_other_values(term):
    schedule = ms.Schedule(counted(term))
    schedule.scatter("y")
    assert_right(schedule, INDEX * 2 - 5, ROWS[:, 0].copy())


@pytest.mark.parametrize("term", SPELLINGS)
def test_the_quick_reference_agrees_with_the_one_that_visits_every_pair(term, monkeypatch):
    workload, arrays = counted(term), (INDEX * 2 - 5, ROWS[:, 0].copy())
    expected = workload.reference(*arrays)
    assert any(map(scatters.is_scatter, workload.definitions))
    monkeypatch.setattr(scatters, "BOX_POINTS", 4)
    np.testing.assert_equal(workload.reference(*arrays), expected)
    assert Expectation(workload, arrays).mismatch(expected) is None


def test_a_product_with_a_comparison_stays_as_it_is():
    """An infinity that matches no `b` makes every sum NaN."""
    schedule = ms.Schedule(counted(lambda at, weight, b, k: ms.sum(weight * (at == b), k)))
    with pytest.raises(ms.ScheduleError, match=r"where=\(X\[k\] == b\)"):
        schedule.scatter("y")


def test_the_checks_and_the_reference_take_each_edge_of_a_graph_once():
    """For each pair of an edge and a node, either would take hours."""
    nodes = edges = 1 << 19
    x, e = ms.placeholder(nodes, "int32"), ms.reduce_axis(edges)
    source, destination = ms.placeholder(edges, "int32"), ms.placeholder(edges, "int32")
    y = ms.compute(nodes, lambda v: ms.sum(x[source[e]], e, where=destination[e] == v), "y")
    schedule = ms.Schedule(ms.Workload([x, source, destination], [y]))
    schedule.scatter("y")
    values, starts, ends = RNG.integers(0, nodes, (3, nodes), np.int32)
    expected = np.bincount(ends, values[starts], nodes)
    np.testing.assert_equal(ms.build(schedule)(values, starts, ends), expected)
    np.testing.assert_equal(schedule.workload.reference(values, starts, ends), expected)


def test_a_long_sum_keeps_its_bound():
    """One running total would lose every term after the first."""
    schedule = ms.Schedule(counted(weighted, ms.dim("n"), 3))
    schedule.scatter("y")
    index, weight = np.arange(1 << 21, dtype=np.int32) // 2 % 2, np.ones(1 << 21, np.float32)
    weight[[0, 2]] = 1 << 25
    expected = [(1 << 25) + (1 << 20), (1 << 25) + (1 << 20), 0]
    np.testing.assert_allclose(ms.build(schedule)(index, weight), expected, 1e-4)


def test_the_checker_lets_a_rounded_index_go_either_way_but_no_further():
    x = ms.placeholder(1)
    y = ms.scatter(4, 1, lambda k: (ms.exp(x[k]).astype("int32"), 1), ms.sum)
    expectation = Expectation(ms.Workload([x], [y]), [np.float32([np.log(2)])])
    allowed = [expectation.mismatch(row) is None for row in np.eye(4, dtype=np.int64)]
    assert allowed == [False, True, True, False]


def test_each_step_of_a_recurrence_may_scatter_into_its_state():
    index, start = ms.placeholder((5, 10), "int32"), ms.placeholder(11)

    def step(t, state):
        return ms.scatter(state, 10, lambda k: (index[t, k], state[k]), ms.sum), ()

    workload = ms.Workload([index, start], [ms.recurrence(5, step, start)[0]])
    arrays, expected = (INDEX.reshape(5, 10), START[:, 0].copy()), START[:, 0].copy()
    for row in arrays[0]:
        np.add.at(expected, row, expected[:10].copy())
    np.testing.assert_equal(workload.reference(*arrays), expected)
    assert_right(ms.Schedule(workload), *arrays)
