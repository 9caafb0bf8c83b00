"""Reductions over whole axes of a tensor, with NumPy's `axis` and `keepdims`."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, Protocol, TypeVar

from metasched.errors import WorkloadError
from metasched.ir.language import elementwise, reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.expr import Expr
from metasched.ir.tensor import Size, Tensor
from metasched.ops.checks import AxisChoice, chosen_axes
from metasched.ops.precision import as_float, float_type

_T = TypeVar("_T")
_Result = TypeVar("_Result", covariant=True)


def element_count(sizes: Iterable[Size]) -> Size:
    listed = list(sizes)
    return reduce(operator.mul, listed) if listed else 1


class Slices:
    """A tensor cut into slices along the chosen axes, one slice for each index of the others."""

    def __init__(self, name: str, x: Tensor, axis: AxisChoice) -> None:
        self._shape = x.shape
        self._axes = sorted(chosen_axes(name, x, axis))
        self.size = element_count(self.inner(x.shape))

    def inner(self, items: Sequence[_T]) -> list[_T]:
        """Of one item for each axis, those of the chosen axes."""
        return [items[axis] for axis in self._axes]

    def outer(self, items: Sequence[_T]) -> list[_T]:
        return [item for axis, item in enumerate(items) if axis not in self._axes]

    def reduce(
        self,
        name: str,
        fn: Callable[[list[Expr], list[Expr]], Any],
        keepdims: bool = False,
    ) -> Any:
        """A stage of one element for each slice: `fn(indices into the tensor, reduction axes)`."""
        over = {axis: reductions.reduce_axis(self._shape[axis], f"k{axis}") for axis in self._axes}

        def element(*indices: Expr) -> Any:
            outer = iter(self.outer(indices) if keepdims else indices)
            at = [over[axis] if axis in over else next(outer) for axis in range(len(self._shape))]
            return fn(at, list(over.values()))

        kept = [1 if axis in over else size for axis, size in enumerate(self._shape)]
        return compute(kept if keepdims else self.outer(kept), element, name)


class _Reduction(Protocol[_Result]):
    def __call__(
        self, x: Tensor, axis: AxisChoice = None, *, keepdims: bool = False, name: str = ...
    ) -> _Result: ...


def _over_axes(reduction: Callable[..., Any], meaning: str) -> _Reduction[Any]:
    def apply(
        x: Tensor,
        axis: AxisChoice = None,
        *,
        keepdims: bool = False,
        name: str = reduction.__name__,
    ) -> Any:
        return Slices(name, x, axis).reduce(name, lambda at, k: reduction(x[at], k), keepdims)

    apply.__name__ = apply.__qualname__ = reduction.__name__
    apply.__doc__ = f"{meaning} over one axis, several, or by default all."
    return apply


sum: _Reduction[Tensor] = _over_axes(reductions.sum, "The sum")
prod: _Reduction[Tensor] = _over_axes(reductions.prod, "The product")
max: _Reduction[Tensor] = _over_axes(reductions.max, "The greatest element")
min: _Reduction[Tensor] = _over_axes(reductions.min, "The least element")
argmax: _Reduction[tuple[Tensor, Tensor]] = _over_axes(
    reductions.argmax, "`(index, value)` of the first greatest element"
)
argmin: _Reduction[tuple[Tensor, Tensor]] = _over_axes(
    reductions.argmin, "`(index, value)` of the first least element"
)


def mean(
    x: Tensor, axis: AxisChoice = None, *, keepdims: bool = False, name: str = "mean"
) -> Tensor:
    """The mean over one axis, several, or by default all."""
    slices = Slices(name, x, axis)

    def value(at: list[Expr], axes: list[Expr]) -> Expr:
        return (reductions.sum(as_float(x[at]), axes) / slices.size).astype(float_type(x))

    result: Tensor = slices.reduce(name, value, keepdims)
    return result


def norm(
    x: Tensor,
    axis: AxisChoice = None,
    *,
    p: float = 2,
    keepdims: bool = False,
    name: str = "norm",
) -> Tensor:
    """The `p`-norm of the elements along the axes, taken as one vector. `p` may be infinite."""
    if not isinstance(p, int | float) or not p > 0:
        raise WorkloadError(f"{name}: p must be a positive number, not {p!r}")

    def value(at: list[Expr], axes: list[Expr]) -> Expr:
        v = as_float(x[at])
        if p == 2:
            return elementwise.sqrt(reductions.sum(v * v, axes))
        if p == 1:
            return reductions.sum(abs(v), axes)
        if p == math.inf:
            return elementwise.maximum(reductions.max(abs(v), axes), 0)  # Of nothing, it is 0.
        return reductions.sum(abs(v) ** p, axes) ** (1 / p)

    slices = Slices(name, x, axis)
    result: Tensor = slices.reduce(name, lambda *at: value(*at).astype(float_type(x)), keepdims)
    return result
