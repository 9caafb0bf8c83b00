"""Compiling many workloads on all cores, ahead of a caller that then finds each in the cache.

The processes only fill the cache. So whatever fails in one, the caller does once more itself.
"""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from metasched.backends.table import backend_for
from metasched.cache import holding, recalled, remember
from metasched.errors import ArgumentError
from metasched.runtime.programs import surroundings
from metasched.search.chosen import chosen_variants
from metasched.search.measured_sizes import Measured
from metasched.target.host import usable_cores, usable_memory
from metasched.target.target import Target
from metasched.workload import Workload

if TYPE_CHECKING:
    from metasched.cost_model.forest import Forest

# Starting a process takes about as long as compiling a workload or two.
_LEAST_FOR_A_PROCESS = 2
_BYTES_FOR_A_PROCESS = 512 << 20
_LONGEST_SECONDS = 600

Entries = dict[str, bytes]


class Wanted(NamedTuple):
    workload: Workload
    measured: Measured | None


@contextmanager
def compiled_ahead(
    wanted: Sequence[Wanted], target: Target, prior: Forest | None
) -> Iterator[None]:
    """In the block, their kernels are quick to build."""
    if len(wanted) < 2 * _LEAST_FOR_A_PROCESS:
        yield
        return
    costliest_first = sorted(wanted, key=lambda each: -len(each.workload.definitions))
    jobs = [json.dumps([x.to_json(), timed and timed.to_json()]) for x, timed in costliest_first]
    marks = {
        job: ["compiled", job, prior.digest if prior else "", *surroundings(target)] for job in jobs
    }
    missing = [job for job, mark in marks.items() if recalled(mark) is None]
    count = min(len(missing) // _LEAST_FOR_A_PROCESS, _most_processes())
    work = partial(_compile, target, prior)
    with holding(_from_processes(work, missing, count) if count > 1 else {}):
        yield
    for job in missing:
        remember(marks[job], b"")


def _most_processes() -> int:
    chosen = os.environ.get("METASCHED_COMPILE_PROCESSES", "").strip()
    if chosen and not (chosen.isascii() and chosen.isdecimal()):
        raise ArgumentError(f"METASCHED_COMPILE_PROCESSES must be a count, not {chosen!r:.80}")
    # In a program that embeds Python, the executable would be that program once more.
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.startswith("python"):
        return 1
    return int(chosen or min(usable_cores(), usable_memory() // _BYTES_FOR_A_PROCESS))


def _from_processes(work: Callable[[str], Entries], jobs: Sequence[str], count: int) -> Entries:
    from metasched.runner.builders import Builders
    from metasched.runner.failures import CandidateFailedError

    entries: Entries = {}
    # Both errors mean that no more processes or threads can be started.
    with suppress(OSError, RuntimeError), closing(Builders(work, count, _LONGEST_SECONDS)) as pool:
        pool.start(jobs)
        for job in jobs:
            with suppress(CandidateFailedError):
                entries |= pool.take(job, math.inf)
    return entries


def _compile(target: Target, prior: Forest | None, job: str) -> Entries:
    text, timed = json.loads(job)
    workload, entries = Workload.from_json(text), Entries()
    with holding(entries):
        measured = Measured.from_json(timed, workload) if timed else None
        backend_for(target).precompile(chosen_variants(workload, target, measured, prior), target)
    return entries
