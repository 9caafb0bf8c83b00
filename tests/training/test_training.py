"""The data set opens and replays, and the method learns what the estimate misses."""

import lzma
import shutil
import subprocess
import sys
from operator import attrgetter
from random import Random

import numpy as np
import pytest

import metasched as ms
from collect import collect, drawn_space
from data_set import FOLDER, part_named, parts_in, read_part
from families import FAMILIES
from metasched.cost_model.relative import NAMES
from ranking import fitted
from samples import Samples, samples_of_part
from scores import held_out, mean_of, scores_of

TARGET = ms.Target(threads=1)


def made_up(family, rng):
    """The estimate misses that the first value costs time. Each workload has its own scale."""
    values = rng.random((30, len(NAMES)), "float32")
    estimates = 10 ** rng.uniform(-6, -2) * rng.uniform(1, 1.3, 30)
    latencies = rng.uniform(0.5, 4) * estimates * np.where(values[:, 0] > 0.3, 2, 1)
    return Samples("", family, "", values, estimates, latencies)


def test_what_the_estimate_misses_carries_over_to_unseen_families():
    rng, seen = np.random.default_rng(0), []
    workloads = [made_up(family, rng) for family in "ab" * 20]

    def fit(own):
        seen.append({each.family for each in own})
        return fitted(own, trees=40)

    judged = list(held_out(workloads, attrgetter("family"), 5, fit))
    assert seen == [{"b"}, {"a"}] and len(judged) == len(workloads)
    assert mean_of([each.estimate for each in judged]).first < 0.8
    assert mean_of([each.model for each in judged]).first > 0.98


def test_scores_follow_the_foreseen_order():
    latencies = np.array([4.0, 8, 8, 2, 8, 1])
    assert scores_of(np.arange(6.0), latencies)[:2] == (0.25, 0.5)
    assert scores_of(latencies**2, latencies) == pytest.approx((1, 1, 1))
    assert scores_of(-latencies, latencies).correlation == pytest.approx(-1)


@pytest.mark.large
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_workloads_that_can_be_scheduled(family):
    rng = Random(0)
    spaces = [drawn_space(family, ms.Target("cpu/x86-64-v3"), rng) for _ in range(2)]
    assert len({space.sample(0).workload.key for space in spaces}) == 2


@pytest.mark.large
def test_a_new_part_is_an_ordinary_export_and_gives_samples(tmp_path):
    collect(part := part_named(tmp_path, "part"), TARGET, seconds=0, seed=0, turns=["matmul"])
    (measured,) = read_part(part)
    assert measured.target == TARGET and measured.family == "matmul"
    (samples,) = samples_of_part(part)
    assert samples.values.shape == (len(samples.latencies), len(NAMES))
    with lzma.open(tmp_path / "part.jsonl.xz") as packed, open(tmp_path / "a.jsonl", "wb") as file:
        shutil.copyfileobj(packed, file)
    subprocess.run([sys.executable, "-m", "metasched", "db", "import", file.name], check=True)
    assert ms.compile(measured.records[0].trace.workload, TARGET).tuned


@pytest.mark.large
def test_the_stored_parts_open_and_their_traces_replay():
    parts = parts_in(FOLDER)
    assert parts
    for part in parts:
        workloads = list(read_part(part))
        assert workloads
        for measured in workloads:
            trace = measured.records[-1].trace
            assert trace.replay().trace == trace
