"""A model that is fitted to a database's records guides its users, and only if it helps."""

import json
import math
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import metasched as ms
from metasched.cost_model.forest import Forest
from metasched.cost_model.forest_text import from_text, to_text
from metasched.database.protocol import StoredTarget
from metasched.search.candidate import as_candidate
from metasched.search.priors import shipped_prior, teams_prior
from metasched.search.training import train
from metasched.storage.open import open_database
from metasched.target.target import described_target
from support.made_up_machine import TARGET, describe, fill, product, tile_rows, untuned_rows


@pytest.fixture(scope="module")
def model_text():
    with open_database(":memory:", write=True) as store:
        fill(store)
        train(store, TARGET)
        return store.stored_target(TARGET.key).cost_model


def command(*words):
    program = [sys.executable, "-m", "metasched", "train", *words]
    return subprocess.run(program, capture_output=True, text=True, check=False)


@pytest.mark.large
def test_a_trained_model_changes_the_untuned_choice_for_that_database_alone(any_database):
    with open_database(any_database, write=True) as store:
        fill(store)
        assert untuned_rows(any_database) > 3
        done = train(store, TARGET)
    assert done.replaces and (done.workloads, done.held_out) == (12, 3)
    assert done.former.first < 0.5 < 0.9 < done.new.first
    assert untuned_rows(any_database) <= 3 < untuned_rows(":memory:")


@pytest.mark.large
@pytest.mark.skipif(not TARGET.runs_here, reason="needs AVX2")
def test_a_search_starts_from_the_trained_models_choice(model_text, tmp_path):
    with open_database(path := tmp_path / "team.db", write=True) as store:
        describe(store, model_text)
        (first,) = ms.tune(product(20), TARGET, trials=1, database=path).records
        assert store.stored_target(TARGET.key).cost_model == model_text
    assert tile_rows(as_candidate(first.trace.replay(), TARGET).features) <= 3


@pytest.mark.large
def test_a_model_that_is_no_better_is_not_kept(model_text):
    def as_shipped(features):
        return shipped_prior(TARGET).times([features])[0]

    with open_database(":memory:", write=True) as store:
        fill(store, as_shipped)
        assert not train(store, TARGET).replaces
        assert store.stored_target(TARGET.key) is None
        describe(store, "damaged")
        with pytest.warns(ms.TuningWarning, match="damaged"):
            assert not train(store, TARGET).replaces
        assert teams_prior(store, TARGET).digest == shipped_prior(TARGET).digest
    with open_database(":memory:", write=True) as store:
        fill(store)
        describe(store, model_text)
        assert not train(store, TARGET).replaces


def flipped(text):
    document = json.loads(text)
    return json.dumps(document | {"trees": document["trees"][:-8] + "AAAAAAAA"})


def with_leaves(value):
    def changed(text):
        forest, shipped = from_text(text).forest, shipped_prior(TARGET)
        forest = forest.scaled(0)
        forest.leaves[:] = value
        return to_text(forest, shipped)

    return changed


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (flipped, "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: b"\x80\x04cos\nsystem\n", "is damaged"),
        (with_leaves(math.nan), "is damaged"),
        (with_leaves(1e30), "is damaged"),
        (lambda text: text + " " * (1 << 20), "has over"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "another release's format"),
        (lambda text: to_text(from_text(text).forest, Forest.empty([])), "by another release"),
    ],
)
def test_a_damaged_or_outdated_model_is_ignored_with_a_warning(model_text, tmp_path, spoil, cause):
    with open_database(path := tmp_path / "team.db", write=True) as store:
        describe(store)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE targets SET cost_model = ?", [spoil(model_text)])
    with pytest.warns(ms.TuningWarning, match=f"ignoring the stored cost model.*{cause}"):
        assert untuned_rows(path) > 3


@pytest.mark.parametrize("spec", ["cpu", "cpu/neoverse-v2/threads=7", "cuda/sm_90/warp_size=none"])
def test_a_description_gives_its_target_back(spec):
    assert described_target(ms.Target(spec).full_description) == ms.Target(spec)


@pytest.mark.large
def test_the_command_trains_for_another_machine_by_its_key(tmp_path):
    other = described_target(TARGET.full_description.replace('"name": "x86', '"name": "other-x86'))
    with open_database(path := str(tmp_path / "team.db"), write=True) as store:
        fill(store, key=other.key)
        store.add_target(other.key, StoredTarget(other.full_description))
    said = json.loads(command("--database", path, "--target", other.key.upper(), "--json").stdout)
    assert (said["target"], said["replaces"], said["workloads"]) == (other.key, True, 12)
    assert "the one in use stays" in command("--database", path, "--target", other.key).stdout
    refused = command("--database", typo := tmp_path / "typo.db")
    assert refused.returncode and "there is no database" in refused.stderr and not typo.exists()


def test_too_few_workloads_are_refused():
    with open_database(":memory:", write=True) as store:
        fill(store, workloads=7)
        with pytest.raises(ms.TuningError, match=r"needs 8 workloads.*has 7 such"):
            train(store, TARGET)


@pytest.mark.parametrize("size", ["0", "null", "-1", '"large"'])
def test_a_description_with_an_impossible_cache_is_refused(size):
    with pytest.raises(ms.TargetError, match="damaged"):
        described_target(TARGET.full_description.replace(str(TARGET.l1_bytes), size, 1))
