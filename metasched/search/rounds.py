"""Who takes part in a round of re-timing, and how its result overrules the stored records."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta

from metasched.record import EARLIEST, LATEST, Record
from metasched.schedule.schedule import Trace

_MARGIN = 1.15
_TICK = timedelta(microseconds=1)


def finalists_among(ranked: Sequence[Record], fastest_here: Record | None) -> list[Trace]:
    """The stored best, the search's own, and those that come close to the latter."""
    leader, *others = ranked
    own = [fastest_here] if fastest_here else []
    limit = _MARGIN * min((record.latency or math.inf for record in own), default=math.inf)
    close = [record for record in others if (record.latency or 0) <= limit]
    return list(dict.fromkeys(record.trace for record in [leader, *own, *close]))


def dated_after(earlier: Iterable[Record], retimed: Iterable[Record]) -> list[Record]:
    """Later timings overrule earlier ones, and the clock that dated those may have been ahead."""
    newest = max((record.taken_at for record in earlier), default=EARLIEST)
    not_before = min(newest + _TICK, LATEST - _TICK)
    return [replace(record, taken_at=max(record.taken_at, not_before)) for record in retimed]
