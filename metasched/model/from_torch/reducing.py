"""Reductions over whole axes, scans and sorting."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import reductions as language
from metasched.ir.open_sizes import Size
from metasched.model.builder import reductions, sweeps, views
from metasched.model.builder.axes import axes_of, axis_of
from metasched.model.builder.operations import cast, pointwise, reduction, widened
from metasched.model.from_torch.call import Call, converts
from metasched.model.graph.assumptions import maximum
from metasched.model.graph.buffers import TensorView
from metasched.ops.formulas.reductions import sum_of_squares, wrapping_product

_Axes = int | Sequence[int] | None
_Reduce = Callable[[TensorView, Sequence[int]], TensorView]


def reduced_axes(x: TensorView, dim: _Axes) -> list[int]:
    """None, or an empty list, stands for all."""
    listed = [dim] if isinstance(dim, int) else dim
    return axes_of(listed, x.rank) if listed and x.rank else list(range(x.rank))


def _reduce(
    fn: _Reduce,
    call: Call,
    x: TensorView,
    dim: _Axes = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> TensorView:
    """The operand is first given the result's type."""
    return call.shaped(fn(widened(cast(x, call.dtype)), reduced_axes(x, dim)))


_REDUCTIONS: dict[str, _Reduce] = {
    "amax max": partial(reduction, language.max),
    "amin min": partial(reduction, language.min),
    "logsumexp": reductions.log_sum_exp,
    "mean mean.dim": reductions.mean,
    "prod prod.dim_int": partial(reduction, wrapping_product),
    "sum sum.dim_IntList": partial(reduction, language.sum),
}
for _names, _function in _REDUCTIONS.items():
    converts(*_names.split())(partial(_reduce, _function))


@converts("any", "any.dim", "any.dims")
def _any(call: Call, x: TensorView, dim: _Axes = None, keepdim: bool = False) -> TensorView:
    axes = [] if dim == [] else reduced_axes(x, dim)
    return call.shaped(reduction(lambda v, k: language.sum(v != 0, k) > 0, x, axes, DType.BOOL))


@converts("linalg_vector_norm")
def _norm(
    call: Call,
    x: TensorView,
    ord: float = 2,
    dim: _Axes = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> TensorView:
    if ord <= 0:
        raise ModelError(f"it has the order {ord}")
    return _reduce(partial(reductions.vector_norm, p=ord), call, x, dim)


def _moments(x: TensorView, dim: _Axes, correction: float | None) -> tuple[TensorView, TensorView]:
    """The variance takes a second pass, so a large mean does not cancel its digits."""
    axes, wide = reduced_axes(x, dim), widened(x)
    mean, count = reductions.mean(wide, axes), reductions.GraphSlices(x, axes).size
    lost = 1 if correction is None else correction
    freedom: Any = maximum(count - int(lost), 0) if lost == int(lost) else max(count - lost, 0)

    def variance(v: Expr, k: list[Expr]) -> Expr:
        quotient: Expr = sum_of_squares(v, k) / freedom
        return quotient

    return reduction(variance, pointwise(lambda v, m: v - m, wide, mean), axes), mean


@converts("var.correction", "prims.var")
def _variance(
    call: Call, x: TensorView, dim: _Axes = None, correction: Any = None, keepdim: bool = False
) -> TensorView:
    return call.shaped(_moments(x, dim, correction)[0])


@converts("var_mean.correction")
def _variance_and_mean(
    call: Call, x: TensorView, dim: _Axes = None, correction: Any = None, keepdim: bool = False
) -> list[TensorView]:
    return [call.shaped(each) for each in _moments(x, dim, correction)]


def _position(x: TensorView, dim: int | None, *, greatest: bool) -> TensorView:
    is_flat = dim is None or not x.rank
    searched = views.reshape(x, [x.size]) if is_flat else x
    return reductions.position_of_extreme(
        searched, 0 if is_flat else dim or 0, greatest=greatest, last=False
    )


@converts("argmax", "argmin")
def _argmax(call: Call, x: TensorView, dim: int | None = None, keepdim: bool = False) -> TensorView:
    return call.shaped(_position(x, dim, greatest="max" in call.operator))


@converts("max.dim", "min.dim")
def _extreme(call: Call, x: TensorView, dim: int, keepdim: bool = False) -> list[TensorView]:
    greatest = "max" in call.operator
    values = reduction(language.max if greatest else language.min, x, reduced_axes(x, dim))
    return [call.shaped(values), call.shaped(_position(x, dim, greatest=greatest), 1)]


@converts("cumsum", "cumprod")
def _running(call: Call, x: TensorView, dim: int, dtype: Any = None) -> TensorView:
    terms = cast(x, call.dtype)
    reducer = language.sum if "sum" in call.operator else language.prod
    return sweeps.running(terms, dim, reducer, exclusive=False, reverse=False) if x.rank else terms


@converts("topk")
def _top_k(
    call: Call, x: TensorView, count: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[TensorView]:
    searched = x if x.rank else views.reshape(x, (1,))
    found = sweeps.extremes(searched, count if x.rank else 1, dim, largest=largest)
    return [call.shaped(each, position) for position, each in enumerate(found)]


@converts("sort", "sort.stable")
def _sort(
    call: Call, x: TensorView, dim: int = -1, descending: bool = False, stable: Any = None
) -> list[TensorView]:
    return _top_k(call, x, x.shape[axis_of(dim, x.rank)] if x.rank else 1, dim, descending)
