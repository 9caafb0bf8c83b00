"""How a model's budget is divided, with made-up timings."""

import pytest

from metasched.planning.amounts import Amount, finals_seconds
from metasched.planning.plan import Findings, Phase, Plan, Task
from metasched.planning.standings import Known, Standing, savings

UNKNOWN = Known(0, None)


def untuned(estimate, *, winograd=False, **fields):
    standing = Standing(1, int(estimate * 1e10), estimate, **fields)
    standing.start_from(UNKNOWN, UNKNOWN if winograd else None)
    return standing


def played(plan, workers=1):
    """Each slice uses all that it is given. Gives them in the order in which they began."""
    slices, under_way, spent = [], [], Amount(0, 0)
    while plan.phase is not Phase.DONE:
        while len(under_way) < workers and (due := plan.next_slice(spent)):
            trials = 0 if due.task is Task.FINALS else due.trials or int(4 * due.seconds)
            spent = Amount(spent.trials + trials, spent.seconds + (due.seconds or 1))
            slices.append(due)
            under_way.append((due, trials))
        assert len({due.place for due, _ in under_way}) == len(under_way)
        if under_way:
            due, trials = under_way.pop(0)
            assert due.task is not Task.FINALS or not under_way
            plan.absorb(due, Findings(trials, plan.standings[due.place].estimate))
    return slices


def test_the_budget_goes_where_the_models_time_can_fall():
    def standing(layers=1, flops=1000, **rest):
        return Standing(layers, flops, 1.0, **{"trials": 64, "best": 1.0, "gain": 0} | rest)

    for better in ({"layers": 3}, {"flops": 300}, {"gain": 0.1}, {"trials": 8}):
        usual, larger = savings([standing(), standing(**better)])
        assert larger > usual


@pytest.mark.parametrize(("workloads", "seconds"), [(4, 8.4), (31, 17.05), (60, 0)])
def test_the_finals_get_the_time_that_they_need_or_none(workloads, seconds):
    assert finals_seconds(workloads, 120) == pytest.approx(seconds)


@pytest.mark.parametrize("workers", [1, 2, 8])
@pytest.mark.parametrize("has_dims", [False, True])
def test_all_workers_together_keep_to_one_budget(workers, has_dims):
    standings = [untuned(each, has_dims=has_dims) for each in (1e-4, 1e-2, 1e-3, 1e-5)]
    slices = played(Plan(standings, None, 300, has_finals=True), workers)
    assert 290 < sum(each.seconds for each in slices) <= 300 + 1e-9
    assert [each.place for each in slices[:4]] == [1, 2, 0, 3]
    tasks = [each.task for each in slices]
    assert tasks.count(Task.FINALS) == 1
    assert set(tasks[tasks.index(Task.FINALS) + 1 :]) == ({Task.OTHER_SIZES} if has_dims else set())
    searched = [each for each in slices if each.task is Task.SEARCH]
    costliest = sum(each.seconds for each in searched if each.place == 1)
    assert costliest > 0.5 * sum(each.seconds for each in searched)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("trials", [1, 3, 7, 200])
def test_a_budget_of_trials_is_spent_exactly(workers, trials):
    standings = [untuned(1e-3, winograd=True), untuned(1e-4), untuned(1e-4)]
    slices = played(Plan(standings, trials, None, has_finals=False), workers)
    assert sum(each.trials for each in slices) == trials
    assert (slices[0].task, slices[0].trials) == (Task.DIRECT, 1)
    assert len({each.place for each in slices}) == min(trials, 3)


def test_a_slice_that_is_given_back_is_still_owed():
    plan = Plan([untuned(1e-4), untuned(1e-2)], None, 60, has_finals=False)
    lost = plan.next_slice(Amount(0, 0))
    plan.give_back(lost, Findings(2, 1e-5))
    plan.absorb(other := plan.next_slice(Amount(2, 1)), Findings(9, 1e-4))
    assert (lost.place, other.place, plan.next_slice(Amount(11, 9)).place) == (1, 0, 1)
