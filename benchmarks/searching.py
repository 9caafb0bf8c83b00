"""The search itself: its pace, its cost model, its steadiness and its growth."""

import argparse
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import metasched as ms
from metasched.cost_model.learned import CostModel
from metasched.cost_model.shipped import shipped_model
from metasched.record import Record
from metasched.runner.cpu import CpuRunner
from metasched.schedule.schedule import Trace
from metasched.search.budget import Budget
from metasched.search.candidate import Candidate, as_candidate, without_collection
from metasched.search.mutators import mutate
from metasched.search.search import Search
from metasched.storage.open import open_database
from metasched.version import VERSION
from suite import WORKLOADS, arguments, bound
from timing import race

_TARGET = ms.Target()
_SEEDS = range(5)
_TRIALS = 256
_STUDIED = ("GRP",)
_FEW_TRIALS = 24
_VARIED = (
    *("C1D", "DEP", "GRP", "T2D", "TBG", "SFM", "matmul-primes", "matmul-skinny", "conv-planar"),
    *("distances", "gated-layer", "column-scores", "laplacian", "winograd-14", "causal-512"),
    *("blur", "int8-conv1x1", "four-bit-64"),
)


def pace() -> None:
    result = ms.tune(WORKLOADS["GMM"](), seconds=20, database=":memory:")
    print(f"GMM: {len(result.records) / result.seconds:.1f} checked trials a second")

    space, rng, model = ms.design_space(WORKLOADS["CBR"]()), random.Random(0), _usual()
    records = ms.tune(space.workload, trials=32, database=":memory:").records
    for candidate, latency in _measured(records):
        model.add(candidate.features, latency)
    model.train()
    parents, seen = [each for each, _ in _measured(records)], set[object]()
    started = time.perf_counter()
    while len(seen) < 5000:
        batch = []
        with without_collection():
            for _ in range(64):
                decisions = mutate(rng.choice(parents).choices, rng)
                if (key := tuple(decisions.items())) not in seen:
                    seen.add(key)
                    with suppress(ms.ScheduleError):
                        batch.append(as_candidate(space.derive(decisions), _TARGET))
        scores = model.predict([each.features for each in batch])
        parents[rng.randrange(len(parents))] = batch[scores.index(min(scores))]
    rate = len(seen) / (time.perf_counter() - started)
    print(f"CBR: {rate:.0f} different candidates mutated, checked and scored a second")


def guidance() -> None:
    """Each seed's model is judged on the random search's records, less those that it has seen."""
    for name in _STUDIED:
        workload, rows = WORKLOADS[name](), []
        for seed in _SEEDS:
            drawn = _at_random(workload, seed)
            guided, unlearned = (
                _searched(workload, seed, _TRIALS // 4, model) for model in (_usual(), _Off())
            )
            taught = _searched(workload, seed, _TRIALS, model := _usual())
            known = {record.trace for record in taught}
            unseen = _measured(record for record in drawn if record.trace not in known)
            correlations = [_rank_correlation(each, unseen) for each in (model, _Off())]
            baseline, *times = _raced([_fastest(each) for each in (drawn, guided, unlearned)])
            rows.append([*correlations, *(baseline / each for each in times)])
        titles = (
            "rank correlation",
            "rank correlation without XGBoost",
            f"speed after {_TRIALS // 4} trials, against random search's after {_TRIALS}",
            "the same without XGBoost",
        )
        for title, values in zip(titles, zip(*rows, strict=True), strict=True):
            listed = " ".join(f"{each:.2f}" for each in values)
            print(f"{name}: {title}: median {statistics.median(values):.2f} of {listed}")


def head_start() -> None:
    """Short searches with the shipped model and without, against the untuned choice."""
    columns: list[list[float]] = [[], []]
    for name in _VARIED:
        workload = WORKLOADS[name]()
        untuned = ms.compile(workload, database=":memory:").schedule.trace
        found = [
            _fastest(_searched(workload, seed, _FEW_TRIALS, model))
            for seed in range(2)
            for model in (_usual(), CostModel())
        ]
        baseline, *times = _raced([untuned, *found])
        for n, column in enumerate(columns):
            column.append(baseline / statistics.geometric_mean(times[n::2]))
        print(f"{name}: {columns[0][-1]:.2f} with it, {columns[1][-1]:.2f} without", flush=True)
    means = [statistics.geometric_mean(column) for column in columns]
    print(f"after {_FEW_TRIALS} trials: {means[0]:.3f} with it, {means[1]:.3f} without")


def seeds() -> None:
    tune = partial(ms.tune, WORKLOADS["matmul-primes"](), seconds=15, database=":memory:")
    times = _raced([tune(seed=seed).kernel.schedule.trace for seed in _SEEDS])
    print(f"matmul-primes: the slowest seed is {max(times) / min(times) - 1:.1%} behind the best")


def growth() -> None:
    for trials in (100, 1000):
        print(f"{trials} trials: {_cost_of_tuning(trials, ':memory:')}")
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            _fill(database := Path(folder, "records.db"), count)
            print(f"{count} stored records: {_cost_of_tuning(100, database)}")


def _usual() -> CostModel:
    return CostModel(shipped_model())


class _Off(CostModel):
    """The analytic estimate alone."""

    def train(self) -> None:
        pass


def _searched(workload: ms.Workload, seed: int, trials: int, model: CostModel) -> list[Record]:
    space, rng = ms.design_space(workload), random.Random(seed)
    runner = CpuRunner(workload, _TARGET, inputs=None, seed=seed)
    with closing(runner), open_database(":memory:", write=True) as store:
        search = Search(space, runner, store, Budget(trials, None), rng)
        search.evolution.model = model
        search.run(lambda _: None)
    return search.records


def _at_random(workload: ms.Workload, seed: int) -> list[Record]:
    """Distinct draws from the design space, with the rules' own weights."""
    space, rng, drawn = ms.design_space(workload), random.Random(seed), dict[object, Candidate]()
    while len(drawn) < _TRIALS:
        candidate = as_candidate(space.sample(rng.getrandbits(32)), _TARGET)
        drawn[candidate.fingerprint] = candidate
    records: list[Record] = []
    with closing(CpuRunner(workload, _TARGET, inputs=None, seed=seed)) as runner:
        runner.expect({each.trace: each.features.estimate for each in drawn.values()})
        for _ in drawn:
            best = min((record.latency for record in records if record.latency), default=None)
            record = runner.next_record(best, math.inf)
            records += [record] if record else []
    return records


def _measured(records: Iterable[Record]) -> list[tuple[Candidate, float]]:
    return [(as_candidate(r.trace.replay(), _TARGET), r.latency) for r in records if r.latency]


def _fastest(records: list[Record]) -> Trace:
    return min(records, key=lambda record: record.latency or math.inf).trace


def _rank_correlation(model: CostModel, measured: list[tuple[Candidate, float]]) -> float:
    predicted = model.predict([each.features for each, _ in measured])
    ranks = np.argsort(np.argsort([predicted, [latency for _, latency in measured]]))
    return statistics.correlation(*ranks.tolist())


def _raced(traces: list[Trace]) -> list[float]:
    arrays = arguments(traces[0].workload)
    kernels = [bound(ms.build(trace.replay()), arrays) for trace in traces]
    return race([partial(kernel, *free) for kernel, free in kernels])


def _fill(database: Path, count: int) -> None:
    """Half are GMM's. Nobody measured these: each latency is four times the estimate."""
    others = [WORKLOADS[name]() for name in ("C1D", "TBG", "matmul-primes", "SFM")]
    spaces = [ms.design_space(each) for each in (*others, *[WORKLOADS["GMM"]()] * len(others))]
    with open_database(database, write=True) as store:
        for n in range(count):
            each = as_candidate(spaces[n % len(spaces)].sample(n), _TARGET)
            store.add(Record(each.trace, 4 * each.features.estimate, None, _TARGET.key, VERSION))


def _cost_of_tuning(trials: int, database: str | Path) -> str:
    own, totals, largest_child = psutil.Process(), [], []

    def note(progress: Any) -> None:
        if progress.trials % 50 == 0:
            sizes = [each.memory_info().rss for each in own.children()]
            totals.append(own.memory_info().rss + sum(sizes))
            largest_child.append(max(sizes))

    result = ms.tune(WORKLOADS["GMM"](), trials=trials, database=database, progress=note)
    return (
        f"{result.seconds / len(result.records) * 1e3:.0f} ms a trial, {max(totals) >> 20} MB in "
        f"all processes, {max(largest_child) >> 20} MB in the largest child"
    )


def calls() -> None:
    x = ms.placeholder((4,))
    workload = ms.Workload([x], [ms.compute((4,), lambda i: x[i] + 1)])
    kernel, array = ms.compile(workload, database=":memory:"), np.ones(4, "float32")

    def repeated() -> None:
        for _ in range(1000):
            kernel(array)

    print(f"a call from Python: {race([repeated])[0] * 1e3:.2f} µs")


_PARTS: dict[str, Callable[[], None]] = {
    each.__name__: each for each in (calls, pace, guidance, head_start, seeds, growth)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(_PARTS)}")
    parts = parser.parse_args().parts or list(_PARTS)
    if unknown := [part for part in parts if part not in _PARTS]:
        parser.error(f"no part is named {unknown[0]!r}; --help lists them")
    for part in parts:
        _PARTS[part]()


if __name__ == "__main__":
    main()
