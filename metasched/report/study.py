"""What the records of one workload show."""

import statistics
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate, pairwise

from metasched.errors import ScheduleError
from metasched.figures import counted, listed_types, speed
from metasched.model.shares import estimated_seconds
from metasched.record import Conditions, Record
from metasched.runtime.memory import bytes_of
from metasched.schedule.analysis.work import flop_count
from metasched.search.candidate import as_candidate
from metasched.search.inherited import with_ancestor
from metasched.search.stored import look_up
from metasched.storage.open import Database
from metasched.target.target import Target
from metasched.workload import Workload, title_of, typical_dims

# A gap so many times the usual one lay between two searches.
_PAUSE = 30
_MOST_LINES, _MOST_CHARACTERS = 300, 30_000


class Study:
    """`layers` is how often a model runs the workload. At most `most_predicted` are replayed.

    The best record is the one that compiling for `conditions` takes. Only trials at its dims count.
    """

    def __init__(
        self,
        store: Database,
        workload: Workload,
        target: Target,
        conditions: Conditions,
        layers: int,
        most_predicted: int,
    ) -> None:
        self.workload, self.layers = workload, layers
        looked_up = look_up(store, workload, target, conditions)
        found, self.other_targets = looked_up.first_buildable(target), looked_up.foreign
        self.best = found[0] if found else None
        self.title, self.inputs = title_of(workload), listed_types(workload.inputs)
        self.formulas = shortened(workload)
        # Only the texts are kept, since a model's kernels together take much memory.
        texts = (found[1].schedule, found[0].trace, found[1].source) if found else ()
        self.listings = [shortened(each) for each in texts]
        self.target_key = self.best.target_key if self.best else target.key
        dims = self.best.dims if self.best else typical_dims(workload)
        at_its_dims = Conditions.at(workload, dims) if self.best else None
        stored = (
            store.records(each, self.target_key, conditions=at_its_dims)
            for each in with_ancestor(workload)
        )
        records = next(filter(None, stored), [])
        self.trials, moments = len(records), _seconds_of_tuning(records)
        self.seconds = max(moments, default=0)
        self.improvements = _improvements(records, moments)
        # The estimate is for the typical dims.
        is_typical = dims == typical_dims(workload)
        self.predictions = _predictions(records, target, most_predicted) if is_typical else []
        self.failures = _failures(records)
        latency, flops = self.best.latency if self.best else None, flop_count(workload, dims)
        self.total = layers * (latency or 0)
        # So that a layer that is not tuned yet has its share of a model's time too.
        self.expected = self.total or layers * estimated_seconds(workload, target)
        self.speed = _outcome(latency, flops, dims, self.trials)
        is_fastest_trial = self.improvements and self.improvements[-1][1] == latency
        self.final = None if is_fastest_trial else latency
        size = bytes_of(workload, workload.inputs + workload.outputs, dims)
        self.bytes, self.bytes_a_second = size, size / latency if latency else 0
        has_point = latency and flops and size
        self.point = (flops / size, flops / latency, self.title) if latency and has_point else None


def shortened(listing: object) -> str:
    whole = str(listing)
    shown = "\n".join(whole.splitlines()[:_MOST_LINES])[:_MOST_CHARACTERS]
    if rest := whole[len(shown) :].strip():
        lines = counted(rest.count("\n") + 1, "more line")
        return f"{shown}\n… and {lines}; `metasched show` prints them all"
    return shown


def with_micro_sign(text: str) -> str:
    """As the plots write times."""
    return text.replace(" us", " µs", 1)


def _outcome(latency: float | None, flops: int, dims: Mapping[str, int], trials: int) -> str:
    if not latency:
        return "no trial succeeded" if trials else "not tuned"
    sizes = ", ".join(f"{name} = {size}" for name, size in dims.items())
    return with_micro_sign(speed(latency, flops)) + f" at {sizes}" * bool(dims)


def _seconds_of_tuning(records: list[Record]) -> list[float]:
    gaps = [abs(b.taken_at - a.taken_at).total_seconds() for a, b in pairwise(records)]
    usual = statistics.median(gaps or [0])
    working = [gap if gap < max(_PAUSE * usual, 1) else usual for gap in gaps]
    return list(accumulate(working, initial=usual))[: len(records)]


def _improvements(records: list[Record], moments: list[float]) -> list[tuple[float, float]]:
    found: list[tuple[float, float]] = []
    for moment, record in zip(moments, records, strict=True):
        if record.latency and (not found or record.latency < found[-1][1]):
            found.append((moment, record.latency))
    return found


def _predictions(records: list[Record], target: Target, most: int) -> list[tuple[float, float]]:
    pairs = []
    for record in records[:: len(records) // most + 1]:
        with suppress(ScheduleError):
            if record.latency:
                estimate = as_candidate(record.trace.replay(), target).features.estimate
                pairs.append((estimate, record.latency))
    return pairs


def _failures(records: list[Record]) -> list[tuple[str, int, str]]:
    errors = [record.error for record in records if record.error]
    latest = {error.kind: error.reason for error in errors}
    counts = Counter(error.kind for error in errors).most_common()
    return [(kind, count, latest[kind]) for kind, count in counts]
