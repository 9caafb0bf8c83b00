"""Reductions of an element `x` over reduction axes. The caller widens `x` as it needs."""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import reduce

from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.elementwise import maximum, sqrt
from metasched.ir.tensor import ReductionKind, Size


def element_count(sizes: Iterable[Size]) -> Size:
    listed = list(sizes)
    return reduce(operator.mul, listed) if listed else 1


def mean(x: Expr, axes: Sequence[Expr], count: Size) -> Expr:
    return reductions.sum(x, axes) / count


def sum_of_squares(x: Expr, axes: Sequence[Expr]) -> Expr:
    return reductions.sum(x * x, axes)


def vector_norm(x: Expr, axes: Sequence[Expr], p: float) -> Expr:
    if p == 2:
        return sqrt(sum_of_squares(x, axes))
    if p == 1:
        return reductions.sum(abs(x), axes)
    if p == math.inf:
        return maximum(reductions.max(abs(x), axes), 0)  # Of nothing, it is 0.
    return reductions.sum(abs(x) ** p, axes) ** (1 / p)


def wrapping_product(x: Expr, axes: Sequence[Expr]) -> Expr:
    """The product in the type of its factors, however narrow that is."""
    return reductions.reduce(ReductionKind.PROD, [x.node], [x.dtype], axes, None)[0]
