"""Tuning a workload with dims at several sizes, and compiling what was measured at each."""

from dataclasses import replace

import pytest

import metasched as ms
from metasched.runtime.kernel import variants_of
from metasched.schedule.schedule import Trace
from metasched.search.sharing import SharingSpace, packing_for
from metasched.search.untuned import untuned_schedule
from metasched.storage.open import open_database
from metasched.workload import resized
from networks import Builder
from support.checking import small_integers
from support.guarded import Judge, first_problem
from support.records import keep
from support.workloads import weighted_rows

TARGET = ms.Target()
WORKLOAD = weighted_rows(128, 192, 384)


@pytest.fixture(scope="module")
def main():
    return untuned_schedule(ms.design_space(WORKLOAD, TARGET))


def timed(schedule, latency, rows=128):
    trace = Trace(WORKLOAD, schedule.trace.steps)
    return ms.Record(trace, latency, None, TARGET.key, "0", dims={"rows": rows})


def sampled(main, rows, *, sharing):
    whole = ms.design_space(resized(WORKLOAD, {"rows": rows}), TARGET)
    space = SharingSpace(whole, main) if sharing else whole
    others = (x for x in map(space.sample, range(99)) if x.trace != main.trace)
    return next(x for x in others if sharing or packing_for(x) != packing_for(main))


def test_a_kernel_that_was_tuned_at_one_size_keeps_schedules_for_the_others(main):
    keep(None, timed(main, 1e-4))
    kernel = ms.compile(WORKLOAD)
    assert kernel.tuned and kernel.schedule.trace == main.trace
    assert kernel.schedule_at(rows=1).trace != main.trace


@pytest.mark.parametrize("processor", ["x86-64-v3", "icelake-server", "znver4", "neoverse-v2"])
def test_one_row_gets_a_schedule_of_its_own_on_any_processor(processor):
    kernel = ms.compile(WORKLOAD, ms.Target(f"cpu/{processor}", threads=2))
    assert kernel.schedule_at(rows=1).trace != kernel.schedule.trace


@pytest.mark.parametrize("rows", [1, 2, 40, 5000])
def test_the_winner_at_any_other_size_runs_there(main, rows):
    other = sampled(main, rows, sharing=True)
    keep(None, timed(main, 1e-4), timed(other, 1e-5, rows), timed(main, 2e-5, rows))
    kernel = ms.compile(WORKLOAD)
    assert kernel.schedule_at(rows=rows).trace == other.trace
    assert kernel.schedule_at(rows=128).trace == main.trace


def test_a_winner_that_would_pack_the_weights_again_is_passed_over(main):
    alien, sharing = (sampled(main, 1, sharing=each) for each in (False, True))
    keep(None, timed(main, 1e-4), timed(alien, 1e-6, 1), timed(sharing, 2e-6, 1))
    assert ms.compile(WORKLOAD).schedule_at(rows=1).trace == sharing.trace


def test_a_schedule_that_is_as_fast_there_needs_no_variant(main):
    running = keep(None, timed(main, 1e-4)) or ms.compile(WORKLOAD).schedule_at(rows=100)
    other = sampled(main, 100, sharing=True)
    keep(None, timed(other, 0.99e-4, 100), timed(running, 1e-4, 100))
    assert ms.compile(WORKLOAD).schedule_at(rows=100).trace == running.trace != other.trace


def test_a_damaged_winner_is_passed_over(main):
    other = sampled(main, 1, sharing=True)
    damaged = timed(other, 1e-6, 1)
    damaged = replace(damaged, trace=Trace(WORKLOAD, other.trace.steps[::-1]))
    keep(None, timed(main, 1e-4), damaged, timed(other, 2e-6, 1))
    assert ms.compile(WORKLOAD).schedule_at(rows=1).trace == other.trace


def test_the_estimate_adds_nothing_to_a_schedule_that_was_written_by_hand():
    keep(None, timed(ms.Schedule(WORKLOAD), 1e-2))
    assert ms.compile(WORKLOAD).variants == []


def test_a_small_budget_all_goes_to_the_typical_sizes():
    records = ms.tune(WORKLOAD, trials=3, seed=0).records
    assert [each.dims for each in records] == [{"rows": 128}] * 3


@pytest.mark.large
def test_an_ample_budget_is_shared_with_the_sizes_that_need_a_schedule_of_their_own():
    reports = []
    result = ms.tune(WORKLOAD, trials=40, seed=0, progress=reports.append)
    assert len(result.records) == 40
    assert sorted({each.trials for each in reports}) == list(range(41))
    at_one = [each for each in result.records if each.dims == {"rows": 1}]
    assert len(at_one) >= 8 and result.best.dims == {"rows": 128}
    assert reports[-1].best > 3 * min(each.latency for each in at_one)
    kernel = ms.compile(WORKLOAD)
    assert kernel.schedule_at(rows=1).trace in {each.trace for each in at_one}
    assert variants_of(result.kernel).to_json() == variants_of(kernel).to_json()
    judges = [Judge(WORKLOAD, small_integers(WORKLOAD, rows=n)) for n in (0, 1, 2, 7, 130)]
    assert first_problem(variants_of(kernel), judges, TARGET) is None
    with open_database(write=False) as store:
        assert [each.key for each in store.workloads()] == [WORKLOAD.key]


@pytest.mark.large
def test_without_such_sizes_the_typical_ones_get_the_whole_budget():
    x = ms.placeholder((ms.dim("n", 2), 24), name="x")
    # Rows of a single vector would have fewer schedules than the budget has trials.
    w, k = ms.placeholder((24, 192), name="w"), ms.reduce_axis(24)
    y = ms.compute((2, 192), lambda i, j: ms.sum(x[0, k] * w[k, j] * i, k), "y")
    result = ms.tune(ms.Workload([x, w], [y]), trials=30, seed=0)
    assert [each.dims for each in result.records] == [{"n": 2}] * 30


@pytest.mark.large
def test_a_models_layers_are_tuned_at_other_sizes_too():
    net = Builder()
    x = net.input("x", ("rows", 192))
    model = ms.load_onnx(
        net.model("dense", net.MatMul(x, net.random(192, 384))), typical={"rows": 128}
    )
    assert ms.tune_model(model, trials=30, seed=0).trials == 30
    [kernel] = ms.compile_model(model, require_tuned=True).kernels.values()
    with open_database(write=False) as store:
        records = store.records(kernel.workload, TARGET.key)
    one_row = dict.fromkeys(kernel.workload.dims, 1)
    assert kernel.schedule_at(**one_row).trace in {x.trace for x in records if x.dims == one_row}
