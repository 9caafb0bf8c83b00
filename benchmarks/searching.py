"""The search itself: its pace, its steadiness and its growth."""

import argparse
import math
import random
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import psutil

import metasched as ms
from metasched.cost_model.learned import CostModel
from metasched.record import Record
from metasched.runner.cpu import CpuRunner
from metasched.schedule.schedule import Trace
from metasched.search.budget import Budget
from metasched.search.candidate import Candidate, as_candidate, without_collection
from metasched.search.mutators import mutate
from metasched.search.priors import shipped_prior
from metasched.storage.open import open_database
from metasched.version import VERSION
from strategies import ONLY_MUTATING, STRATEGIES, WHOLE, made_up_gain, searched
from suite import WORKLOADS, arguments, bound
from timing import race

_TARGET = ms.Target()
_SEEDS = range(5)


def pace() -> None:
    result = ms.tune(WORKLOADS["GMM"](), seconds=20, database=":memory:")
    print(f"GMM: {len(result.records) / result.seconds:.1f} checked trials a second")

    space, rng = ms.design_space(WORKLOADS["CBR"]()), random.Random(0)
    model = CostModel(shipped_prior(_TARGET))
    records = ms.tune(space.workload, trials=32, database=":memory:").records
    for candidate, latency in _measured(records):
        model.add(candidate.features, latency)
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


def stages() -> None:
    """What crossover gains where the stages are independent."""
    workload, trials = _four_at_once(), 48
    space, titles = ms.design_space(workload), (WHOLE, ONLY_MUTATING)
    with closing(CpuRunner(workload, _TARGET)) as runner:
        searches = [
            searched(STRATEGIES[title], space, runner, Budget(trials, None), seed)
            for seed in _SEEDS
            for title in titles
        ]
        found = [min(records, key=lambda x: x.latency or math.inf) for records in searches]
        untuned, traces = searches[0][0], [each.trace for each in found]
        distinct = list(dict.fromkeys([untuned.trace, *traces]))
        timed = {x.trace: x.latency or math.inf for x in runner.retime(distinct, 1, 5, math.inf)}
    for place, title in enumerate(titles):
        gains = [timed[untuned.trace] / timed[trace] for trace in traces[place :: len(titles)]]
        listed = " ".join(f"{gain:.2f}" for gain in gains)
        print(f"{title}: gains {geometric_mean(gains):.3f} in {trials} trials ({listed})")


def made_up_stages() -> None:
    """The same for six products, on a made-up machine whose noise is only 1%."""
    sizes = [{"batch": 16 + 4 * n, "m": 24 + 12 * n, "n": 64, "k": 96 - 12 * n} for n in range(6)]
    space = ms.design_space(_joined([ms.Workload.from_op("batch_matmul", **x) for x in sizes]))
    for title in (WHOLE, ONLY_MUTATING):
        gains = [made_up_gain(STRATEGIES[title], space, 48, seed) for seed in range(8)]
        print(f"{title}: gains {geometric_mean(gains):.3f} in 48 made-up trials")


def _four_at_once() -> ms.Workload:
    parts = [
        ms.Workload.from_op("max_pool2d", height=56, width=56, channels=96, kernel=3, stride=2),
        ms.Workload.from_op("matmul", m=6, n=400, k=1024, transpose_b=True),
        ms.Workload.from_op("batch_matmul", batch=256, m=20, n=12, k=20),
        ms.Workload.from_op("sum", rows=2000, cols=200, axis=0),
    ]
    return _joined(parts)


def _joined(parts: list[ms.Workload]) -> ms.Workload:
    inputs = [tensor for part in parts for tensor in part.inputs]
    return ms.Workload(inputs, [tensor for part in parts for tensor in part.outputs])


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


def _measured(records: Iterable[Record]) -> list[tuple[Candidate, float]]:
    return [(as_candidate(r.trace.replay(), _TARGET), r.latency) for r in records if r.latency]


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
    each.__name__: each for each in (calls, pace, stages, made_up_stages, seeds, growth)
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
