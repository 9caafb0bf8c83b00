"""How a stage's loops walk through one buffer."""

import math
from collections.abc import Set
from functools import lru_cache
from typing import NamedTuple

from metasched.ir.nodes import Node, Var
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.analysis.work import slopes
from metasched.schedule.body import Buffer
from metasched.target.processors import LINE_BYTES
from metasched.workload import Workload

_PIXEL_BYTES = 16


class Region(NamedTuple):
    """What some loops touch: `pieces` runs of `run_bytes` each, which start `pitch_bytes` apart.

    The `footprint` is their bytes, with a short run counted as a whole cache line.
    """

    footprint: float
    pieces: float
    run_bytes: float
    pitch_bytes: int


class Access(NamedTuple):
    """One load or store. `regions[d]` is what the loops from depth `d` inwards touch."""

    storage: Storage
    indices: tuple[Node, ...]
    variables: Set[Var]
    neighbours: Set[Var]
    """The variables that step to the next element."""
    regions: list[Region]
    local_bytes: float
    """The size of a buffer that an outer loop reuses. For any other, it is infinite."""


class _Address(NamedTuple):
    """Each stored axis's size and pitch in elements, and how far each variable moves which axis."""

    sizes: list[int]
    pitches: list[int]
    moves: dict[Var, list[tuple[int, float]]]
    neighbours: frozenset[Var]


def access_of(
    buffer: Buffer,
    storage: Storage,
    indices: tuple[Node, ...],
    extents: dict[Var, int],
    workload: Workload,
) -> Access:
    """`extents` are those of the loops around the access, outermost first."""
    address, itemsize = _address(storage, indices, workload), buffer.dtype.itemsize
    spans, elements = [1.0] * len(address.sizes), 1
    region = Region(footprint=itemsize, pieces=1, run_bytes=itemsize, pitch_bytes=0)
    regions = [region]
    for variable, extent in reversed(extents.items()):
        if extent > 1 and variable in address.moves:
            elements *= extent
            for axis, slope in address.moves[variable]:
                spans[axis] = min(spans[axis] + slope * (extent - 1), address.sizes[axis])
            region = _region(address, spans, elements, itemsize)
        regions.append(region)
    local_bytes = math.prod(address.sizes) * itemsize if storage.site else math.inf
    variables = address.moves.keys()
    return Access(storage, indices, variables, address.neighbours, regions[::-1], local_bytes)


def _region(address: _Address, spans: list[float], elements: int, itemsize: int) -> Region:
    """Of a box with these `spans` on the stored axes, in which at most `elements` are touched."""
    # A run goes on through the inner axes that the box covers whole.
    run_axis = len(spans) - 1
    if run_axis and spans[-2] > 1 and address.sizes[-1] * itemsize <= _PIXEL_BYTES:
        # One channel of neighbouring pixels brings the others with it.
        elements = elements * math.ceil(address.sizes[-1] / spans[-1])
        spans = [*spans[:-1], address.sizes[-1]]
    while run_axis and spans[run_axis] >= address.sizes[run_axis]:
        run_axis -= 1
    run_bytes = min(spans[run_axis] * address.pitches[run_axis], elements) * itemsize
    pieces = min(math.prod(spans[:run_axis]), elements)
    footprint = min(pieces * max(run_bytes, LINE_BYTES), elements * LINE_BYTES)
    for axis in reversed(range(run_axis)):
        if spans[axis] > 1:
            return Region(footprint, pieces, run_bytes, address.pitches[axis] * itemsize)
    return Region(footprint, pieces, run_bytes, 0)


@lru_cache(maxsize=4096)
def _address(storage: Storage, indices: tuple[Node, ...], workload: Workload) -> _Address:
    sizes = [max(typical_value(size, workload), 1) for size in storage.shape]
    pitches = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    moves: dict[Var, list[tuple[int, float]]] = {}
    for axis, position in enumerate(storage.coordinates(indices)):
        for variable, slope in slopes(position, workload).items():
            moves.setdefault(variable, []).append((axis, slope))
    to_next_element = [(len(sizes) - 1, 1)]
    neighbours = frozenset(variable for variable in moves if moves[variable] == to_next_element)
    return _Address(sizes, pitches, moves, neighbours)
