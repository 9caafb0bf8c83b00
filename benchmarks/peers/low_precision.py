"""The products of 8-bit integers and of bfloat16, in each library that has them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import metasched as ms
from low_precision import OUTPUT_ZERO, Convolution, Matmul
from peers.formulation import Formulation
from peers.in_onnx_runtime import Graph
from peers.in_openvino import openvino_call

OPENVINO = "OpenVINO"
_SCALE = np.float32(0.25)
# One code, as a share of the largest. That is never below the zero point, and may be far below 255.
_ONE_LEVEL = 1 / OUTPUT_ZERO
_BFLOAT16_ROUNDING = 2**-8
_TO_PLANES, _FROM_PLANES = [0, 3, 1, 2], [0, 2, 3, 1]

_Offers = dict[str, list[Formulation]]


def in_low_precision(product: Matmul | Convolution, x: Any, w: Any) -> _Offers:
    if isinstance(product, Convolution):
        return _convolution(product, x, w)
    return _bfloat16_matmul(x, w) if x.dtype.name == "bfloat16" else _matmul(product, x, w)


def _in_openvino(graph: Graph, output: str, floats: str = "f32", **options: Any) -> Formulation:
    call = openvino_call(graph.model(output), graph.feeds, ms.Target().threads, floats)
    return Formulation(call, **options)


def _dequantized(graph: Graph, value: Any, zero: Any, *, to_planes: bool = False) -> str:
    """OpenVINO multiplies in integers only if it sees an input being quantized just before."""
    floats = graph.DequantizeLinear(value, _SCALE, zero)
    if not isinstance(value, str):
        return floats
    floats = graph.Transpose(floats, perm=_TO_PLANES) if to_planes else floats
    return graph.DequantizeLinear(graph.QuantizeLinear(floats, _SCALE, zero), _SCALE, zero)


def _matmul(product: Matmul, x: Any, w: Any) -> _Offers:
    """Signed rows are also offered as unsigned ones with a zero point, which may be faster."""

    def operands(graph: Graph, rows: Any) -> tuple[str, Any]:
        return graph.input(rows), w if product.has_weights else graph.input(w)

    def unscaled(results: Any) -> Any:
        return results[0].reshape(product.rows, product.columns) / _SCALE**2

    def in_integers(rows: Any, zero: Any) -> Formulation:
        graph = Graph()
        return graph.giving(graph.MatMulInteger(*operands(graph, rows), zero))

    def after_scales(rows: Any, zero: Any) -> Formulation:
        graph = Graph()
        left, right = operands(graph, rows)
        sums = graph.MatMul(_dequantized(graph, left, zero), _dequantized(graph, right, np.int8(0)))
        return _in_openvino(graph, sums, in_our_layout=unscaled)

    def as_convolution(rows: Any, zero: Any) -> Formulation:
        graph = Graph()
        image = _dequantized(graph, graph.input(rows[None, None]), zero, to_planes=True)
        sums = graph.Conv(image, _dequantized(graph, w.T[..., None, None], np.int8(0)))
        return _in_openvino(graph, graph.Transpose(sums, perm=_FROM_PLANES), in_our_layout=unscaled)

    spellings = [(x, x.dtype.type(0))]
    if x.dtype == np.int8:
        spellings.append((x.view("uint8") ^ np.uint8(128), np.uint8(128)))
    in_openvino = [after_scales, as_convolution] if product.has_weights else [after_scales]
    return {
        "ONNX Runtime": [in_integers(*each) for each in spellings],
        OPENVINO: [formulate(*each) for each in spellings for formulate in in_openvino],
    }


def _convolution(product: Convolution, x: Any, w: Any) -> _Offers:
    weights, output_scale = np.moveaxis(w, (-1, -2), (0, 1)), np.float32(_SCALE**2 / product.scale)
    window = {"strides": [product.stride] * 2, "pads": [product.kernel // 2] * 4}
    output_zero = np.uint8(OUTPUT_ZERO)

    def in_onnx_runtime(graph: Graph, image: str, is_planar: bool) -> str:
        planes = image if is_planar else graph.Transpose(image, perm=_TO_PLANES)
        operands = (planes, _SCALE, np.uint8(0), weights, _SCALE, np.int8(0))
        return graph.QLinearConv(*operands, output_scale, output_zero, **window)

    def in_openvino(graph: Graph, image: str, is_planar: bool) -> str:
        planes = _dequantized(graph, image, np.uint8(0), to_planes=not is_planar)
        sums = graph.Conv(planes, _dequantized(graph, weights, np.int8(0)), **window)
        return graph.QuantizeLinear(sums, output_scale, output_zero)

    def in_both_layouts(layer: Callable[..., str], run: Callable[..., Any]) -> list[Formulation]:
        planar, last = Graph(), Graph()
        planes = layer(planar, planar.input(np.moveaxis(x, -1, 1)), is_planar=True)
        pixels = last.Transpose(layer(last, last.input(x), is_planar=False), perm=_FROM_PLANES)
        formulations = [
            run(planar, planes, in_our_layout=lambda results: np.moveaxis(results[0], 1, -1)),
            run(last, pixels),
        ]
        return [each._replace(rounding=_ONE_LEVEL) for each in formulations]

    return {
        "ONNX Runtime": in_both_layouts(in_onnx_runtime, Graph.giving),
        OPENVINO: in_both_layouts(in_openvino, _in_openvino),
    }


def _bfloat16_matmul(x: Any, w: Any) -> _Offers:
    """The graphs get the same numbers in float32, which is faster without bfloat16 instructions."""
    rows, weights = x.astype("float32"), w.astype("float32")
    graph = Graph()
    sums = graph.MatMul(graph.input(rows), weights)
    in_torch = [torch.from_numpy(each).bfloat16().contiguous() for each in (rows, weights.T)]
    linear = partial(torch.nn.functional.linear, *in_torch)
    return {
        "PyTorch": [Formulation(linear, lambda y: y.float(), _BFLOAT16_ROUNDING)],
        "ONNX Runtime": [graph.giving(sums)],
        OPENVINO: [
            _in_openvino(graph, sums, floats, rounding=_BFLOAT16_ROUNDING)
            for floats in ("f32", "bf16")
        ],
    }
