import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import metasched as ms
from metasched.schedule.traces.choices import Choice, Options, Tiling
from metasched.schedule.traces.steps import Step
from metasched.search import budget
from metasched.search.candidate import Candidate
from metasched.search.crossover import combinations, transplants
from metasched.search.evolution import Evolution
from metasched.search.mutators import mutate
from metasched.storage.open import open_database
from support.checking import small_integers
from support.workloads import dense_relu

WORKLOAD = dense_relu(48, 80, 64)


@pytest.mark.large
def test_a_second_run_goes_on_from_the_first_and_compile_finds_the_best():
    untuned = ms.compile(WORKLOAD)
    first, second = (ms.tune(WORKLOAD, trials=12, seed=0) for _ in range(2))
    assert first.records[0].trace == untuned.schedule.trace
    records = first.records + second.records
    assert len({str(record.trace.replay()) for record in records}) == len(records) == 24
    kernel = ms.compile(WORKLOAD, require_tuned=True)
    assert (untuned.tuned, kernel.tuned, kernel.schedule.trace) == (False, True, second.best.trace)
    a, w = small_integers(WORKLOAD)
    np.testing.assert_equal(kernel(a, w), np.maximum(a @ w, 0))
    assert ms.tune(WORKLOAD, trials=0).best == second.best


@pytest.mark.large
def test_a_seed_fixes_the_candidates_until_timings_steer_them(tmp_path):
    runs = [
        ms.tune(WORKLOAD, trials=6, seed=seed, database=tmp_path / f"{n}.db")
        for n, seed in enumerate((1, 1, 2))
    ]
    first, same, other = ([record.trace for record in run.records] for run in runs)
    assert first == same != other


@pytest.mark.large
def test_the_time_budget_ends_a_search_and_progress_is_reported():
    reports = []
    result = ms.tune(WORKLOAD, trials=10**6, seconds=6, progress=reports.append)
    assert [report.trials for report in reports] == list(range(len(result.records) + 1))
    assert reports[-1].flops == 48 * 80 * (2 * 64 + 1)
    assert reports[-1].best == min(record.latency for record in result.records)


def test_with_no_budget_it_stops_when_nothing_improves():
    open_ended = budget.Budget(None, None)
    for latency in [1.0] * 50 + [0.5] * 64:
        assert open_ended.trials_left > 0
        open_ended.spend(latency)
    assert open_ended.trials_left == 1


@pytest.mark.parametrize(
    "options",
    [
        {"trials": -1},
        {"trials": 2.5},
        {"seconds": 0},
        {"seconds": float("nan")},
        {"seed": "x"},
        {"inputs": []},
    ],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(ms.ArgumentError, match=next(iter(options))):
        ms.tune(WORKLOAD, **options)


def test_compile_takes_the_nearest_thread_count_and_skips_what_cannot_be_built():
    traces = [ms.design_space(WORKLOAD).sample(seed).trace for seed in range(2)]
    broken = replace(traces[0], steps=(Step("unroll", ((7, 7),)),))
    with open_database(write=True) as store:
        for trace, latency, threads in [
            (traces[0], 2e-3, 2),
            (traces[1], 2e-3, 16),
            (broken, 1e-3, 16),
        ]:
            store.add(ms.Record(trace, latency, None, ms.Target(threads=threads).key, "0"))
    assert ms.compile(WORKLOAD, ms.Target(threads=3)).schedule.trace == traces[0]
    with pytest.warns(ms.TuningWarning, match="cannot be built"):
        assert ms.compile(WORKLOAD, ms.Target(threads=12)).schedule.trace == traces[1]
    with pytest.raises(ms.TuningError, match="no tuned schedule"):
        ms.compile(dense_relu(), require_tuned=True)


def test_each_kind_of_decision_mutates_within_its_space():
    spaces = [
        Options(("a", "b", "c"), (1, 1, 0)),
        Tiling(24, 2, 24, exact=True),
        Tiling(37, 1, 37, exact=False),
    ]
    rng = random.Random(0)
    choices = {("d", n): Choice(space, space.likeliest()) for n, space in enumerate(spaces)}
    mutants = [mutate(choices, rng) for _ in range(300)]
    option, exact, loose = ({each[key] for each in mutants if key in each} for key in choices)
    assert option == {"a", "b"}
    assert len(exact) > 5 and all(24 % (a * b) == 0 for a, b in exact)
    assert len(loose) > 5 and all(1 <= size <= 37 for (size,) in loose)


def test_crossover_moves_whole_stages_and_combines_the_promising_ones():
    names = [(f"{stage}.{what}", 0) for stage in (7, 3) for what in "xy"]

    def candidate(letters):
        choices = {key: Choice(None, letter) for key, letter in zip(names, letters, strict=True)}
        return Candidate(None, choices, letters, None)

    def spelled(children):
        return ["".join(decisions[key] for key in names) for decisions in children]

    leader, both, first, second, worse = map(candidate, ["aaaa", "bcde", "abaa", "aaca", "aaad"])
    assert spelled(transplants(leader, [leader, first, both])) == ["bcaa", "aade"]
    rng = random.Random(0)
    best, *others = spelled(combinations(leader, [both, first, second, leader, worse], 20, rng))
    assert (best, set(others)) == ("abca", {"abca", "abad"})
    assert spelled(combinations(leader, [first, leader, second], 1, rng)) == ["abaa"]
    assert not combinations(leader, [second, worse, leader], 5, rng)


def test_the_search_learns_what_the_estimate_cannot_know():
    """On this made-up machine, only tiles two rows high are fast."""
    space = ms.design_space(dense_relu(96, 256, 256), ms.Target("cpu/x86-64-v4", threads=2))

    def slowdown(candidate):
        return 1 + abs(candidate.choices.get(("0.rows", 0), Choice(None, 1)).value - 2)

    def share_of_fast_trials(*, learns):
        evolution, tried = Evolution(space, random.Random(0)), []
        if not learns:
            evolution.model.add = lambda features, latency: None
        for _ in range(6):
            for candidate in evolution.propose(8, 24, float("inf")):
                tried.append(candidate)
                evolution.observe(candidate, candidate.features.estimate * slowdown(candidate))
        assert len({each.fingerprint for each in tried}) == len(tried) == 48
        return np.mean([slowdown(each) == 1 for each in tried[24:]])

    assert share_of_fast_trials(learns=False) < 0.55 < 0.75 < share_of_fast_trials(learns=True)


@pytest.mark.large
def test_importing_stays_light_and_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, metasched as ms\n"
        "print(sorted({'xgboost', 'sqlalchemy', 'ml_dtypes', 'typer'} & set(sys.modules)))\n"
        "print(len(ms.tune(ms.Workload.from_op('relu'), trials=2).records))\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "[]\n2\n"
