"""The buffers that live inside a kernel's loops, and which of them must move to global memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from metasched.integers import round_up
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import Buffer
from metasched.target.gpus import VECTOR_BYTES

# Not in bytes, so that the components of a tuple, which are stored together, move together.
MOST_PRIVATE_ELEMENTS = 1 << 14
# Every GPU's blocks have this much shared memory, with room beside it for the totals of teams.
_MOST_SHARED_BYTES = 40 << 10


def aligned(size: int) -> int:
    return round_up(size, VECTOR_BYTES)


class Tile(NamedTuple):
    """Buffers that are stored alike."""

    buffers: tuple[Buffer, ...]
    storage: Storage

    @classmethod
    def of(cls, group: Group, id: int) -> Tile:
        return cls(group.nests[id].stage.body.outputs, group.storage[id])

    @classmethod
    def of_state(cls, group: Group) -> Tile:
        return cls(tuple(group.carried), next(iter(group.carried.values())))

    @property
    def bytes(self) -> int:
        return sum(aligned(self.storage.size.hi * each.dtype.itemsize) for each in self.buffers)


def buffers_in(tiles: Iterable[Tile]) -> frozenset[Buffer]:
    return frozenset(buffer for tile in tiles for buffer in tile.buffers)


def spilled_tiles(in_block: Sequence[Tile], in_thread: Sequence[Tile]) -> list[Tile]:
    """For a recurrence, whose tiles cannot shrink to fit. Shared memory goes to the smallest."""
    ordered = sorted(in_block, key=lambda tile: tile.bytes)
    totals = itertools.accumulate(tile.bytes for tile in ordered)
    beyond = [x for x, total in zip(ordered, totals, strict=True) if total > _MOST_SHARED_BYTES]
    return beyond + [tile for tile in in_thread if tile.storage.size.hi > MOST_PRIVATE_ELEMENTS]
