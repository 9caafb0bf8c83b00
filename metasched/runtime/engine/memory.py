"""One block of memory for a run, in which buffers that are never alive together share a place.

Which buffer lies above which is settled once, at the typical sizes. A buffer's offset is then the
highest end among those below it, so the same order serves every size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metasched.runtime.size_table import Code, SizeTable, Slot

_ALIGNMENT = 256
# Sizes are cut to this for the choice of an order, so that their sum fits in a word.
_LARGEST_COMPARED = 1 << 44


class Need(NamedTuple):
    """Bytes that must be kept from the `first` step to the `last`."""

    size: Slot
    first: int
    last: int


def place(
    table: SizeTable, needs: Sequence[Need], typical: Sequence[int]
) -> tuple[list[Slot], Slot]:
    """Their offsets and the whole size. The largest go first, each to the lowest gap that fits."""
    padded = {size: table.rounded_up(size, _ALIGNMENT) for size in {x.size: 0 for x in needs}}
    values = table.values(typical)
    sizes = [min(max(values[padded[x.size]], _ALIGNMENT), _LARGEST_COMPARED) for x in needs]
    real = [number for number, need in enumerate(needs) if table.known(need.size) != 0]
    placed = np.zeros((len(real), 5), np.int64)  # Start, stop, first step, last step, number.
    for count, number in enumerate(sorted(real, key=lambda n: -sizes[n])):
        size, (_, first, last) = sizes[number], needs[number]
        alive = _alive(placed[:count], first, last)
        starts, stops = alive[np.argsort(alive[:, 0]), :2].T
        free_from = np.maximum.accumulate(np.append(0, stops))
        offset = free_from[np.append(free_from[:-1] + size <= starts, True)][0]
        placed[count] = offset, offset + size, first, last, number
    offsets, ends = [table.number(0)] * len(needs), dict[int, Slot]()
    placed = placed[np.argsort(placed[:, 0], kind="stable")]
    for count, (_, _, first, last, number) in enumerate(placed.tolist()):
        below = {ends[each] for each in _alive(placed[:count], first, last)[:, 4].tolist()}
        offsets[number] = table.combined(Code.MAXIMUM, below, 0)
        ends[number] = table.apply(Code.ADD, offsets[number], padded[needs[number].size])
    return offsets, table.combined(Code.MAXIMUM, set(ends.values()), 0)


def _alive(placed: np.ndarray, first: int, last: int) -> np.ndarray:
    return placed[(placed[:, 2] <= last) & (placed[:, 3] >= first)]
