"""Each library's fastest formulation of a workload."""

from importlib.metadata import version
from typing import Any

import torch

import metasched as ms
from four_bit import FOUR_BIT
from images import IMAGES
from low_precision import LOW_PRECISION
from narrow_weights import NARROW_WEIGHTS
from peers.formulation import Formulation
from peers.four_bit import in_four_bits
from peers.in_halide import BY_ADAMS, BY_HAND, in_halide
from peers.in_numpy import IN_NUMPY
from peers.in_onnx_runtime import IN_ONNX_RUNTIME
from peers.in_torch import IN_TORCH
from peers.irregular import IN_IRREGULAR
from peers.low_precision import OPENVINO, in_low_precision
from peers.narrow_weights import with_narrow_weights
from peers.rankings import in_rankings
from peers.state_spaces import selective_scans
from rankings import RANKINGS
from state_spaces import STATE_SPACES
from timing import race

LIBRARIES = ("NumPy", "PyTorch", "ONNX Runtime")
PEERS = (*LIBRARIES, OPENVINO, BY_HAND, BY_ADAMS)


def library_versions() -> dict[str, str]:
    names = ("numpy", "torch", "onnxruntime", "openvino", "apache-tvm", "halide")
    return {name: version(name) for name in names}


def in_libraries(name: str, arrays: list[Any]) -> dict[str, Formulation]:
    if name in IMAGES:
        return _fastest_of_each(in_halide(name, arrays, ms.Target()))
    torch.set_num_threads(ms.Target().threads)
    torch.set_grad_enabled(False)
    if name in FOUR_BIT:
        return {"ONNX Runtime": in_four_bits(FOUR_BIT[name], *arrays)}
    if name in LOW_PRECISION:
        return _fastest_of_each(in_low_precision(LOW_PRECISION[name], *arrays))
    if name in NARROW_WEIGHTS:
        return _fastest_of_each(with_narrow_weights(*arrays))
    if name in STATE_SPACES:
        return _fastest_of_each(selective_scans(*arrays))
    if name in RANKINGS:
        return _fastest_of_each(in_rankings(RANKINGS[name], *arrays))
    if name in IN_IRREGULAR:
        return _fastest_of_each(IN_IRREGULAR[name](*arrays))
    offered = (
        IN_NUMPY[name](*arrays) if name in IN_NUMPY else [],
        IN_TORCH[name](*map(torch.from_numpy, arrays)),
        IN_ONNX_RUNTIME[name](*arrays) if name in IN_ONNX_RUNTIME else [],
    )
    pairs = zip(LIBRARIES, offered, strict=True)
    return {library: _fastest(formulations) for library, formulations in pairs if formulations}


def _fastest_of_each(offers: dict[str, list[Formulation]]) -> dict[str, Formulation]:
    return {library: _fastest(formulations) for library, formulations in offers.items()}


def _fastest(formulations: list[Formulation]) -> Formulation:
    if len(formulations) == 1:
        return formulations[0]
    times = race([each.call for each in formulations], bursts=2)
    return formulations[times.index(min(times))]
