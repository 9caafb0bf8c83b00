"""Top-k and stable sorts in NumPy, PyTorch, ONNX Runtime and OpenVINO."""

from functools import partial
from typing import Any

import numpy as np
import torch

import metasched as ms
from peers.formulation import Formulation
from peers.in_onnx_runtime import Graph
from peers.in_openvino import openvino_call
from peers.low_precision import OPENVINO
from rankings import TopK


def in_rankings(ranking: TopK, x: Any) -> dict[str, list[Formulation]]:
    k, tensor, graph = ranking.k, torch.from_numpy(x), Graph()
    kept = np.array([k or x.shape[-1]])
    outputs = graph.with_outputs(2, "TopK", graph.input(x), kept, largest=k is not None)
    in_onnx = graph.giving(*outputs)
    if k is None:
        return {
            "NumPy": [Formulation(partial(_sorted, x))],
            "PyTorch": [Formulation(partial(torch.sort, tensor, stable=True))],
            "ONNX Runtime": [in_onnx],
        }
    in_openvino = openvino_call(graph.model(*outputs), graph.feeds, ms.Target().threads, "f32")
    return {
        "NumPy": [Formulation(partial(_partitioned, x, k))],
        "PyTorch": [Formulation(partial(torch.topk, tensor, k))],
        "ONNX Runtime": [in_onnx],
        OPENVINO: [Formulation(in_openvino)],
    }


def _sorted(x: Any) -> tuple[Any, Any]:
    order = np.argsort(x, kind="stable")
    return np.take_along_axis(x, order, -1), order


def _partitioned(x: Any, k: int) -> tuple[Any, Any]:
    """Its ties have no order, which spares it some work."""
    best = np.argpartition(x, -k)[..., -k:]
    values = np.take_along_axis(x, best, -1)
    order = np.argsort(-values)
    return np.take_along_axis(values, order, -1), np.take_along_axis(best, order, -1)
