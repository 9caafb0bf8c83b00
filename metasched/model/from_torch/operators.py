"""The operators that have a converter, and PyTorch's decompositions of the others into those."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

# Importing these fills the table.
from metasched.model.from_torch import (  # noqa: F401
    arithmetic,
    images,
    indexing,
    normalization,
    products,
    reducing,
    viewing,
)
from metasched.model.from_torch.call import CONVERTERS

__all__ = ["CONVERTERS", "decompositions"]

# Beyond those that lead to the core of ATen.
_ALSO_DECOMPOSED = """
    _log_softmax_backward_data _native_batch_norm_legit _native_batch_norm_legit_functional
    _upsample_nearest_exact1d _upsample_nearest_exact2d addmv elu gelu_backward lerp logaddexp
    native_batch_norm native_batch_norm_backward native_dropout_backward native_group_norm_backward
    native_layer_norm_backward reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d upsample_bicubic2d upsample_bilinear2d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d gru lstm rnn_relu rnn_tanh
"""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Random operators stay whole, so that they draw the numbers that they draw in eager mode."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    table = core_aten_decompositions().materialize() | more
    return {
        operator: _as_in_eager_mode(str(operator), decompose)
        for operator, decompose in table.items()
        if str(operator) not in CONVERTERS and not is_random(operator)
    }


def _as_in_eager_mode(name: str, decompose: Callable[..., Any]) -> Callable[..., Any]:
    if name.startswith(("aten.linspace", "aten.logspace")):
        return partial(_of_floats, decompose)
    if name.startswith(("aten.index_add", "aten.index_copy")):
        return partial(_without_wrapping, decompose)
    return decompose


def _without_wrapping(
    decompose: Callable[..., Any], x: Any, axis: int, index: Any, *args: Any, **kwargs: Any
) -> Any:
    """A negative index is an error in eager mode, but their decomposition counts it backwards."""
    past_the_end = x.shape[axis] if x.ndim else 1
    return decompose(x, axis, torch.where(index < 0, past_the_end, index), *args, **kwargs)


def _of_floats(decompose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """To whole numbers, eager mode rounds evenly spaced ones otherwise than their decomposition."""
    dtype = kwargs.get("dtype") or torch.float32
    return decompose(*args, **kwargs) if dtype.is_floating_point else NotImplemented


def is_random(operator: object) -> bool:
    """Attention and recurrent layers count as random for their dropout, but are made of others."""
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())
    return is_seeded and not re.search(r"attention|^aten\.(lstm|gru|rnn_)", str(operator))
