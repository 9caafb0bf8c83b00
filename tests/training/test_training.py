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
from held_out import Entry, entries_of_part, held_out, model_of
from metasched.cost_model.features import Features
from metasched.cost_model.forest import Forest
from metasched.cost_model.relative import NAMES
from metasched.cost_model.samples import Samples
from metasched.cost_model.scores import judged, mean_of, scores_of
from replaying import speeds_by_learning, speeds_by_prior

TARGET = ms.Target(threads=1)


ESTIMATE = Forest.empty(NAMES)


def made_up(family, rng):
    """The estimate misses that a stage's first value costs time. Workloads differ in scale."""
    values = rng.random((30, 2, len(NAMES)), "float32")
    seconds = 10 ** rng.uniform(-6, -2) * rng.uniform(1, 1.3, (30, 2))
    latencies = rng.uniform(0.5, 4) * (seconds * np.where(values[..., 0] > 0.5, 2, 1)).sum(axis=1)
    features = [Features(own.sum(), own, rows) for own, rows in zip(seconds, values, strict=True)]
    return Entry(family, "made-up", Samples("", features, latencies))


@pytest.mark.large
def test_what_the_estimate_misses_of_a_stage_carries_over_to_unseen_families():
    rng, seen = np.random.default_rng(0), []
    entries = [made_up(family, rng) for family in "ab" * 20]

    def fit(own):
        seen.append({each.family for each in own})
        return model_of(own, trees=60)

    pairs = list(held_out(entries, attrgetter("family"), 5, fit))
    assert seen == [{"b"}, {"a"}] and len(pairs) == len(entries)
    assert judged(ESTIMATE, [each.samples for each in entries]).first < 0.8
    assert mean_of([judged(forest, [entry.samples]) for entry, forest in pairs]).first > 0.97


def test_scores_follow_the_foreseen_order():
    samples = Samples("", [], latencies := np.array([4.0, 8, 8, 2, 8, 1]))
    assert scores_of(np.arange(1.0, 7), samples)[:2] == (0.25, 0.5)
    assert scores_of(3 * latencies, samples) == pytest.approx((1, 1, 1, 0))
    backwards = scores_of(1 / latencies, samples)
    assert backwards.correlation == pytest.approx(-1) and backwards.loss > 1


def test_a_replayed_search_starts_from_the_untuned_choice():
    estimates, values = [9.0, 3, 1, 2], np.ones((1, len(NAMES)), "float32")
    features = [Features(each, np.array([each]), values) for each in estimates]
    samples = Samples("", features, np.array([2.0, 1, 4, 2]))
    assert speeds_by_prior(samples, ESTIMATE)[:3].tolist() == [0.5, 0.5, 1]
    assert speeds_by_learning(samples, ESTIMATE, 1)[[0, -1]].tolist() == [0.5, 1]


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
    (entry,) = entries_of_part(part)
    assert len(entry.samples.features) == len(entry.samples.latencies) > 20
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
