"""`torch.compile(model, backend="metasched")`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as functorch_config
from torch._functorch.partitioners import min_cut_rematerialization_partition

from metasched.model.from_torch.operators import decompositions
from metasched.model.from_torch.sizes import order_of
from metasched.torch_backend.graphs import compiled_graph
from metasched.torch_backend.options import Options
from metasched.torch_backend.wrappers import needs_no_wrappers


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """A `mode` is meant for Inductor, and changes nothing here."""
    chosen = Options.of(options or {})
    unwrapped: list[Callable[..., Any]] = []

    def for_inference(graph: fx.GraphModule, inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
        forward = compiled_graph("inference", chosen, graph)
        if needs_no_wrappers(module, example_inputs, graph):
            unwrapped.append(forward)
        return _boxed(forward)

    def for_training(kind: str) -> Callable[..., Any]:
        return lambda graph, inputs: _boxed(compiled_graph(kind, chosen, graph))

    compiler = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=for_training("forward"),
        bw_compiler=for_training("backward"),
        decompositions=decompositions() | {torch.ops.aten.native_dropout.default: _dropout},
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    # No part overwrites what was saved for it, so a later `retain_graph` need not be an error.
    with functorch_config.patch(donated_buffer=False):
        wrapped: Callable[..., Any] = compiler(module, example_inputs)
    return unwrapped[0] if unwrapped else wrapped


def _boxed(forward: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    """AOTAutograd passes the arguments as one list."""

    def run(arguments: list[Any]) -> Any:
        return forward(*arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """PyTorch draws the mask as it does in eager mode, but need not wait for `x` to do so."""
    if not x.is_cpu or train is False or not x.is_floating_point() or p in (0, 1):
        return NotImplemented
    order = order_of(torch.empty_like(x))
    stored = torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device)
    drawn = torch.ops.aten.bernoulli.p(stored, 1 - p)
    mask = drawn.permute([order.index(axis) for axis in range(x.ndim)])
    return x * mask * (1 / (1 - p)), mask
