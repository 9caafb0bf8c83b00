"""A schedule together with all that the search knows of it before measuring."""

import gc
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from metasched.backends.table import backend_for
from metasched.cost_model.features import Features
from metasched.schedule.analysis.fingerprint import fingerprint
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import choices_of, state_of
from metasched.schedule.schedule import Schedule, Trace
from metasched.schedule.traces.choices import Choice, Key
from metasched.target.target import Target

# These change what is computed and kept, where the others arrange loops and memories.
_ALGORITHMS = frozenset(
    {"winograd", "stream", "rfactor", "split_scan", "rank_by", "rank_parts", "merge_parts"}
    | {"tensorize", "flip_sign", "precompute", "pack_bits", "recompute", "slide", "compute_with"}
)


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """`is_derived` says that this search's rules are known to have made it."""

    trace: Trace
    choices: dict[Key, Choice]
    fingerprint: Hashable
    features: Features
    is_derived: bool = False


def as_candidate(schedule: Schedule, target: Target, *, is_derived: bool = False) -> Candidate:
    groups = summarize(state_of(schedule))
    features = backend_for(target).features(groups, schedule.workload, target)
    trace = schedule.trace
    algorithm = _ALGORITHMS.intersection([step.primitive for step in trace.steps])
    features = replace(features, algorithm=algorithm)
    return Candidate(trace, choices_of(schedule), fingerprint(groups), features, is_derived)


@contextmanager
def without_collection() -> Iterator[None]:
    """Deriving makes many objects and no cycles, so looking for those would only slow it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
