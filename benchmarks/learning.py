"""What the cost model earns, on workloads that it was not trained on.

All searches of a workload share a runner, so equal code has equal timings in all of them. Every
schedule that led a search is then timed again beside the others. One such round names the best
known, and a second gives the figures, so that a lucky timing favours nobody.
"""

import argparse
import json
import math
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

import metasched as ms
import timing  # noqa: F401  It turns the cache off.
from learning_report import RANDOM, Row, write
from metasched.cost_model.forest import Forest
from metasched.cost_model.samples import Samples
from metasched.cost_model.scores import Scores, scores_of
from metasched.record import Record
from metasched.runner.cpu import CpuRunner
from metasched.runner.protocol import Runner
from metasched.search.budget import Budget
from metasched.search.candidate import Candidate, as_candidate
from metasched.search.priors import shipped_prior
from metasched.search.untuned import untuned_schedule
from strategies import NO_MODEL, STRATEGIES, WHOLE, drawn, estimate_alone, searched
from suite import WORKLOADS

_NAMES = (
    *("C1D", "C2D", "DEP", "GMM", "GRP", "T2D", "TBG", "SFM", "matmul-primes", "layer-norm"),
    *("argmax-exp", "dense-gelu", "matmul-skinny", "matmul-tiny", "conv-planar", "max-pool"),
    *("distances", "gated-layer", "column-scores", "laplacian"),
    *("winograd-14", "one-query", "blur", "unsharp-mask", "int8-conv1x1", "four-bit-256"),
    *("bfloat16-weights-conv", "cumsum-rows", "top-10-rows", "scatter-add-narrow"),
)
_PARTS = Path(__file__).parents[1] / "training" / "parts"
_SAMPLED = 200
_SHORT_SECONDS = 3
_ROUND_SECONDS, _RUNS_IN_A_ROUND = 1.5, 12


def measure(name: str, budget: tuple[int, float] | None, known: list[str]) -> Row:
    """Each search ends after the budget's trials or seconds, and the draws after twice those.

    Without a budget there are none. The `known` traces compete for the best known too.
    """
    workload, target = WORKLOADS[name](), ms.Target()
    assert not [x for x in _PARTS.glob("*.json") if workload.key in x.read_text("utf-8")], name
    short = ms.tune(workload, seconds=_SHORT_SECONDS, seed=0, database=":memory:")
    started = time.perf_counter()
    untuned = ms.compile(WORKLOADS[name](), database=":memory:")
    compile_seconds = time.perf_counter() - started
    space = ms.design_space(workload)
    by_estimate = untuned_schedule(space, estimate_alone(target))
    choices = {
        "compile": ms.Trace(workload, untuned.schedule.trace.steps),
        "compile by the estimate": by_estimate.trace,
        f"{_SHORT_SECONDS} s of tuning": short.kernel.schedule.trace,
    }
    with closing(CpuRunner(workload, target)) as runner:
        searches: dict[str, list[Record]] = {}
        sampled: list[tuple[Candidate, Record]] = []
        if budget:
            for title in (WHOLE, NO_MODEL):
                searches[title] = searched(STRATEGIES[title], space, runner, Budget(*budget), 1)
            sampled = drawn(space, runner, _SAMPLED, 2 * budget[1])
            searches[RANDOM] = [record for _, record in sampled]
        leaders = {title: _leaders(records) for title, records in searches.items()}
        traces = [*choices.values(), *(trace for own in leaders.values() for trace in own)]
        traces += [ms.Trace.from_json(text, workload) for text in known]
        expected = as_candidate(by_estimate, target).features.estimate
        best, speeds = _speeds(runner, traces, expected)
    return Row(
        name=name,
        best_trace=best.to_json(),
        choices={title: speeds[trace] for title, trace in choices.items()},
        curves={title: [speeds[trace] for trace in own] for title, own in leaders.items()},
        by_model=_scores(shipped_prior(target), sampled),
        by_estimate=_scores(estimate_alone(target), sampled),
        compile_seconds=compile_seconds,
        short_trials=len(short.records),
    )


def _leaders(records: Sequence[Record]) -> list[ms.Trace]:
    """After each trial, from the first that worked."""
    leaders: list[Record] = []
    for record in records:
        if timed := [each for each in (*leaders[-1:], record) if each.latency]:
            leaders.append(min(timed, key=lambda each: each.latency or 0))
    return [each.trace for each in leaders]


def _speeds(
    runner: Runner, traces: list[ms.Trace], expected: float
) -> tuple[ms.Trace, dict[ms.Trace, float]]:
    """The best known, and each one's speed as a share of its."""
    distinct = list(dict.fromkeys(traces))
    seconds = max(_ROUND_SECONDS, _RUNS_IN_A_ROUND * len(distinct) * expected)

    def timed(seconds: float) -> dict[ms.Trace, float]:
        records = runner.retime(distinct, expected, seconds, math.inf)
        return {record.trace: record.latency or math.inf for record in records}

    first, second = timed(seconds), timed(2 * seconds)
    best = min(first, key=first.__getitem__)
    return best, {trace: second[best] / second[trace] for trace in distinct}


def _scores(forest: Forest, sampled: Sequence[tuple[Candidate, Record]]) -> Scores | None:
    if not sampled:
        return None
    timed = [
        (candidate.features, record.latency) for candidate, record in sampled if record.latency
    ]
    features, latencies = zip(*timed, strict=True)
    return scores_of(forest.times(features), Samples("", features, np.array(latencies)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of the benchmarks' workloads; by default thirty")
    parser.add_argument("--trials", type=int, default=64, help="of each search; 0 for none")
    parser.add_argument("--seconds", type=float, default=15, help="of each search, at most")
    parser.add_argument("--known", type=Path, help="an earlier results.json, with its winners")
    parser.add_argument("--out", type=Path, default=Path("build/learning"), help="a folder")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"no workload is named {unknown[0]!r}")
    if not (options.trials or options.known):
        parser.error("without searches, --known must give the best known schedules")
    earlier = json.loads(options.known.read_text("utf-8")) if options.known else []
    budget, rows = (options.trials, options.seconds) if options.trials else None, []
    for name in options.names or _NAMES:
        known = [each["best_trace"] for each in earlier if each["name"] == name]
        rows.append(row := measure(name, budget, known))
        ends = {title: curve[-1] for title, curve in row.curves.items()}
        print(
            name, json.dumps({x: round(y, 2) for x, y in (row.choices | ends).items()}), flush=True
        )
        summary = write(rows, options.trials, options.out)
    print(f"\n{summary}\nThe files are in {options.out}.")


if __name__ == "__main__":
    main()
