"""Fit the model that ships to the data set, and score the method on what it has not seen."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from pathlib import Path

from data_set import FOLDER
from metasched.cost_model.shipped import PATH
from metasched.figures import aligned
from ranking import TREES, fitted
from samples import Samples, samples_in
from scores import Judged, held_out, mean_of

_FOLDS = 5
# A title, the field by which samples are held out together, and the one that names the rows.
_TABLES = (
    ("unseen family", "family", "family"),
    ("unseen workload", "workload_key", "target_key"),
    ("unseen target", "target_key", "target_key"),
)
_COLUMNS = ("workloads", "first choice", "best of five", "rank correlation")


def table(judged: Iterable[Judged], title: str, group_of: Callable[[Samples], str]) -> str:
    """Each cell has the estimate's score, and then the model's."""
    groups: defaultdict[str, list[Judged]] = defaultdict(list)
    for each in sorted(judged, key=lambda each: group_of(each.samples)):
        groups[group_of(each.samples)].append(each)
    if not groups:
        return f"{title}: the data set has only one"
    groups["all"], rows = [each for own in groups.values() for each in own], []
    for name, own in groups.items():
        before, after = mean_of([x.estimate for x in own]), mean_of([x.model for x in own])
        cells = [f"{a:.3f} -> {b:.3f}" for a, b in zip(before, after, strict=True)]
        rows.append((name, str(len(own)), *cells))
    return "\n".join(aligned([(title, *_COLUMNS), *rows]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="of the data set's parts")
    parser.add_argument("--output", type=Path, default=PATH, help="by default the package's model")
    parser.add_argument("--trees", type=int, default=TREES)
    options = parser.parse_args()
    if not (workloads := samples_in(options.folder)):
        parser.error(f"{options.folder} has no part of a data set")
    print(f"{sum(len(each.latencies) for each in workloads)} records of {len(workloads)} workloads")
    fit = partial(fitted, trees=options.trees)
    for title, hidden_by, listed_by in _TABLES:
        judged = held_out(workloads, attrgetter(hidden_by), _FOLDS, fit)
        print(table(judged, title, attrgetter(listed_by)), end="\n\n")
    fit(workloads).save(options.output)


if __name__ == "__main__":
    main()
