"""Which nodes of a graph we run, and why PyTorch runs the others."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from metasched.model.from_torch.building import why_not_built
from metasched.model.from_torch.operators import is_random
from metasched.model.from_torch.sizes import Symbols

_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward")


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    listed = value if isinstance(value, list | tuple) else [value]
    return (each for each in listed if isinstance(each, torch.Tensor))


def gives_tensors(node: fx.Node) -> bool:
    return any(True for _ in tensors_in(node.meta.get("val")))


def is_view(node: fx.Node) -> bool:
    """Whether its result shares its first argument's memory."""
    if node.target is operator.getitem:
        return isinstance(source := node.args[0], fx.Node) and is_view(source)
    return getattr(node.target, "is_view", False) or str(node.target) == "aten._unsafe_view.default"


def is_product(node: fx.Node) -> bool:
    name = str(node.target)
    return "attention" in name or name.removeprefix("aten.").partition(".")[0] in _PRODUCTS


def device_of(node: fx.Node) -> torch.device:
    return next(tensors_in(node.meta["val"])).device


def refusals(graph: fx.Graph, symbols: Symbols) -> dict[fx.Node, str]:
    """For each operator that gives tensors, and that we do not run."""
    calls = [node for node in graph.nodes if node.op == "call_function" and gives_tensors(node)]
    calls = [node for node in calls if node.target is not operator.getitem]
    reasons = {node: _why_not_ours(node) or why_not_built(node, symbols) for node in calls}
    return {node: reason for node, reason in reasons.items() if reason}


def _why_not_ours(node: fx.Node) -> str | None:
    values = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    tensors = [tensor for value in values for tensor in tensors_in(value)]
    if is_random(node.target):
        return "it must draw from PyTorch's generator"
    if len({each.device for each in tensors}) > 1:
        return "its tensors are on several devices"
    if not (tensors[0].is_cpu or tensors[0].is_cuda):
        return f"its tensors are on the device {tensors[0].device}"
    if any(x.layout is not torch.strided or x.is_neg() or x.is_conj() for x in tensors):
        return "a tensor is not a plain array"
    if tensors[0].is_cuda and is_product(node) and tensors[0].element_size() < 4:
        return "our code for tensor cores has not been timed against PyTorch's"
    return None
