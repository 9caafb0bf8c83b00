"""Whether AOTAutograd's wrappers have anything to do. They take as long as a short kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext


def needs_no_wrappers(
    traced: fx.GraphModule, example_inputs: Sequence[Any], graph: fx.GraphModule
) -> bool:
    """`graph` is the inference graph that AOTAutograd has made of Dynamo's `traced` one."""
    context = TracingContext.try_get()
    if not (context and (metadata := context.fw_metadata)):
        return False
    rebuilds_results = metadata.num_outputs_aliased or metadata.num_intermediate_bases
    has_effects = (
        metadata.tokens
        or metadata.is_rng_op_functionalized
        or metadata.num_mutated_inp_runtime_indices
        or metadata.grad_enabled_mutation is not None
    )
    # The wrappers turn autograd and autocast off, and tell later graphs which sizes vary.
    return not (
        rebuilds_results
        or has_effects
        or metadata.dynamic_outputs
        or _would_record(example_inputs, graph)
        or torch._C._is_any_autocast_enabled()
    ) and _takes_the_same(traced, example_inputs, graph)


def _would_record(example_inputs: Sequence[Any], graph: fx.GraphModule) -> bool:
    constants = [x.meta.get("val") for x in graph.graph.find_nodes(op="get_attr", sort=False)]
    tensors = [x for x in (*example_inputs, *constants) if isinstance(x, torch.Tensor)]
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def _takes_the_same(
    traced: fx.GraphModule, example_inputs: Sequence[Any], graph: fx.GraphModule
) -> bool:
    """AOTAutograd adds a module's parameters, opens subclasses, and merges aliased inputs."""
    if any(True for _ in (*traced.parameters(), *traced.buffers())):
        return False
    plain = (torch.Tensor, torch.nn.Parameter, torch.SymInt, int)
    is_plain = all(type(each) in plain for each in example_inputs)
    return is_plain and len(graph.graph.find_nodes(op="placeholder")) == len(example_inputs)
