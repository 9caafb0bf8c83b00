"""Memory that lasts from run to run, and grows."""

from __future__ import annotations

import ctypes
from typing import Protocol

import numpy as np

from metasched.integers import round_up
from metasched.runtime.arrays import Array, address_of, aligned_empty
from metasched.runtime.memory import require_room

_ALIGNMENT = 256
_GROWTH = 2


class Memory(Protocol):
    """Where an engine's kernels can read and write."""

    def allocate(self, size: int) -> tuple[int, object]:
        """An address, and what must be held for as long as it is used."""

    def require_room(self, size: int) -> None:
        """Raise a `MemoryError` if `allocate` might grant this much without having it."""

    def copy(self, to: int, source: int, size: int) -> None: ...

    def write(self, to: int, array: Array) -> None: ...

    def read(self, array: Array, source: int) -> None: ...

    def wait_for(self, stream: int) -> None:
        """Return when the work that is queued there has been done."""


class HostMemory:
    def allocate(self, size: int) -> tuple[int, object]:
        array = aligned_empty((size,), np.dtype(np.uint8))
        return address_of(array), array

    def require_room(self, size: int) -> None:
        require_room(size)

    def copy(self, to: int, source: int, size: int) -> None:
        ctypes.memmove(to, source, size)

    def write(self, to: int, array: Array) -> None:
        self.copy(to, address_of(array), array.nbytes)

    def read(self, array: Array, source: int) -> None:
        self.copy(address_of(array), source, array.nbytes)

    def wait_for(self, stream: int) -> None:
        """The processor queues nothing."""


class Blocks:
    """`count` blocks of `capacity` bytes each."""

    def __init__(self, memory: Memory, count: int, capacity: int) -> None:
        self._memory, self.count, self.capacity = memory, count, round_up(capacity, _ALIGNMENT)
        start, self._owner = memory.allocate(count * self.capacity) if capacity else (0, None)
        self.addresses = start + self.capacity * np.arange(count, dtype=np.int64)

    @classmethod
    def of(cls, memory: Memory, rows: Array) -> Blocks:
        """One for each row of bytes."""
        blocks = cls(memory, *rows.shape)
        for address, row in zip(blocks.addresses.tolist(), rows, strict=True):
            memory.write(address, row)
        return blocks

    def read(self, size: int) -> Array:
        rows = np.empty((self.count, size), np.uint8)
        for address, row in zip(self.addresses.tolist(), rows, strict=True):
            self._memory.read(row, address)
        return rows

    def none(self) -> Blocks:
        """As many, with no room."""
        return Blocks(self._memory, self.count, 0) if self.capacity else self

    def copy(self, kept: int, capacity: int | None = None) -> Blocks:
        """New ones that start with the same `kept` bytes."""
        blocks = Blocks(self._memory, self.count, capacity or kept)
        for to, source in zip(blocks.addresses.tolist(), self.addresses.tolist(), strict=True):
            self._memory.copy(to, source, kept)
        return blocks

    def with_room(self, size: int, *, kept: int) -> Blocks:
        """These, or larger ones. Over all its growth, each byte is moved about once."""
        if size <= self.capacity:
            return self
        self._memory.require_room(self.count * (size + kept))  # Both are held during the move.
        try:
            return self.copy(kept, max(size, _GROWTH * self.capacity))
        except MemoryError:
            return self.copy(kept, size)
