"""Timing contenders side by side."""

import os
import statistics
import time
from collections.abc import Callable, Sequence

# Every benchmark imports this, and its times to compile are those of a first process.
os.environ["METASCHED_CACHE"] = "off"

_BURST_SECONDS = 0.1
# The libraries keep their threads spinning after a call, which slows whoever comes next.
_PAUSE_SECONDS = 0.15


def race(contenders: Sequence[Callable[[], object]], bursts: int = 7) -> list[float]:
    """Each one's median seconds for a call from Python, over alternating bursts."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(bursts):
        for contender, own in zip(contenders, times, strict=True):
            time.sleep(_PAUSE_SECONDS)
            contender()
            end = time.perf_counter() + _BURST_SECONDS
            while (start := time.perf_counter()) < end:
                contender()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]
