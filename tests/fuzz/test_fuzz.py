"""A short, fixed stretch of the fuzzer. `make fuzz` goes on for longer."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import metasched as ms
from fuzz.faults import FAULTS
from fuzz.run import fuzz
from fuzz.schedules import random_schedule
from fuzz.trial import Trial, problem_with, trials_of
from fuzz.workloads import load, random_workload
from metasched.search.other_sizes import arranged


def large(seeds):
    return pytest.param(seeds, marks=pytest.mark.large)


@pytest.mark.parametrize("seeds", [range(20), large(range(20, 80))])
def test_random_schedules_agree_with_the_reference(seeds):
    tally, failures = fuzz(seeds, 6)
    assert not failures, failures[0]
    assert tally["trial"] == 6 * len(seeds)
    assert tally["primitives"] >= 5 * tally["trial"]


@pytest.mark.parametrize("seeds", [range(4), large(range(4, 24))])
def test_random_cuda_schedules_agree_with_the_reference(seeds):
    tally, failures = fuzz(seeds, 4, target="cuda")
    assert not failures, failures[0]
    assert tally["trial"] == 4 * len(seeds)
    assert tally["primitives"] >= 5 * tally["trial"]


@pytest.mark.parametrize("seeds", [range(4), large(range(4, 16))])
def test_random_schedules_for_tensor_cores_agree_with_the_reference(seeds):
    tally, failures = fuzz(seeds, 2, target="tensor-cores")
    assert not failures, failures[0]
    assert tally["trial"] >= 1.5 * len(seeds)


@pytest.mark.parametrize(
    ("kind", "seeds"),
    [
        pytest.param("cpu", range(30), marks=pytest.mark.large),
        pytest.param("cpu", range(30, 80), marks=pytest.mark.long),
        pytest.param("cuda", range(30), marks=pytest.mark.large),
    ],
)
def test_the_untuned_variants_of_random_workloads_agree_with_the_reference(kind, seeds):
    trials = [trial for seed in seeds for trial in trials_of(seed, 1, kind)]
    with_dims = [each for each in trials if each.trace.workload.dims]
    assert len(with_dims) > len(seeds) // 10
    for trial in with_dims:
        variants = arranged(trial.trace.workload, trial.target).variants
        assert not problem_with(variants, trial.target, trial.seed), trial.source


@pytest.mark.parametrize(
    ("target", "fault"),
    [
        pytest.param(target, fault, marks=pytest.mark.long if number else pytest.mark.large)
        for target in FAULTS
        for number, fault in enumerate(FAULTS[target])
    ],
)
def test_a_planted_fault_is_found(target, fault):
    first = 9 if target == "tensor-cores" else 0  # That is its first attention.
    assert fuzz(range(first, 500), 6, fault, target=target)[1]


def test_a_failure_is_shrunk_to_the_steps_that_it_needs(monkeypatch):
    def has_a_split(trial):
        return any(step.primitive == "split" for step in trial.trace.steps)

    monkeypatch.setattr(Trial, "problem", has_a_split)
    trial = max(filter(has_a_split, trials_of(0, 6)), key=lambda each: len(each.trace))
    assert has_a_split(small := trial.shrunk()) and len(small.trace) < len(trial.trace)


@pytest.mark.large
@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_workloads_and_traces_survive_json_and_python(rng):
    workload = load(random_workload(rng))
    schedule = random_schedule(workload, rng)
    twin = ms.Workload.from_json(workload.to_json())
    assert (twin.key, twin.to_json(), str(twin)) == (
        workload.key,
        workload.to_json(),
        str(workload),
    )
    replayed = ms.Trace.from_json(schedule.trace.to_json(), twin).replay()
    assert (str(replayed), replayed.trace) == (str(schedule), schedule.trace)
    executed = ms.Schedule(twin)
    exec(str(schedule.trace), {"sch": executed})
    assert executed.trace == schedule.trace
