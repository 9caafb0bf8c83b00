"""The schedules of one workload that are timed inside its model."""

from contextlib import suppress
from typing import NamedTuple

from metasched.errors import ScheduleError
from metasched.record import ALONE, IN_MODEL, Record
from metasched.schedule.schedule import Trace
from metasched.search.inherited import ranked_or_inherited
from metasched.storage.open import Database
from metasched.target.target import Target

# Places in the ranking. Neighbours there are near twins, so later ones are far apart.
_PLACES = (0, 1, 3, 7, 15, 31)
_SLOWEST = 1.2


class Finalists(NamedTuple):
    """The first of `traces` is the one to beat: the untuned choice, unless that has failed.

    It runs even if nothing has checked it, as in an untuned model, but then it gets no record.
    """

    traces: list[Trace]
    checked: set[Trace]


def finalists_beside(untuned: Trace, store: Database, target: Target) -> Finalists:
    workload = untuned.workload
    ranked = ranked_or_inherited(store, workload, target.key, _PLACES[-1] + 1, ALONE)
    # An earlier winner inside a model must get the chance to keep its place.
    leader = ranked_or_inherited(store, workload, target.key, 1, IN_MODEL)
    stored = [each.trace for each in leader + _spread_out(ranked) if _replays(each.trace)]
    own = [each for each in store.records(workload, target.key) if each.trace == untuned]
    has_failed = bool(own and own[-1].error)
    first = [] if has_failed else [untuned]
    # After very few trials, only a final round may have checked it.
    is_checked = own or any(each.trace == untuned for each in ranked)
    return Finalists(list(dict.fromkeys(first + stored)), {*stored, *(first if is_checked else ())})


def _spread_out(ranked: list[Record]) -> list[Record]:
    """The best, and those at the later places that come close to it."""
    if not ranked:
        return []
    best, *others = (ranked[place] for place in _PLACES if place < len(ranked))
    limit = _SLOWEST * (best.latency or 0)
    return [best, *(each for each in others if (each.latency or 0) < limit)]


def _replays(trace: Trace) -> bool:
    with suppress(ScheduleError):
        trace.replay()
        return True
    return False
