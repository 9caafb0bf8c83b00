"""The data set as today's features, and models that are judged on the parts they have not seen."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from data_set import parts_in, read_part
from metasched.cost_model.fitting import fitted
from metasched.cost_model.forest import Forest
from metasched.cost_model.relative import NAMES
from metasched.cost_model.samples import Samples
from metasched.cost_model.shipped import trusted_on
from metasched.search.training import samples_of

TREES = 400


class Entry(NamedTuple):
    """One workload on one target. Its first schedule was the untuned choice at the time."""

    family: str
    processor: str
    samples: Samples

    @property
    def workload_key(self) -> str:
        return self.samples.workload_key


def entries_in(folder: Path) -> list[Entry]:
    with ProcessPoolExecutor() as pool:
        return [each for part in pool.map(entries_of_part, parts_in(folder)) for each in part]


def entries_of_part(part: Path) -> list[Entry]:
    return [
        Entry(measured.family, measured.target.cpu_name, samples)
        for measured in read_part(part)
        if (samples := samples_of(measured.records, measured.target))
    ]


def model_of(entries: Sequence[Entry], trees: int = TREES) -> Forest:
    forest = fitted([each.samples for each in entries], Forest.empty(NAMES), trees)
    return replace(forest, processors=tuple(sorted({each.processor for each in entries})))


def held_out(
    entries: Sequence[Entry],
    group_of: Callable[[Entry], str],
    folds: int,
    fit: Callable[[Sequence[Entry]], Forest],
) -> Iterator[tuple[Entry, Forest]]:
    """Each entry, with a model that has seen none of its group. One group gives nothing."""
    groups = sorted(set(map(group_of, entries)))
    for fold in range(min(folds, len(groups)) if len(groups) > 1 else 0):
        hidden = groups[fold::folds]
        forest = fit([each for each in entries if group_of(each) not in hidden])
        for each in entries:
            if group_of(each) in hidden:
                yield each, trusted_on(forest, each.processor)
