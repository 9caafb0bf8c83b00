"""Scans, scatters and rankings in NumPy, PyTorch and ONNX Runtime."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from irregular import IRREGULAR, SCANS
from peers.formulation import Formulation
from peers.in_onnx_runtime import Graph
from peers.scatters import IN_SCATTERS

Offers = dict[str, list[Formulation]]

# NumPy and ONNX Runtime keep a single float32 total, which drifts in a long row.
_DRIFT = 0.1


def _cumsum(axis: int, x: Any) -> Offers:
    """All keep the input's type, as ours does. By default, NumPy and PyTorch widen int32."""
    tensor, graph = torch.from_numpy(x), Graph()
    in_onnx = graph.giving(graph.CumSum(graph.input(x), np.int64(axis)))
    return {
        "NumPy": [Formulation(partial(np.cumsum, x, axis, x.dtype), rounding=_DRIFT)],
        "PyTorch": [Formulation(partial(torch.cumsum, tensor, axis, dtype=tensor.dtype))],
        "ONNX Runtime": [in_onnx._replace(rounding=_DRIFT)],
    }


IN_IRREGULAR: dict[str, Callable[..., Offers]] = {
    name: partial(_cumsum, getattr(make, "axis", -1))
    for name, make in (IRREGULAR | SCANS).items()
    if name.startswith("cumsum")
} | IN_SCATTERS
"""Given the workload's inputs, each library's formulations."""
