import pytest

import metasched as ms
from support.checking import assert_right, assert_right_on_gpu


def gradients():
    """`between` needs `across` and comes before `down`, so joining the two must move it."""
    image = ms.placeholder((20, 22))
    across = ms.compute((19, 21), lambda y, x: image[y, x + 1] - image[y, x], "across")
    between = ms.compute((19, 21), lambda y, x: across[y, x] * 3, "between")
    down = ms.compute((19, 21), lambda y, x: (image[y + 1, x] > image[y, x]).astype("int8"), "down")
    small = ms.compute((18, 21), lambda y, x: image[y, x] + 1, "small")
    k = ms.reduce_axis(2)
    total = ms.compute((19, 21), lambda y, x: ms.sum(image[y + k, x], k), "total")

    def mixed(y, x):
        return between[y, x] + across[y, x + 1] + down[y + 1, x] + small[y, x] + total[y, x]

    return ms.Schedule(ms.Workload([image], [ms.compute((18, 20), mixed, "mixed")]))


@pytest.mark.parametrize("pair", [("across", "down"), ("down", "across")])
def test_joined_stages_slide_as_one(pair):
    schedule = gradients()
    schedule.compute_with(*pair)
    assert pair[0] not in [stage.name for stage in schedule.get_stages()]
    assert_right(schedule)
    rows, _ = schedule.get_loops("mixed")
    schedule.compute_at("between", rows)
    schedule.compute_at(pair[1], rows)
    schedule.slide(pair[1])
    schedule.vectorize(schedule.get_loops(pair[1])[-1])
    assert str(schedule.trace.replay()) == str(schedule)
    assert_right(schedule)


def test_inlining_a_joined_stage_gives_each_read_its_own_formula():
    schedule = gradients()
    schedule.compute_with("across", "down")
    schedule.compute_inline("down")
    assert_right(schedule)


def test_joined_stages_run_on_a_gpu():
    schedule = gradients()
    schedule.compute_with("across", "down")
    for stage in schedule.get_stages():
        rows, columns = schedule.get_loops(stage)[:2]
        schedule.bind(rows, "blockIdx.x")
        schedule.bind(columns, "threadIdx.x")
    assert_right_on_gpu(schedule)


def test_outputs_can_be_joined():
    a = ms.placeholder((33,))
    sums, steps = (ms.compute((32,), lambda x, n=n: a[x] + n * a[x + 1]) for n in (1, -1))
    schedule = ms.Schedule(ms.Workload([a], [sums, steps]))
    schedule.compute_with(*schedule.get_stages())
    assert str(schedule).count("for ") == 1
    assert_right(schedule)


@pytest.mark.parametrize(
    ("host", "reason"),
    [
        ("across", "another stage than itself"),
        ("between", "'between' needs the results of 'across'"),
        ("small", "same shape"),
        ("total", "elementwise"),
        ("mixed", "outputs, or neither"),
    ],
)
def test_stages_that_cannot_share_loops_are_refused(host, reason):
    with pytest.raises(ms.ScheduleError, match=reason):
        gradients().compute_with("across", host)


def test_a_placed_stage_is_refused():
    schedule = gradients()
    schedule.compute_at("down", schedule.get_loops("mixed")[0])
    with pytest.raises(ms.ScheduleError, match="join stages first"):
        schedule.compute_with("across", "down")
