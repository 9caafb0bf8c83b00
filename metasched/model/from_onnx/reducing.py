"""Reductions over whole axes, scans and top-k."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from metasched.ir.expr import Expr
from metasched.ir.language import reductions as language
from metasched.ir.language.elementwise import maximum, minimum
from metasched.model.builder import reductions, sweeps
from metasched.model.builder.axes import axes_of, axis_of
from metasched.model.builder.operations import reduction
from metasched.model.builder.sizes import reduced_sizes
from metasched.model.builder.views import without
from metasched.model.from_onnx.node import OnnxNode, converts
from metasched.model.graph.buffers import TensorView
from metasched.ops.formulas.reductions import sum_of_squares, wrapping_product

# A result has the type of its input, so narrow integers wrap.
_REDUCTIONS: dict[str, Callable[[TensorView, Sequence[int]], TensorView]] = {
    "ReduceL1": partial(reductions.vector_norm, p=1),
    "ReduceL2": partial(reductions.vector_norm, p=2),
    "ReduceLogSum": reductions.log_sum,
    "ReduceLogSumExp": reductions.log_sum_exp,
    "ReduceMax": partial(reduction, language.max),
    "ReduceMean": reductions.mean,
    "ReduceMin": partial(reduction, language.min),
    "ReduceProd": partial(reduction, wrapping_product),
    "ReduceSum": partial(reduction, language.sum),
    "ReduceSumSquare": partial(reduction, sum_of_squares),
}
_OF_SIZES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "ReduceMax": maximum,
    "ReduceMin": minimum,
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
}


@converts(*_REDUCTIONS)
def _reduce(node: OnnxNode) -> TensorView:
    x = node[0]
    axes = axes_of(node.listed(1, "axes", ()), x.rank)
    if not axes and not node("noop_with_empty_axes"):
        axes = list(range(x.rank))
    combine = _OF_SIZES.get(node.operator)
    result = (combine and reduced_sizes(combine, x, axes)) or _REDUCTIONS[node.operator](x, axes)
    return result if node("keepdims") else without(result, axes)


@converts("GlobalAveragePool")
def _global_mean(node: OnnxNode) -> TensorView:
    return reductions.mean(node[0], range(2, node[0].rank))


@converts("GlobalMaxPool")
def _global_maximum(node: OnnxNode) -> TensorView:
    return reduction(language.max, node[0], range(2, node[0].rank))


@converts("ArgMax", "ArgMin")
def _position_of_extreme(node: OnnxNode) -> TensorView:
    axis = axis_of(node("axis"), node[0].rank)
    result = reductions.position_of_extreme(
        node[0], axis, greatest=node.operator == "ArgMax", last=bool(node("select_last_index"))
    )
    return result if node("keepdims") else without(result, [axis])


@converts("CumSum", "CumProd")
def _running(node: OnnxNode) -> TensorView:
    exclusive, reverse = bool(node.choice("exclusive", 0, 1)), bool(node("reverse"))
    axis, reducer = (
        node.known(1).item(),
        language.sum if node.operator == "CumSum" else language.prod,
    )
    return sweeps.running(node[0], axis, reducer, exclusive=exclusive, reverse=reverse)


@converts("TopK")
def _top_k(node: OnnxNode) -> Sequence[TensorView]:
    (count,) = node.listed(1, "") if node.optional(1) else [node("k")]
    return sweeps.extremes(node[0], count, node("axis"), largest=bool(node("largest", 1)))
