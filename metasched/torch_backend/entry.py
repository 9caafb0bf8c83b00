"""`torch.compile(model, backend="metasched")`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from metasched.model.from_torch.operators import decompositions
from metasched.model.from_torch.sizes import hint_of
from metasched.torch_backend.graphs import compiled_graph
from metasched.torch_backend.options import Options


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """A `mode` is meant for Inductor, and changes nothing here."""
    chosen = Options.of(options or {})
    compiler = aot_autograd(
        inference_compiler=partial(compiled_graph, "inference", chosen),
        fw_compiler=partial(compiled_graph, "forward", chosen),
        bw_compiler=lambda *arguments: compiled_graph("backward", chosen, *arguments),
        decompositions=decompositions() | {torch.ops.aten.native_dropout.default: _dropout},
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """PyTorch draws the mask as it does in eager mode, but need not wait for `x` to do so."""
    if not x.is_cpu or train is False or not x.is_floating_point() or p in (0, 1):
        return NotImplemented
    order = sorted(range(x.ndim), key=lambda axis: -hint_of(x.stride(axis)))
    stored = torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device)
    drawn = torch.ops.aten.bernoulli.p(stored, 1 - p)
    mask = drawn.permute([order.index(axis) for axis in range(x.ndim)])
    return x * mask * (1 / (1 - p)), mask
