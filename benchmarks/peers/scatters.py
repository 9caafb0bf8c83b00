"""Histograms and scatters of rows in NumPy, PyTorch and ONNX Runtime."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import metasched as ms
from peers.formulation import Formulation
from peers.in_onnx_runtime import Graph
from scatters import MAIN_SCATTERS, SCATTERS

_Offers = dict[str, list[Formulation]]


def _bincount(make: Callable[[], ms.Workload], x: Any) -> _Offers:
    """NumPy and ONNX Runtime get their indices as int64 beforehand, and PyTorch in either type."""
    (bins,), wide, graph = make().outputs[0].shape, x.astype(np.int64), Graph()
    assert isinstance(bins, int)
    zeros, ones = np.zeros(bins, np.int32), np.ones(len(x), np.int32)
    in_onnx = graph.giving(graph.ScatterElements(zeros, graph.input(wide), ones, reduction="add"))
    counts = [partial(torch.bincount, torch.from_numpy(each), minlength=bins) for each in (x, wide)]
    return {
        "NumPy": [Formulation(partial(np.bincount, wide, minlength=bins))],
        "PyTorch": list(map(Formulation, counts)),
        "ONNX Runtime": [in_onnx],
    }


def _scatter_add(target: Any, index: Any, x: Any) -> _Offers:
    """ONNX Runtime's `ScatterND` is left out: on several threads, it loses updates that meet."""
    for_each = np.ascontiguousarray(np.broadcast_to(index[:, None], x.shape))
    flat = (for_each * x.shape[1] + np.arange(x.shape[1])).ravel()

    def in_numpy() -> Any:
        """`add.at` is quick only on one axis."""
        result = target.copy()
        np.add.at(result.ravel(), flat, x.ravel())
        return result

    start, rows, updates = map(torch.from_numpy, (target, index, x))
    in_torch = [
        partial(torch.index_add, start, 0, rows, updates),
        partial(torch.scatter_add, start, 0, rows[:, None].expand(x.shape), updates),
    ]
    graph = Graph()
    summed = graph.ScatterElements(*map(graph.input, (target, for_each, x)), reduction="add")
    offers = {
        "NumPy": [Formulation(in_numpy)],
        "PyTorch": list(map(Formulation, in_torch)),
        "ONNX Runtime": [graph.giving(summed)],
    }
    # Each keeps a single float32 total for an element.
    return {name: [x._replace(rounding=1e-4) for x in each] for name, each in offers.items()}


IN_SCATTERS: dict[str, Callable[..., _Offers]] = {
    name: partial(_bincount, make) if name.startswith("histogram") else _scatter_add
    for name, make in (MAIN_SCATTERS | SCATTERS).items()
}
