"""The products with narrow weights. Each library is also offered them in float32."""

from functools import partial
from typing import Any

import numpy as np
import onnx
import torch

import metasched as ms
from peers.formulation import Formulation
from peers.in_onnx_runtime import Graph
from peers.in_openvino import openvino_run
from peers.low_precision import OPENVINO

_FLOAT = onnx.TensorProto.FLOAT
_TO_PLANES, _FROM_PLANES = [0, 3, 1, 2], [0, 2, 3, 1]
_BLOCK = 128


def with_narrow_weights(x: Any, w: Any, scale: Any = None) -> dict[str, list[Formulation]]:
    """The rows stay float32 everywhere, so OpenVINO may not quantize them by itself."""
    is_image = x.ndim == 4
    if is_image:
        w = np.moveaxis(w, (-1, -2), (0, 1))
        scale = None if scale is None else scale.reshape(-1, 1, 1, 1)

    def described(*, narrow: bool) -> tuple[Graph, str]:
        graph = Graph()
        if narrow:
            weights = graph.Cast(w, to=_FLOAT)
            weights = weights if scale is None else graph.Mul(weights, scale)
        else:
            weights = w.astype("float32") * (np.float32(1) if scale is None else scale)
        if not is_image:
            return graph, graph.MatMul(graph.input(x), weights)
        planes = graph.Conv(graph.Transpose(graph.input(x), perm=_TO_PLANES), weights, pads=[1] * 4)
        return graph, graph.Transpose(planes, perm=_FROM_PLANES)

    def in_openvino(graph: Graph, output: str) -> Formulation:
        model, threads = graph.model(output), ms.Target().threads
        run = openvino_run(model, graph.feeds, threads, "f32", DYNAMIC_QUANTIZATION_GROUP_SIZE="0")
        return Formulation(partial(run, graph.feeds))

    graph, output = wide = described(narrow=False)
    offers = {"ONNX Runtime": [graph.giving(output)], OPENVINO: [in_openvino(*wide)]}
    if w.dtype != np.float32:
        offers[OPENVINO].append(in_openvino(*described(narrow=True)))
    if scale is not None and not is_image:
        offers["ONNX Runtime"].append(_in_bytes(x, w, scale))
        operands = map(torch.from_numpy, (x, np.ascontiguousarray(w.T), scale))
        offers["PyTorch"] = [Formulation(partial(torch._weight_int8pack_mm, *operands))]
    return offers


def _in_bytes(x: Any, w: Any, scale: Any) -> Formulation:
    """ONNX Runtime widens any other narrow constant once, when it loads the model."""
    (depth, columns), graph = w.shape, Graph()
    codes = (w.T.view("uint8") ^ np.uint8(128)).reshape(columns, -1, _BLOCK)
    scales = np.repeat(scale[:, None], depth // _BLOCK, axis=1)
    sizes = {"K": depth, "N": columns, "bits": 8, "block_size": _BLOCK}
    return graph.giving(
        graph.MatMulNBits(graph.input(x), codes, scales, domain="com.microsoft", **sizes)
    )
