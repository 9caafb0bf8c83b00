"""Reductions over whole axes, running sums, and softmax."""

import math
import operator
from collections.abc import Callable, Sequence

from metasched.ir.dtypes import DType
from metasched.ir.language import elementwise as ew
from metasched.ir.language import reductions
from metasched.ir.language.expr import Expr
from metasched.ir.tensor import ReductionKind
from metasched.model.from_onnx.arithmetic import log_of_one_plus
from metasched.model.from_onnx.node import Node, axes_of, axis_of, converts
from metasched.model.graph import Kind, Reader, Value
from metasched.model.operations import cast, operation, pointwise, reduction, widened
from metasched.model.views import sliced, without

_Reduce = Callable[[Expr, list[Expr]], Expr]


def _wide(x: Expr) -> Expr:
    return x.astype(x.dtype.computed_as if x.dtype.is_float else DType.FLOAT64)


def _wrapping_product(x: Expr, k: list[Expr]) -> Expr:
    """ONNX's result has the type of its factors, so narrow integers need not be widened."""
    return reductions.reduce(ReductionKind.PROD, [x.node], [x.dtype], k, None)[0]


_REDUCTIONS: dict[str, _Reduce] = {
    "ReduceL1": lambda x, k: reductions.sum(abs(x), k),
    "ReduceL2": lambda x, k: ew.sqrt(reductions.sum(_wide(x) * x, k)),
    "ReduceLogSum": lambda x, k: ew.log(reductions.sum(_wide(x), k)),
    "ReduceMax": reductions.max,
    "ReduceMin": reductions.min,
    "ReduceProd": _wrapping_product,
    "ReduceSum": reductions.sum,
    "ReduceSumSquare": lambda x, k: reductions.sum(x * x, k),
}


def mean(x: Value, axes: Sequence[int]) -> Value:
    count = math.prod(x.shape[axis] for axis in set(axes))
    return reduction(lambda v, k: reductions.sum(_wide(v), k) / count, x, axes)


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    def finite_peak(v: Expr, k: list[Expr]) -> Expr:
        peak = reductions.max(v, k)
        return ew.where(abs(peak) == math.inf, 0, peak)

    wide = widened(x) if x.dtype.is_float else cast(x, DType.FLOAT64)
    peak = reduction(finite_peak, wide, axes)
    total = reduction(reductions.sum, pointwise(lambda v, p: ew.exp(v - p), wide, peak), axes)
    return pointwise(lambda t, p: ew.log(t) + p, total, peak, dtype=x.dtype)


_COMPOUND = {"ReduceMean": mean, "ReduceLogSumExp": _log_sum_exp}


@converts(*_REDUCTIONS, *_COMPOUND)
def _reduce(node: Node) -> Value:
    x = node[0]
    axes = axes_of(node.listed(1, "axes", ()), x.rank)
    axes = axes or ([] if node("noop_with_empty_axes") else list(range(x.rank)))
    if node.operator in _COMPOUND:
        result = _COMPOUND[node.operator](x, axes)
    else:
        result = reduction(_REDUCTIONS[node.operator], x, axes)
    return result if node("keepdims") else without(result, axes)


@converts("GlobalAveragePool")
def _global_mean(node: Node) -> Value:
    return mean(node[0], range(2, node[0].rank))


@converts("GlobalMaxPool")
def _global_maximum(node: Node) -> Value:
    return reduction(reductions.max, node[0], range(2, node[0].rank))


@converts("ArgMax", "ArgMin")
def _position_of_extreme(node: Node) -> Value:
    x, find = node[0], reductions.argmax if node.operator == "ArgMax" else reductions.argmin
    last = x.shape[axis := axis_of(node("axis"), x.rank)] - 1
    if node("select_last_index"):
        backwards = sliced(x, {axis: slice(None, None, -1)})
        result = reduction(lambda v, k: last - find(v, k)[0], backwards, [axis], DType.INT64)
    else:
        result = reduction(lambda v, k: find(v, k)[0], x, [axis], DType.INT64)
    return result if node("keepdims") else without(result, [axis])


@converts("CumSum")
def _running_sum(node: Node) -> Value:
    x, skipped, is_reversed = node[0], node.choice("exclusive", 0, 1), node("reverse")
    axis = axis_of(node.known(1).item(), x.rank)

    def element(at: list[Expr], source: Reader) -> Expr:
        i = at[axis]
        k = reductions.reduce_axis((i + skipped, x.shape[axis]) if is_reversed else i + 1 - skipped)
        return reductions.sum(source[[*at[:axis], k, *at[axis + 1 :]]], k)

    return operation(Kind.WINDOW, [x], element, x.shape, order=x.order)


@converts("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Value:
    """Before opset 13, it spans all axes from the given one on."""
    x, dtype = widened(node[0]), node[0].dtype
    axis = axis_of(node("axis"), x.rank)
    axes = [axis] if node.opset >= 13 else range(axis, x.rank)
    shifted = pointwise(operator.sub, x, reduction(reductions.max, x, axes))
    if node.operator == "LogSoftmax":
        return pointwise(operator.sub, shifted, reduction(_log_total, shifted, axes), dtype=dtype)
    powers = pointwise(ew.exp, shifted)
    scale = reduction(lambda v, k: 1 / reductions.sum(v, k), powers, axes)
    return pointwise(operator.mul, powers, scale, dtype=dtype)


def _log_total(shifted: Expr, k: list[Expr]) -> Expr:
    """The peak's own 1 is kept out of the sum, where it would swallow tiny terms."""
    others = reductions.sum(ew.where(shifted == 0, 0, ew.exp(shifted)), k)
    return log_of_one_plus(others + (reductions.sum(shifted == 0, k) - 1))
