"""One block of memory for a run, in which buffers that are never alive together share a place."""

from collections.abc import Sequence
from typing import NamedTuple

from metasched.model.model import Layer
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
        x.output: _Need(bytes_of(x.workload, x.workload.outputs, {}), n, last_read.get(x.output, n))
        for n, x in enumerate(layers)
        if x.output >= ends
    }
    needs = [*(_Need(size, n, n) for n, size in enumerate(scratch_bytes)), *between.values()]
    offsets, size = _place(needs)
    buffers = dict(zip(between, offsets[len(layers) :], strict=True))
    return MemoryPlan(buffers, offsets[: len(layers)], size)


def _place(needs: list[_Need]) -> tuple[list[int], int]:
    """The largest first, each in the lowest gap that is free for all its life."""
    taken: dict[int, list[tuple[int, int]]] = {}
    offsets, total = [0] * len(needs), 0
    for number in sorted(range(len(needs)), key=lambda n: -needs[n].size):
        size, first, last = needs[number]
        steps = [taken.setdefault(step, []) for step in range(first, last + 1)]
        offset = 0
        for start, stop in sorted({each for step in steps for each in step}):
            if offset + size <= start:
                break
            offset = max(offset, stop)
        stop = offset + -(-size // _ALIGNMENT) * _ALIGNMENT
        for step in steps:
            step.append((offset, stop))
        offsets[number], total = offset, max(total, stop)
    return offsets, total
