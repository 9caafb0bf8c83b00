"""Add a part to the data set: draw workloads, and measure varied schedules of each.

Run it on an idle machine. An interruption keeps what was measured.
"""

import argparse
import itertools
import math
import random
import re
import time
from contextlib import suppress
from pathlib import Path

import metasched as ms
from data_set import FOLDER, empty_store, part_named, write_part
from families import FAMILIES, TURNS
from metasched.ir.sizes import tensor_shape
from metasched.record import FailureKind
from metasched.rules.space import DesignSpace
from metasched.runner.spares import keeping_processes
from metasched.search.candidate import as_candidate
from metasched.search.untuned import likeliest_schedule
from metasched.workload import typical_dims
from schedules import measured_schedules

# By the estimate. A shorter call is mostly overhead, and a longer one gives too few records.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 4e-6, 5e-3
_MOST_ELEMENTS = 24_000_000


def drawn_space(family: str, target: ms.Target, rng: random.Random) -> DesignSpace:
    while True:
        with suppress(ms.WorkloadError):  # The sizes contradict each other.
            workload = FAMILIES[family](rng)
            if _elements_of(workload) > _MOST_ELEMENTS:
                continue
            space = ms.design_space(workload, target)
            estimate = as_candidate(likeliest_schedule(space), target).features.estimate
            if _SHORTEST_SECONDS < estimate < _LONGEST_SECONDS:
                return space


def _elements_of(workload: ms.Workload) -> int:
    tensors = (*workload.inputs, *workload.outputs)
    shapes = [tensor_shape(workload, each, typical_dims(workload)) for each in tensors]
    return sum(map(math.prod, shapes))


def collect(part: Path, target: ms.Target, seconds: float, seed: int, turns: list[str]) -> None:
    rng, end, families = random.Random(seed), time.monotonic() + seconds, dict[str, str]()
    with empty_store() as store, keeping_processes():
        try:
            for family in itertools.cycle(rng.sample(turns, len(turns))):
                started, space = time.monotonic(), drawn_space(family, target, rng)
                if space.workload.key in families:
                    continue
                records, round = measured_schedules(space, rng)
                for record in records:
                    store.add(record)
                    if record.error and record.error.kind is not FailureKind.TIMEOUT:
                        print(f"{space.workload.key[:8]}: {record.error}")
                store.add_round(round)
                families |= {space.workload.key: family} if records else {}
                print(f"{family}: {len(records)} in {time.monotonic() - started:.1f} s", flush=True)
                if time.monotonic() > end:
                    break
        finally:
            if families:
                write_part(part, store, target, families)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"by default all of: {', '.join(FAMILIES)}")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--target", type=ms.Target, default="cpu")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="by default any")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()
    if unknown := [name for name in options.families if name not in FAMILIES]:
        parser.error(f"no family is named {unknown[0]!r}; --help lists them")
    if options.target.kind != "cpu" or not options.target.runs_here:
        parser.error(f"{options.target} is not a processor whose code runs on this machine")
    # A described target's code is timed on this machine, so the name tells both.
    words = [ms.Target().cpu_name, options.target.cpu_name, f"t{options.target.threads}"]
    name = re.sub(r"\W+", "-", "-".join([*dict.fromkeys(words), str(options.seed)]))
    if (part := part_named(options.folder, name)).exists():
        parser.error(f"{part} exists; choose another seed")
    options.folder.mkdir(parents=True, exist_ok=True)
    collect(part, options.target, 60 * options.minutes, options.seed, options.families or TURNS)


if __name__ == "__main__":
    main()
