"""A workload's inputs."""

from __future__ import annotations

import math

import numpy as np

from metasched.errors import WorkloadError
from metasched.ir.dtypes import DType, Number, as_dtype
from metasched.ir.expr import Expr
from metasched.ir.nodes import (
    Const,
    Node,
)
from metasched.ir.tensor import Shape, Tensor, as_extents, as_size, check_bytes, check_name


def placeholder(
    shape: Shape,
    dtype: object = "float32",
    name: str | None = None,
    constant: bool = False,
    values: tuple[Number | Expr, Number | Expr] | None = None,
    sorted: bool = False,
) -> Tensor:
    """An input.

    `constant` marks weights that can be packed once. Tuning draws its data from the half-open
    range `values`, ascending if `sorted`; neither promises anything about later calls.
    """
    label = check_name(name) or "input"
    element = as_dtype(dtype)
    extents = as_extents(shape, label)
    check_bytes(extents, element, label)
    return Tensor(
        label,
        extents,
        element,
        element.limits,
        named=name is not None,
        constant=bool(constant),
        values=None if values is None else _data_range(values, element, label),
        sorted=bool(sorted),
    )


def _data_range(values: object, dtype: DType, name: str) -> tuple[Node, Node]:
    if not isinstance(values, tuple | list) or len(values) != 2:
        raise WorkloadError(f"the values of {name!r} must be a pair (lo, hi)")

    def bound(value: object) -> Node:
        if dtype.is_float and isinstance(value, int | float | np.number):
            if not math.isfinite(value):
                raise WorkloadError(f"the values of {name!r} must be finite")
            return Const(float(value), DType.FLOAT64)
        node = value.node if isinstance(value, Expr) else None
        number = node.value if isinstance(node, Const) else value
        if dtype is DType.UINT64 and isinstance(number, int | np.integer) and number >= 1 << 63:
            if number > 1 << 64:
                raise WorkloadError(f"the values of {name!r} do not fit {dtype}")
            # No type holds 2**64 itself, so the greatest uint64 is never drawn.
            return Const(min(int(number), dtype.limits[1]), dtype)
        return as_size(value, f"a bound on the values of {name!r}")

    low, high = map(bound, values)
    if isinstance(low, Const) and isinstance(high, Const):
        if low.value >= high.value:
            raise WorkloadError(f"the values of {name!r}, [{low.value}, {high.value}), are empty")
        if not dtype.is_float and (low.value < dtype.limits[0] or high.value > dtype.limits[1] + 1):
            raise WorkloadError(f"the values of {name!r} do not fit {dtype}")
    return low, high
