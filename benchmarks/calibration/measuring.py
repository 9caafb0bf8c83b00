"""Timing the probes, and the two costs that need no fit: the clock and a call."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import metasched as ms
from calibration.probes import ITEMSIZE, Probe
from metasched.runtime.arrays import aligned_copy
from suite import bound

_BURST_SECONDS = 0.002
_CHAIN_POINTS = 256
_CHAIN_LINKS = 256
# NumPy's arrays start this far into a cache line, as the estimate expects of a caller's.
_MISALIGNMENT_BYTES = 16


class Timings(NamedTuple):
    hertz: float
    call_seconds: float
    probe_seconds: list[float]


def measure(probes: Sequence[Probe], target: ms.Target, seconds: float) -> Timings:
    own = [
        _chain(0, 1),
        _chain(_CHAIN_LINKS, _CHAIN_POINTS),
        _chain(2 * _CHAIN_LINKS, _CHAIN_POINTS),
    ]
    kernels = [ms.build(schedule, target) for schedule in own]
    kernels += [ms.build(probe.schedule, probe.target) for probe in probes]
    # All read the same memory, so that the large ones take no more than one of them.
    largest = max(math.prod(x.shape) for kernel in kernels for x in kernel.workload.inputs)
    skipped = _MISALIGNMENT_BYTES // ITEMSIZE
    memory = aligned_copy(np.full(skipped + largest, 0.5, "float32"))[skipped:]
    calls = [_call_of(kernel, memory) for kernel in kernels]
    call, short_chain, long_chain, *probe_seconds = _least_seconds(calls, seconds)
    # The difference leaves out the loop, the call, and the overlap of one point with the next.
    cycles = 2 * _CHAIN_LINKS * _CHAIN_POINTS
    return Timings(cycles / (long_chain - short_chain), call, probe_seconds)


def _chain(links: int, points: int) -> ms.Schedule:
    """A link is two integer instructions that wait for the one before, and each takes a cycle."""
    x = ms.placeholder((points, 2), "int32")

    def chained(i: Any) -> Any:
        value = x[i, 0]
        for _ in range(links):
            value = (value + x[i, 1]) ^ x[i, 0]
        return value

    return ms.Schedule(ms.Workload([x], [ms.compute((points,), chained)]))


def _call_of(kernel: ms.Kernel, memory: Any) -> Callable[[], object]:
    arrays = [
        memory[: math.prod(x.shape)].reshape(x.shape).view(x.dtype) for x in kernel.workload.inputs
    ]
    result = kernel(*arrays)
    kernel, free = bound(kernel, arrays)
    return partial(kernel, *free, out=result)


def _least_seconds(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Other work only ever adds time. Going round the calls spreads each one over the whole run."""
    least = [math.inf] * len(calls)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or math.inf in least:
        for number, call in enumerate(calls):
            call()  # It fills the caches and wakes the threads.
            burst_end = time.perf_counter() + _BURST_SECONDS
            while (start := time.perf_counter()) < burst_end:
                call()
                least[number] = min(least[number], time.perf_counter() - start)
    return least
