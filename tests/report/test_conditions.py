"""A report never mixes timings that were taken under different conditions."""

import pytest

import metasched as ms
from metasched.record import ALONE
from metasched.report.page import report_page
from metasched.report.study import Study
from metasched.storage.open import open_database
from support.records import doubling, keep, record

# No roofline is measured for this one on an x86 machine.
TARGET = ms.Target("cpu/neoverse-v2", threads=1)


def timed(number, latency, **conditions):
    return record(number, latency, key=TARGET.key, **conditions)


def study():
    with open_database(write=False) as store:
        return Study(store, doubling(), TARGET, ALONE, layers=1, most_predicted=9)


def test_a_timing_at_other_dims_is_rated_at_those():
    keep(None, timed(0, 1e-6, dims={"n": 1000}))
    assert (study().speed, study().predictions) == ("1 µs (8.0 GFLOP/s) at n = 1000", [])


@pytest.mark.large
def test_only_trials_at_the_dims_of_the_best_are_plotted():
    keep(None, timed(0, 1e-5), timed(1, 1e-8, dims={"n": 10}))
    for plotted in (study().improvements, study().predictions):
        assert [latency for _, latency in plotted] == [1e-5]


def test_a_models_report_shows_the_schedule_that_the_model_uses():
    keep(None, timed(0, 1e-3), timed(1, 2e-3))
    keep(None, [timed(0, 8e-3, in_model=True), timed(1, 7e-3, in_model=True)])
    with open_database(write=False) as store:
        alone, in_model = (
            report_page(store, "x", {doubling(): 1}, TARGET, is_model=x) for x in (False, True)
        )
    assert "Best 1 ms" in alone
    assert "layers sum to 7 ms" in in_model
