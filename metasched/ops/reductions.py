"""Reductions over whole axes of a tensor, with NumPy's `axis` and `keepdims`."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from metasched.errors import WorkloadError
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.tensor import Tensor
from metasched.ops.checks import AxisChoice
from metasched.ops.formulas import reductions as formulas
from metasched.ops.formulas.precision import as_float, float_type
from metasched.ops.slices import TensorSlices

_Result = TypeVar("_Result", covariant=True)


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
        return TensorSlices(name, x, axis).stage(name, reduction, x, keepdims)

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
    slices = TensorSlices(name, x, axis)

    def value(v: Expr, axes: list[Expr]) -> Expr:
        return formulas.mean(as_float(v), axes, slices.size).astype(float_type(x))

    result: Tensor = slices.stage(name, value, x, keepdims)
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

    def value(v: Expr, axes: list[Expr]) -> Expr:
        return formulas.vector_norm(as_float(v), axes, p).astype(float_type(x))

    result: Tensor = TensorSlices(name, x, axis).stage(name, value, x, keepdims)
    return result
