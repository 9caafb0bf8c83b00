"""A kernel as an operator of `torch.library`."""

import importlib.util
import re
from collections.abc import Sequence
from typing import Any

from metasched.errors import ArgumentError
from metasched.ir.nodes import Var
from metasched.ir.sizes import size_value, solve_dims
from metasched.ir.workload import Workload


def register(kernel: Any, name: str, bound_shapes: dict[int, tuple[int, ...]]) -> Any:
    if not importlib.util.find_spec("torch"):
        raise ArgumentError("as_torch_op needs PyTorch, which is not installed")
    import torch

    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*::[A-Za-z]\w*", name, re.ASCII):
        raise ArgumentError(f"an operator's name is like 'my_library::dense', not {name!r}")
    workload: Workload = kernel.workload
    if not (count := len(workload.inputs) - len(bound_shapes)):
        raise ArgumentError("a PyTorch operator needs at least one input that is not bound")
    results = ", ".join(["Tensor"] * len(workload.outputs))
    parameters = ", ".join(f"Tensor input{n}" for n in range(count))
    schema = f"({parameters}) -> {results if len(workload.outputs) == 1 else f'({results})'}"

    def run(*tensors: Any) -> Any:
        return kernel(*tensors)

    def shaped(*tensors: Any) -> Any:
        shapes = [tuple(each.shape) for each in tensors]
        for slot, shape in bound_shapes.items():
            shapes.insert(slot, shape)
        dims = _dims_of(workload, shapes)
        outputs = [
            tensors[0].new_empty(
                [size_value(x, dims) for x in each.extents], dtype=getattr(torch, each.dtype)
            )
            for each in workload.outputs
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    operator = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
    operator.register_fake(shaped)
    return operator


def _dims_of(workload: Workload, shapes: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """A dim that is an input's extent stays symbolic, so that a new size compiles nothing."""
    dims = {
        extent.name: size
        for tensor, shape in zip(workload.inputs, shapes, strict=True)
        for extent, size in zip(tensor.extents, shape, strict=False)
        if isinstance(extent, Var)
    }
    if len(dims) == len(workload.dims):
        return dims
    return solve_dims(workload, [list(map(int, shape)) for shape in shapes])
