"""A program, loaded and ready to be called with addresses."""

import ctypes
import hashlib
import struct
from collections.abc import Sequence
from typing import Self

import numpy as np

from metasched.codegen.program import Program
from metasched.errors import BoundsError
from metasched.runtime.arrays import Array, address_of, aligned_empty
from metasched.runtime.jit import LoadedCode, remembered_object
from metasched.runtime.pool import pool_address
from metasched.target.target import Target

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 4)
_BYTES = np.dtype(np.uint8)


def words(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def addresses(arrays: Sequence[Array | None]) -> bytes:
    return words([0 if array is None else address_of(array) for array in arrays])


class Executable:
    """`buffers` and `dims` are arrays of words, as `Program` describes. Calls release the GIL."""

    def __init__(self, program: Program, code: bytes) -> None:
        self.program, self.digest = program, hashlib.sha256(code).hexdigest()
        self._code = LoadedCode(code)
        self._prepare = _ENTRY(self._code.address("prepare"))
        self.run_address = self._code.address("run")
        self._run = _ENTRY(self.run_address)
        self._pool = pool_address()

    @classmethod
    def of(cls, program: Program, target: Target) -> Self:
        target.require_runs_here()
        return cls(program, remembered_object(program.source, target))

    def new_prepared(self) -> list[Array]:
        return [aligned_empty((size,), _BYTES) for size in self.program.prepared_bytes]

    @staticmethod
    def new_scratch(size: int) -> Array:
        return aligned_empty((size,), _BYTES)

    def prepare(self, buffers: bytes, scratch: int) -> None:
        self._prepare(buffers, None, scratch, self._pool)

    def run(self, buffers: bytes, dims: bytes, scratch: int) -> None:
        if status := self._run(buffers, dims, scratch, self._pool):
            raise BoundsError(self.program.failures[status - 1])
