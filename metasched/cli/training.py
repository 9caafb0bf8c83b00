"""`metasched train`."""

import json
from contextlib import suppress
from typing import Annotated

from typer import Option

from metasched.cli.display import print_table
from metasched.cli.options import AsJson, Location
from metasched.errors import TargetError, TuningError
from metasched.figures import counted
from metasched.storage.open import Database, open_database
from metasched.target.target import Target, described_target


def train(
    target: Annotated[
        str, Option(help="One of `metasched targets`, or a key that `metasched best` lists.")
    ] = "cpu",
    database: Location = None,
    as_json: AsJson = False,
) -> None:
    """Fit a cost model to the stored records. It is kept if it ranks held-out workloads better."""
    from metasched.search import training

    with open_database(database, write=False) as store:  # A writer would create a mistyped file.
        hardware = _target_named(store, target)
        if not list(store.newest_workloads(hardware.key, 1)):
            raise TuningError(f"no record for {hardware.key} is stored; run `metasched tune` first")
    with open_database(database, write=True) as store:
        done = training.train(store, hardware)
    if as_json:
        scores = {"former": done.former._asdict(), "new": done.new._asdict()}
        print(json.dumps({"target": hardware.key, **done._asdict(), **scores}))
        return
    print(f"{hardware.key}: {done.records} records of {counted(done.workloads, 'workload')}")
    titles = ("FIRST CHOICE", "BEST OF FIVE", "RANK CORRELATION", "LOSS")
    rows = [
        (name, *(f"{score:.3f}" for score in scores))
        for name, scores in (("the model in use", done.former), ("the new one", done.new))
    ]
    print_table([(f"ON {done.held_out} HELD OUT", *titles), *rows])
    if done.replaces:
        print("The new model is stored, and guides `tune` and `compile` from now on.")
    else:
        print("The new model's loss is not clearly lower, so the one in use stays.")


def _target_named(store: Database, spec: str) -> Target:
    """Another machine's key names a target only through the description that it has stored."""
    key = spec.strip().lower()
    if not (stored := store.stored_target(key)):
        return Target(spec)
    with suppress(TargetError):
        if (target := described_target(stored.description)).key == key:
            return target
    raise TargetError(f"the stored description of {key} is damaged; tuning for it renews it")
