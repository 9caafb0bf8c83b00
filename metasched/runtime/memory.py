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
