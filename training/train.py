"""Fit the model that ships to the data set, and score the method on what it has not seen."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np

from data_set import FOLDER
from held_out import TREES, Entry, entries_in, held_out, model_of
from metasched.cost_model.forest import Forest
from metasched.cost_model.forest_text import to_text
from metasched.cost_model.relative import NAMES
from metasched.cost_model.scores import judged, mean_of
from metasched.cost_model.shipped import PATH
from metasched.figures import aligned
from replaying import TRIALS, speeds_by_learning, speeds_by_prior

_FOLDS = 5
# A title, the field by which entries are held out together, and the one that names the rows.
_TABLES = (
    ("unseen family", "family", "family"),
    ("unseen processor", "processor", "processor"),
    ("unseen workload", "workload_key", "processor"),
)
_COLUMNS = ("workloads", "first choice", "best of five", "rank correlation", "loss")
_ESTIMATE = Forest.empty(NAMES)

Judged = Sequence[tuple[Entry, Forest]]


def score_table(pairs: Judged, title: str, group_of: Callable[[Entry], str]) -> str:
    """Each cell has the estimate's score, and then the model's."""
    groups: defaultdict[str, list[tuple[Entry, Forest]]] = defaultdict(list)
    for entry, forest in sorted(pairs, key=lambda pair: group_of(pair[0])):
        groups[group_of(entry)].append((entry, forest))
    groups["all"], rows = list(pairs), []
    for name, own in groups.items():
        before = judged(_ESTIMATE, [entry.samples for entry, _ in own])
        after = mean_of([judged(forest, [entry.samples]) for entry, forest in own])
        cells = [f"{a:.3f} -> {b:.3f}" for a, b in zip(before, after, strict=True)]
        rows.append((name, str(len(own)), *cells))
    return "\n".join(aligned([(title, *_COLUMNS), *rows]))


def search_table(pairs: Judged) -> str:
    speeds = {
        "the estimate": [speeds_by_prior(entry.samples, _ESTIMATE) for entry, _ in pairs],
        "the model": [speeds_by_prior(entry.samples, forest) for entry, forest in pairs],
        "refined by each trial": [speeds_by_learning(x.samples, forest, 0) for x, forest in pairs],
        "and exploring": [speeds_by_learning(x.samples, forest, 1) for x, forest in pairs],
    }
    rows = [
        (name, *(f"{mean:.3f}" for mean in np.exp(np.log(own).mean(axis=0))))
        for name, own in speeds.items()
    ]
    return "\n".join(aligned([("replayed searches, after trials", *TRIALS), *rows]))


def report_and_save(entries: Sequence[Entry], trees: int, output: Path) -> None:
    records = sum(len(each.samples.latencies) for each in entries)
    print(f"{records} records of {len(entries)} workloads")
    fit = partial(model_of, trees=trees)
    for title, hidden_by, listed_by in _TABLES:
        if pairs := list(held_out(entries, attrgetter(hidden_by), _FOLDS, fit)):
            print(score_table(pairs, title, attrgetter(listed_by)), end="\n\n", flush=True)
        else:
            print(f"{title}: the data set has only one\n")
    if pairs:
        print(search_table(pairs))
    output.write_text(to_text(fit(entries), _ESTIMATE), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="of the data set's parts")
    parser.add_argument("--output", type=Path, default=PATH, help="by default the package's model")
    parser.add_argument("--trees", type=int, default=TREES)
    options = parser.parse_args()
    if not (entries := entries_in(options.folder)):
        parser.error(f"{options.folder} has no part of a data set")
    report_and_save(entries, options.trees, options.output)


if __name__ == "__main__":
    main()
