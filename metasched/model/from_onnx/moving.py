"""Operators that pick or update elements by their indices, or join them from several places."""

from metasched.ir.dtypes import DType
from metasched.model.builder import indexing, joining, padding, scatters
from metasched.model.builder.axes import distinct_axes_of
from metasched.model.builder.views import reshape, sliced
from metasched.model.from_onnx.node import OnnxNode, converts
from metasched.model.graph.buffers import TensorView, constant


@converts("Gather")
def _gather(node: OnnxNode) -> TensorView:
    return indexing.gather(node[0], node[1], node("axis"))


@converts("GatherElements")
def _gather_elements(node: OnnxNode) -> TensorView:
    return indexing.gather_elements(node[0], node[1], node("axis"))


@converts("GatherND")
def _gather_points(node: OnnxNode) -> TensorView:
    return indexing.gather_points(node[0], node[1], node("batch_dims", 0))


@converts("ScatterND")
def _scatter_points(node: OnnxNode) -> TensorView:
    reduction = node.choice("reduction", *scatters.REDUCTIONS)
    return scatters.scatter_points(node[0], node[1], node[2], reduction)


@converts("Scatter", "ScatterElements")
def _scatter_elements(node: OnnxNode) -> TensorView:
    reduction = node.choice("reduction", *scatters.REDUCTIONS)
    return scatters.scatter_elements(node[0], node[1], node[2], node("axis"), reduction)


@converts("TensorScatter")
def _write_into_cache(node: OnnxNode) -> TensorView:
    wraps = node.choice("mode", "linear", "circular") == "circular"
    return scatters.written_into_cache(
        node[0], node[1], node.optional(2), node("axis"), wraps=wraps
    )


@converts("OneHot")
def _one_hot(node: OnnxNode) -> TensorView:
    off, on = (reshape(sliced(node[2], {0: slice(n, n + 1)}), ()) for n in (0, 1))
    (depth,) = node.listed(1, "")
    count = int(depth) if isinstance(depth, float) else depth
    return indexing.one_hot(node[0], count, node("axis"), off, on)


@converts("Concat")
def _concatenate(node: OnnxNode) -> TensorView:
    return joining.concatenate(node.operands, node("axis"))


@converts("Pad")
def _pad(node: OnnxNode) -> TensorView:
    x, mode = node[0], node.choice("mode", "constant", "edge", "reflect", "wrap")
    pads, axes = node.listed(1, "pads"), distinct_axes_of(node.listed(3, "", range(x.rank)), x.rank)
    pairs = zip(pads[: len(axes)], pads[len(axes) :], strict=True)
    widths = dict(zip(axes, pairs, strict=True))
    given = node.optional(2)
    filling = reshape(given, ()) if given and given.size else constant(node("value", 0), x.dtype)
    return padding.pad(x, widths, filling, None if mode == "constant" else mode)


@converts("Trilu")
def _triangle(node: OnnxNode) -> TensorView:
    diagonal = reshape(node.optional(1) or constant(0, DType.INT64), ())
    return padding.triangle(node[0], diagonal, upper=bool(node("upper")))
