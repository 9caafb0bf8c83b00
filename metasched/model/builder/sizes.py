"""Between open sizes and the tensors that hold them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr, as_expr
from metasched.ir.open_sizes import Size, dims_of, is_open, size_from
from metasched.model.builder.operations import listed, operation
from metasched.model.graph.buffers import Kind, TensorView, constant
from metasched.model.graph.formulas import is_short, listed_elements
from metasched.model.graph.size_arithmetic import size_behind
from metasched.ops.formulas.readers import Point


def size_tensor(sizes: Size | Sequence[Size]) -> TensorView:
    """A scalar or a vector of int64."""
    elements = sizes if isinstance(sizes, Sequence) else [sizes]
    if not is_open(*elements):
        return constant(sizes, DType.INT64)
    shape = (len(sizes),) if isinstance(sizes, Sequence) else ()
    return listed(list(map(as_expr, elements)), shape, DType.INT64)


def sizes_in(x: TensorView) -> list[Size] | None:
    """Its elements, row by row, if it is a short formula of whole numbers."""
    elements = listed_elements(x) if x.buffer.is_formula and is_short(x) else None
    sizes = [size_behind(each.node, may_assume=True) for each in elements or ()]
    whole = [each for each in sizes if each is not None]
    return whole if elements and len(whole) == len(sizes) else None


def reduced_sizes(
    combine: Callable[[Expr, Expr], Expr], x: TensorView, axes: Sequence[int]
) -> TensorView | None:
    """As `reduction`, but it stays a formula. None unless `x` is a short one of whole numbers."""
    is_of_sizes = x.buffer.is_formula and x.dtype.is_integer and is_short(x)
    if not (elements := listed_elements(x) if is_of_sizes else None):
        return None
    groups: defaultdict[tuple[int, ...], list[Expr]] = defaultdict(list)
    for point, element in zip(np.ndindex(*map(int, x.shape)), elements, strict=True):
        groups[tuple(at for axis, at in enumerate(point) if axis not in axes)].append(element)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return listed([reduce(combine, each) for each in groups.values()], shape, x.dtype)


def dims_behind(x: TensorView) -> list[str]:
    """The names of the open sizes that a formula's shape or, if it is short, its values follow."""
    elements = listed_elements(x) if x.buffer.is_formula and is_short(x) else None
    used = [size_from(dim) for each in elements or () for dim in each.node.variables]
    return list(map(str, dims_of(*x.shape, *used)))


def positions(
    count: Size, start: Size = 0, step: Size = 1, dtype: DType = DType.INT64
) -> TensorView:
    """As `arange`. With any open size, it is never stored."""
    if not is_open(count, start, step):
        return constant(np.arange(int(count)) * int(step) + int(start), dtype)

    def element(at: Point) -> Expr:
        return (at[0] * step + start).astype(dtype)

    return operation(Kind.POINTWISE, [], element, (count,), dtype, uses_sizes=is_open(start, step))
