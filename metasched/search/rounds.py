"""Who takes part in a round of re-timing, and how its result overrules the stored records."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta

from metasched.record import EARLIEST, LATEST, Record
from metasched.schedule.schedule import Trace

_MARGIN = 1.15
# Two timings of one kernel differ by this much even on a calm machine.
_LEAST_NOISE = 0.01
_TICK = timedelta(microseconds=1)


def finalists_among(
    ranked: Sequence[Record], fastest_here: Record | None, untuned: Trace | None
) -> list[Trace]:
    """The stored best, the search's own, the untuned choice, and those close to the search's."""
    leader, others = ranked[:1], ranked[1:]
    own = [fastest_here] if fastest_here else []
    limit = _MARGIN * min((record.latency or math.inf for record in own), default=math.inf)
    close = [record for record in others if (record.latency or 0) <= limit]
    certain = [record.trace for record in [*leader, *own]] + ([] if untuned is None else [untuned])
    return list(dict.fromkeys(certain + [record.trace for record in close]))


def with_ties_settled(timed: Sequence[Record], untuned: Trace | None) -> list[Record]:
    """One round's records. A lead over the untuned choice that noise explains is a tie.

    The fastest record of a round wins it, so a tie is stored as just behind the untuned choice.
    """
    standard = next((each for each in timed if each.trace == untuned), None)
    if not (standard and (to_beat := standard.latency)):
        return list(timed)

    def settled(rival: Record) -> Record:
        if rival is standard or not rival.latency or rival.latency > to_beat:
            return rival
        noise = max((rival.spread + standard.spread) / 2, _LEAST_NOISE)
        is_clear = rival.latency * (1 + noise) < to_beat
        return rival if is_clear else replace(rival, latency=math.nextafter(to_beat, math.inf))

    return [settled(each) for each in timed]


def gain_over(untuned: Trace | None, timed: Sequence[Record]) -> float | None:
    """How many times as fast as the untuned choice a round's winner is, if that was timed in it."""
    latencies = {each.trace: each.latency for each in timed if each.latency}
    return latencies[untuned] / min(latencies.values()) if untuned in latencies else None


def dated_after(earlier: Iterable[Record], retimed: Iterable[Record]) -> list[Record]:
    """Later timings overrule earlier ones, and the clock that dated those may have been ahead."""
    newest = max((record.taken_at for record in earlier), default=EARLIEST)
    not_before = min(newest + _TICK, LATEST - _TICK)
    return [replace(record, taken_at=max(record.taken_at, not_before)) for record in retimed]
