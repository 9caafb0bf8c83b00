"""How a stage's loops walk through memory, and the bytes that each cache must fetch for them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from metasched.ir import index
from metasched.ir.nodes import Node, Var
from metasched.ir.workload import Workload
from metasched.schedule.body import Buffer
from metasched.schedule.summary import Storage
from metasched.schedule.typical import typical_value
from metasched.schedule.work import slopes

_LINE = 64
# Prefetchers keep up with contiguous runs of this many bytes.
_LONG_RUN = 1024


class Access(NamedTuple):
    """`footprints[d]` are the bytes that the loops from depth `d` inwards touch.

    `runs[d]` is the length of their contiguous pieces. `stride` is the distance between lanes, or
    None if they are scattered. `local_bytes` is the size of a buffer that an outer loop reuses.
    """

    variables: frozenset[Var]
    stride: int | None
    footprints: list[float]
    runs: list[float]
    local_bytes: float


def access_of(
    buffer: Buffer,
    storage: Storage,
    indices: tuple[Node, ...],
    extents: Mapping[Var, int],
    lane: Var | None,
    workload: Workload,
) -> Access:
    digits = storage.digits(indices)
    sizes = [max(typical_value(size, workload), 1) for size in storage.shape]
    moves = [slopes(digit, workload) for digit in digits]
    variables = frozenset(variable for move in moves for variable in move)
    itemsize = buffer.dtype.itemsize
    spans, count = [1.0] * len(digits), 1
    footprints, runs = [float(itemsize)], [float(itemsize)]
    for variable, extent in reversed(list(extents.items())):
        if variable not in variables or extent < 2:
            footprints.append(footprints[-1])
            runs.append(runs[-1])
            continue
        count *= extent
        for n, move in enumerate(moves):
            spans[n] = min(spans[n] + move.get(variable, 0) * (extent - 1), sizes[n])
        run = 1.0
        for span, size in zip(reversed(spans), reversed(sizes), strict=True):
            run *= span
            if span < size:
                break
        in_lines = math.prod(spans) / run * max(run * itemsize, _LINE)
        footprints.append(min(in_lines, count * _LINE))
        runs.append(run * itemsize)
    local = math.prod(sizes) * itemsize if storage.site else math.inf
    return Access(variables, _lane_stride(digits, sizes, lane), footprints[::-1], runs[::-1], local)


def _lane_stride(digits: Sequence[Node], sizes: Sequence[int], lane: Var | None) -> int | None:
    if lane is None:
        return 0
    offset = index.weighted_sum(
        (digit, math.prod(sizes[n + 1 :])) for n, digit in enumerate(digits)
    )
    return index.stride_of(offset, lane)


def fetched_bytes(accesses: Sequence[Access], extents: Sequence[int], capacity: int) -> float:
    """Data stays from one iteration of a loop to the next if all that one touches fits."""
    totals = [sum(level) for level in zip(*(access.footprints for access in accesses), strict=True)]
    fitting = next((d for d, total in enumerate(totals) if total <= 0.75 * capacity), len(extents))
    if not fitting:  # Kernels are timed warm.
        return 0
    depth = fitting - 1
    cost = sum(
        access.footprints[depth] * (1 + max(1 - access.runs[depth] / _LONG_RUN, 0))
        for access in accesses
        if access.local_bytes > capacity / 2
    )
    return cost * math.prod(extents[:depth])
