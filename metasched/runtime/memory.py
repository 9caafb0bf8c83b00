"""Refusing work that cannot fit, before anything is allocated."""

import math
from collections.abc import Iterable, Mapping
from functools import cache

from metasched.errors import ArgumentError
from metasched.ir.sizes import tensor_shape
from metasched.ir.tensor import Tensor
from metasched.target.host import usable_memory
from metasched.workload import Workload

machine_memory = cache(usable_memory)


def bytes_of(workload: Workload, tensors: Iterable[Tensor], dims: Mapping[str, int]) -> int:
    return sum(math.prod(tensor_shape(workload, t, dims)) * t.dtype.itemsize for t in tensors)


def require_memory(workload: Workload, verb: str, needed: int) -> None:
    if needed > machine_memory():
        raise ArgumentError(
            f"{verb} {workload.name!r} at these sizes needs {needed / 1e9:,.1f} GB of memory, "
            f"and this machine has {machine_memory() / 1e9:,.1f} GB"
        )


def require_room(needed: int) -> None:
    """Linux would grant more than it has, and end the process when the pages are written."""
    if needed > machine_memory():
        has = machine_memory() / 1e9
        raise MemoryError(f"it needs {needed / 1e9:,.1f} GB, and this machine has {has:,.1f} GB")
