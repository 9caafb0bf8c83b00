"""PyTorch's symbolic sizes as open sizes, and its types as ours."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.open_sizes import Size
from metasched.model.graph.assumptions import maximum, minimum
from metasched.model.graph.buffers import Order
from metasched.runtime.arrays import Array, as_array

Symbols = Mapping[sympy.Symbol, Size]

_DTYPES = {getattr(torch, each): each for each in DType}


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise ModelError(f"it has the type {dtype}")
    return _DTYPES[dtype]


def torch_dtype(dtype: str) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype)
    return found


def array_of(tensor: torch.Tensor) -> Array:
    """On the host, it shares the tensor's memory."""
    return as_array(tensor.detach().cpu(), dtype_of(tensor.dtype), "a weight")


def expression_of(size: int | torch.SymInt) -> sympy.Expr:
    """With whatever PyTorch has learned of its symbols, such as that two are equal."""
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def sizes_in(value: Any) -> Iterator[int | torch.SymInt]:
    """Of what a node gives: a tensor, a size, or several of those."""
    if isinstance(value, torch.Tensor):
        yield from value.shape
    elif isinstance(value, torch.SymInt):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from sizes_in(each)


def size_of(size: int | torch.SymInt, symbols: Symbols) -> Size:
    return size if isinstance(size, int) else _translated(expression_of(size), symbols)


def _translated(expression: sympy.Expr, symbols: Symbols) -> Size:
    if expression.is_Integer:
        return int(expression)
    if expression in symbols:
        return symbols[expression]
    if expression.is_Symbol:
        raise ModelError("one of its sizes depends on the data")
    parts = [_translated(each, symbols) for each in expression.args if not each.is_Boolean]
    match expression:
        case sympy.Add():
            return sum(parts)
        case sympy.Mul():
            return math.prod(parts)
        case sympy.Pow() | functions.PowByNatural() if isinstance(parts[1], int) and parts[1] >= 0:
            return math.prod([parts[0]] * parts[1])
        case functions.FloorDiv():
            return parts[0] // parts[1]
        case functions.Mod() | functions.PythonMod() | sympy.Mod():
            return parts[0] % parts[1]
        case functions.Max() | sympy.Max():
            return reduce(maximum, parts)
        case functions.Min() | sympy.Min():
            return reduce(minimum, parts)
        case _:
            raise ModelError(f"it has the size {expression}, which is no arithmetic of integers")


def hint_of(size: int | torch.SymInt) -> int:
    """Its value in the call that was traced. Reading it adds no guard."""
    return size if isinstance(size, int) else int(size.node.hint or 2)


def order_of(tensor: torch.Tensor) -> Order:
    """Its axes from the outermost in memory. One that it does not vary along keeps its place."""
    sizes, strides = (list(map(hint_of, each)) for each in (tensor.shape, tensor.stride()))
    moving = [axis for axis, size in enumerate(sizes) if size > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(sizes)))
