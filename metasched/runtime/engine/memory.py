"""One block of memory for a run, in which buffers that are never alive together share a place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metasched.integers import round_up
from metasched.runtime.engine.layer import Layer
from metasched.runtime.memory import bytes_of

_ALIGNMENT = 256


class MemoryPlan(NamedTuple):
    """Offsets in bytes: of the buffers between layers, by number, and of each layer's scratch."""

    buffers: dict[int, int]
    scratch: list[int]
    size: int


class _Need(NamedTuple):
    size: int
    first: int
    last: int


def plan_memory(layers: Sequence[Layer], ends: int, scratch_bytes: Sequence[int]) -> MemoryPlan:
    """Buffers with numbers below `ends` are the caller's."""
    last_read = {n: step for step, x in enumerate(layers) for n in x.inputs if isinstance(n, int)}
    between = {
        number: _Need(bytes_of(layer.workload, [tensor], {}), step, last_read.get(number, step))
        for step, layer in enumerate(layers)
        for number, tensor in zip(layer.outputs, layer.workload.outputs, strict=True)
        if number >= ends
    }
    needs = [*(_Need(size, n, n) for n, size in enumerate(scratch_bytes)), *between.values()]
    offsets, size = _place(needs)
    buffers = dict(zip(between, offsets[len(layers) :], strict=True))
    return MemoryPlan(buffers, offsets[: len(layers)], size)


def _place(needs: list[_Need]) -> tuple[list[int], int]:
    """The largest first, each in the lowest gap that is free for all its life."""
    offsets = [0] * len(needs)
    placed = np.zeros((len(needs), 4), np.int64)  # Start, stop, first step, last step.
    for count, number in enumerate(sorted(range(len(needs)), key=lambda n: -needs[n].size)):
        size, first, last = needs[number]
        earlier = placed[:count]
        alive = earlier[(earlier[:, 2] <= last) & (earlier[:, 3] >= first)]
        starts, stops = alive[np.argsort(alive[:, 0]), :2].T
        free_from = np.maximum.accumulate(np.append(0, stops))
        offsets[number] = offset = int(
            free_from[np.append(free_from[:-1] + size <= starts, True)][0]
        )
        placed[count] = offset, offset + round_up(size, _ALIGNMENT), first, last
    return offsets, int(placed[:, 1].max(initial=0))
