"""Schedules that are written by hand: measuring them, and searching on from them."""

import math
import random
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import metasched as ms
from metasched.runner import cpu
from metasched.search.candidate import as_candidate
from metasched.search.edits import edits_of
from metasched.search.evolution import Evolution
from metasched.storage.open import open_database
from support import planted
from support.checking import small_integers
from support.service import Service
from support.workloads import dense_relu, opened, over_rows, ragged_rows

WORKLOAD = dense_relu(48, 80, 64)


def by_hand(height=6, width=16, block=16):
    schedule, stage, (i, j, k) = opened(WORKLOAD, "C")
    schedule.annotate(stage, "author", "hand")
    rows, row = schedule.split(i, [None, height])
    panels, lanes = schedule.split(j, [None, width])
    schedule.reorder(panels, rows, k, row, lanes)
    schedule.unroll(row)
    schedule.vectorize(lanes)
    schedule.set_layout(schedule.cache_read(stage, 1), [(1, block), (0, 1), (1, 1)])
    schedule.reverse_compute_at("Y", rows)
    return schedule


def is_by_hand(trace):
    return "author" in trace.to_json()


def stored(workload=WORKLOAD):
    with open_database(write=False) as store:
        return store.records(workload, ms.Target().key)


@pytest.mark.large
def test_it_is_stored_and_compile_finds_it():
    record = ms.measure(by_hand())
    assert (record.trace, record.error, record.latency > 0) == (by_hand().trace, None, True)
    kernel, (a, w) = ms.compile(WORKLOAD, require_tuned=True), small_integers(WORKLOAD)
    assert kernel.schedule.trace == record.trace
    np.testing.assert_equal(kernel(a, w), np.maximum(a @ w, 0))
    assert ms.measure(record.trace).taken_at > record.taken_at
    assert len(stored()) == 2


def test_the_stored_best_is_timed_again_beside_it():
    claimed = ms.Record(ms.Schedule(WORKLOAD).trace, 1e-9, None, ms.Target().key, "0")
    with open_database(write=True) as store:
        store.add(claimed)
    ms.measure(by_hand())
    with open_database(write=False) as store:
        ranked = store.ranked(WORKLOAD, ms.Target().key, 5)
    assert {each.trace for each in ranked} == {claimed.trace, by_hand().trace}
    assert claimed.latency not in [each.latency for each in ranked]


def test_example_inputs_fix_the_dims():
    inputs = [np.ones((3, 9), "float32"), np.array([1, 9, 0], "int32")]
    assert ms.measure(ms.Schedule(ragged_rows()), inputs=inputs).dims == {"n": 3, "m": 9}


@pytest.mark.parametrize("fault", ["crash", "wrong"])
@pytest.mark.filterwarnings("ignore:a candidate gave a wrong answer")
def test_a_bad_one_is_reported_and_never_compiled(fault, monkeypatch):
    monkeypatch.setattr(cpu, "CpuRunner", partial(cpu.CpuRunner, generate=planted.generate))
    schedule, stage, _ = opened(over_rows(ms.sum, (4, 9)), "B")
    schedule.annotate(stage, "fault", fault)
    record = ms.measure(schedule)
    assert (record.latency, record.error.kind) == (None, fault)
    assert stored(schedule.workload) == [record]
    assert not ms.compile(schedule.workload).tuned


def test_what_cannot_be_measured_says_why():
    with pytest.raises(ms.ArgumentError, match="a Schedule or a Trace, not Workload"):
        ms.measure(WORKLOAD)
    illegal = ms.Trace.from_json('{"format": 1, "steps": [["parallel", [0, 2]]]}', WORKLOAD)
    with pytest.raises(ms.ScheduleError, match="step 1 of the trace"):
        ms.measure(illegal)


@pytest.mark.large
def test_it_is_stored_through_a_service(tmp_path, monkeypatch):
    with Service(tmp_path / "service.db", tmp_path).start() as service:
        monkeypatch.setenv("METASCHED_TOKEN", service.token("submit"))
        record = ms.measure(by_hand(), database=service.url)
        assert service.client().compile(WORKLOAD).schedule.trace == record.trace


@pytest.mark.large
def test_a_search_tries_its_edits_and_the_untuned_choice():
    untuned = ms.compile(WORKLOAD).schedule.trace
    ms.measure(by_hand())
    first, *others = (record.trace for record in ms.tune(WORKLOAD, trials=7, seed=0).records)
    assert first == untuned
    assert set(others) & set(edits_of(by_hand().trace))


def test_sizes_change_alone_and_together():
    edits = edits_of(by_hand().trace)
    for sizes in [(5, 16, 16), (12, 16, 16), (6, 8, 16), (6, 24, 24)]:
        assert by_hand(*sizes).trace in edits
    assert by_hand().trace not in edits


def test_loops_swap_stages_move_and_hints_are_dropped():
    programs = []
    for trace in edits_of(by_hand().trace):
        with suppress(ms.ScheduleError):
            programs.append(str(trace))
    assert any("sch.reorder(i_0, j_0, k, i_1, j_1)" in each for each in programs)
    assert any("sch.reverse_compute_at(Y, j_0)" in each for each in programs)
    assert any("unroll" not in each for each in programs)


def test_a_sampled_split_with_every_factor_given_can_shrink():
    schedule, _, (i, _, _) = opened(WORKLOAD, "C")
    schedule.split(i, schedule.sample_perfect_tile(i, 2, decision=[3, 16]))
    programs = [str(each).splitlines()[-1] for each in edits_of(schedule.trace)]
    assert "i_0, i_1 = sch.split(i, [None, 8])" in programs


@pytest.mark.parametrize(("latency", "edited"), [(0.5, 3), (2, 1)])
def test_edits_get_a_fixed_part_of_each_batch(latency, edited):
    space = ms.design_space(WORKLOAD)
    evolution = Evolution(space, random.Random(0))
    evolution.observe(as_candidate(space.sample(0).trace.replay(), space.target), 1)
    evolution.observe(as_candidate(by_hand(), space.target), latency)
    batch = evolution.propose(6, 12, math.inf)
    assert (len(batch), sum(is_by_hand(each.trace) for each in batch)) == (6, edited)


def test_a_faster_edit_is_edited_in_turn():
    space = ms.design_space(WORKLOAD)
    evolution = Evolution(space, random.Random(0))
    evolution.observe(as_candidate(by_hand(), space.target), 1)
    evolution.observe(as_candidate(by_hand(height=3), space.target), 0.5)
    near = {each.trace for each in evolution.descend(100, math.inf)}
    assert by_hand(height=2).trace in near
    assert by_hand(height=12).trace not in near
