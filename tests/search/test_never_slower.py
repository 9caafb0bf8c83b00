"""What tuning stores has beaten the untuned choice by more than the noise, or is that choice."""

import math

import pytest

import metasched as ms
from metasched.model import finals
from metasched.model.finalists import finalists_beside
from metasched.model.layer_time import LayerTime
from metasched.model.turns import Turns
from metasched.record import FailureKind
from metasched.search.rounds import gain_over, with_ties_settled
from metasched.storage.open import open_database
from support.models import perceptron
from support.records import doubling, keep, numbered_trace, order, record
from support.workloads import dense_relu

TARGET = ms.Target(threads=1)
UNTUNED = numbered_trace(0, doubling())


@pytest.mark.parametrize(
    ("latency", "spread", "winner"),
    [(0.995, 0, 0), (1.0, 0, 0), (0.98, 0, 1), (0.95, 0.08, 0), (0.9, 0.08, 1), (1.2, 0, 0)],
)
def test_a_lead_within_the_noise_leaves_the_untuned_choice_best(latency, spread, winner):
    timed = [record(0, 1.0, spread=spread), record(1, latency, spread=spread)]
    keep(None, settled := with_ties_settled(timed, UNTUNED))
    assert order(None) == [winner, 1 - winner]
    assert gain_over(UNTUNED, settled) == (1 / latency if winner else 1)


def test_an_untuned_choice_that_fails_its_round_holds_no_one_back():
    timed = [record(0, FailureKind.CRASH), record(1, 1.0)]
    assert with_ties_settled(timed, UNTUNED) == timed
    assert gain_over(UNTUNED, timed) is None


@pytest.mark.large
def test_the_untuned_choice_is_a_finalist_however_slow_its_stored_trial_was():
    workload = dense_relu(48, 80, 64)
    untuned = ms.compile(workload, TARGET).schedule.trace
    plain = ms.Schedule(workload).trace
    timings = [(untuned, 0.5), (plain, 1e-4)]
    keep(None, *(ms.Record(*each, None, TARGET.key, "0") for each in timings))
    result = ms.tune(workload, TARGET, trials=2, seed=0)
    with open_database(write=False) as store:
        latest = {each.trace: each.latency for each in store.ranked(workload, TARGET.key, 9)}
    assert latest[untuned] < 0.5
    assert result.gain == pytest.approx(latest[untuned] / result.best.latency)
    assert "untuned" in result._repr_html_()


@pytest.mark.parametrize("was_in_round", [False, True])
def test_an_untuned_choice_without_a_trial_gets_a_models_record_if_a_round_checked_it(was_in_round):
    workload = dense_relu(48, 80, 64)
    untuned, plain = ms.compile(workload, TARGET).schedule.trace, ms.Schedule(workload).trace
    fast, slow = (ms.Record(*each, None, TARGET.key, "0") for each in [(plain, 1), (untuned, 2)])
    keep(None, fast, [fast, slow] if was_in_round else [fast])
    with open_database(write=False) as store:
        traces, checked = finalists_beside(untuned, store, TARGET)
    assert traces == [untuned, plain]
    assert (untuned in checked) == was_in_round


@pytest.mark.parametrize(
    ("layer_times", "times_together", "tuned_layers", "gain"),
    [
        pytest.param([0.5, 2.0], [0.6, 1.0], [True, False], 1.25, id="one layer gains"),
        pytest.param([0.995, 0.995], None, [False, False], 1, id="ties"),
        pytest.param([0.5, 2.0], [0.5, 3.0], [False, False], 1, id="it slows its neighbour"),
    ],
)
def test_a_models_winners_must_beat_the_untuned_model(
    layer_times, times_together, tuned_layers, gain, monkeypatch
):
    """The clock is made up: each untuned layer takes 1."""
    model = ms.load_onnx(perceptron(), {"batch": 8})
    first = [each.schedule.trace for each in ms.compile_model(model, TARGET).kernels.values()]
    for workload, trace in (untuned := {each.workload: each for each in first}).items():
        timings = [(trace, 2e-3), (ms.Schedule(workload).trace, 1e-3)]
        keep(None, *(ms.Record(*each, None, TARGET.key, "0") for each in timings))
    rounds = [layer_times, times_together]

    def take_turns(rivals, deadline):
        rows = [zip(model.workloads, times, strict=True) for times in ([1, 1], rounds.pop(0))]
        return Turns([[[LayerTime("", x, t, ()) for x, t in row]] for row in rows], noisy=False)

    monkeypatch.setattr(finals, "take_turns", take_turns)
    with open_database(write=True) as store:
        assert finals.hold_finals(model, TARGET, store, math.inf, 60, untuned) == gain
    kernels = ms.compile_model(model, TARGET, require_tuned=True).kernels
    assert [each.schedule.trace not in first for each in kernels.values()] == tuned_layers
