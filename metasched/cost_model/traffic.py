"""How a stage's loops walk through memory, and the bytes that each cache must fetch for them."""

import math
from collections.abc import Sequence, Set
from functools import lru_cache
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.nodes import Node, Var
from metasched.schedule.analysis.summary import Storage
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.analysis.work import slopes
from metasched.schedule.body import Buffer
from metasched.workload import Workload

_LINE = 64
# Addresses this far apart compete for one set of a cache.
_WAY_BYTES = 4096
# About how many sequences a processor's prefetcher can follow at once.
_MOST_STREAMS = 12
_USABLE_SHARE = 0.8


class Access(NamedTuple):
    """`footprints[d]` are the bytes that the loops from depth `d` inwards touch.

    `pressures[d]` is how much of a cache they fill, given that strides may leave sets unused.
    Memory sees it as `streams` interleaved sequences, each `stream_bytes` long. `stride` is the
    distance between lanes, or None if they are scattered. `neighbours` are the variables that step
    to the next element. `local_bytes` is the size of a buffer that an outer loop reuses.
    """

    variables: Set[Var]
    neighbours: Set[Var]
    stride: int | None
    footprints: list[float]
    pressures: list[float]
    streams: float
    stream_bytes: float
    local_bytes: float


class _Address(NamedTuple):
    """For each digit its size and its pitch in elements, and how far each variable moves which."""

    sizes: list[int]
    pitches: list[int]
    moves: dict[Var, list[tuple[int, float]]]
    neighbours: frozenset[Var]
    stride: int | None


def access_of(
    buffer: Buffer,
    storage: Storage,
    indices: tuple[Node, ...],
    extents: dict[Var, int],
    lane: Var | None,
    workload: Workload,
) -> Access:
    sizes, pitches, moves, neighbours, stride = _address(storage, indices, lane, workload)
    itemsize = buffer.dtype.itemsize
    spans, count, streams = [1.0] * len(sizes), 1, 1.0
    footprint = pressure = stream_bytes = float(itemsize)
    footprints, pressures, followed = [footprint], [pressure], True
    for variable, extent in reversed(extents.items()):
        if extent > 1 and variable in moves:
            count *= extent
            for digit, slope in moves[variable]:
                spans[digit] = min(spans[digit] + slope * (extent - 1), sizes[digit])
            last = len(sizes) - 1
            while last and spans[last] >= sizes[last]:
                last -= 1
            run = min(spans[last] * pitches[last], count) * itemsize
            pieces = min(math.prod(spans[:last]), count)
            footprint = min(pieces * max(run, _LINE), count * _LINE)
            pitch = next((pitches[n] for n in reversed(range(last)) if spans[n] > 1), 0)
            crowding = math.gcd(pitch * itemsize, _WAY_BYTES) / max(run, _LINE) if pitch else 1
            pressure = footprint * max(crowding, 1)
            followed = followed and pieces <= _MOST_STREAMS
            if followed and run > stream_bytes:
                streams, stream_bytes = pieces, run
        footprints.append(footprint)
        pressures.append(pressure)
    local = math.prod(sizes) * itemsize if storage.site else math.inf
    return Access(
        moves.keys(),
        neighbours,
        stride,
        footprints[::-1],
        pressures[::-1],
        streams,
        stream_bytes,
        local,
    )


@lru_cache(maxsize=4096)
def _address(
    storage: Storage, indices: tuple[Node, ...], lane: Var | None, workload: Workload
) -> _Address:
    digits = storage.digits(indices)
    sizes = [max(typical_value(size, workload), 1) for size in storage.shape]
    pitches = [math.prod(sizes[n + 1 :]) for n in range(len(sizes))]
    moves: dict[Var, list[tuple[int, float]]] = {}
    for position, digit in enumerate(digits):
        for variable, slope in slopes(digit, workload).items():
            moves.setdefault(variable, []).append((position, slope))
    neighbours = frozenset(v for v, move in moves.items() if move == [(len(sizes) - 1, 1)])
    stride: int | None = 0
    if lane in moves:
        stride = index.stride_of(
            index.weighted_sum((digits[n], pitches[n]) for n, _ in moves[lane]), lane
        )
    return _Address(sizes, pitches, moves, neighbours, stride)


def fetched_bytes(
    accesses: Sequence[Access], extents: Sequence[int], capacity: float, *, warm: bool
) -> list[float]:
    """By each access. Data stays from one iteration of a loop to the next if all of it fits.

    In a `warm` cache, it stays from one call to the next too.
    """
    totals = map(sum, zip(*[access.pressures for access in accesses], strict=True))
    fitting = next((d for d, x in enumerate(totals) if x <= _USABLE_SHARE * capacity), len(extents))
    if warm and not fitting:
        return [0] * len(accesses)
    depth = max(fitting - 1, 0)
    repeats = math.prod(extents[:depth])
    return [x.footprints[depth] * repeats * (x.local_bytes > capacity / 2) for x in accesses]
