"""Timing contenders side by side."""

import statistics
import time
from collections.abc import Callable, Sequence

_BURSTS = 5
_BURST_SECONDS = 0.15
# OpenBLAS and OpenMP keep their threads spinning after a call, which slows whoever comes next.
_PAUSE_SECONDS = 0.25


def race(contenders: Sequence[Callable[[], object]]) -> list[float]:
    """Each one's median seconds for a call from Python, over alternating bursts."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(_BURSTS):
        for contender, own in zip(contenders, times, strict=True):
            time.sleep(_PAUSE_SECONDS)
            contender()
            end = time.perf_counter() + _BURST_SECONDS
            while (start := time.perf_counter()) < end:
                contender()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]
