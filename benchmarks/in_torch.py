"""The suite's workloads in PyTorch. Each takes the inputs, and gives a function of nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

Call = Callable[[], Any]


def _convolution(x: Any, w: Any, *, transposed: bool = False, **options: Any) -> Call:
    """The image stays channels-last in memory, and the weights are converted once."""
    rank = x.ndim - 2
    x, w = x.movedim(-1, 1), w.movedim((-2, -1) if transposed else (-1, -2), (0, 1))
    formats = {2: torch.channels_last, 3: torch.channels_last_3d}
    w = w.contiguous(memory_format=formats.get(rank, torch.contiguous_format))
    convolve = getattr(functional, f"conv{'_transpose' * transposed}{rank}d")
    return lambda: convolve(x, w, **options).movedim(1, -1)


def _conv_bn_relu(x: Any, w: Any, bias: Any, scale: Any, offset: Any) -> Call:
    """With the constants folded into the convolution."""
    convolve = _convolution(x, w * scale, bias=bias * scale + offset, stride=2, padding=3)
    return lambda: convolve().relu_()


def _plain(function: Callable[..., Any]) -> Callable[..., Call]:
    return lambda *inputs: partial(function, *inputs)


def _ragged_sum(x: Any, lengths: Any) -> Call:
    columns = torch.arange(x.shape[1], dtype=torch.int32, device=x.device)
    return lambda: torch.where(columns < lengths[:, None], x, 0).sum(1)


_STEM = partial(_convolution, stride=2, padding=3)
_HALVING = partial(_convolution, stride=2, padding=1)
_MATMUL = _plain(torch.matmul)

IN_TORCH: dict[str, Callable[..., Call]] = {
    "C1D": _HALVING,
    "C2D": _STEM,
    "C3D": _STEM,
    "DEP": partial(_convolution, padding=1, groups=32),
    "DIL": partial(_STEM, dilation=2),
    "GMM": _MATMUL,
    "GRP": partial(_HALVING, groups=4),
    "T2D": partial(_HALVING, transposed=True),
    "CBR": _conv_bn_relu,
    "TBG": _plain(lambda q, k: q.transpose(1, 2) @ k.permute(0, 2, 3, 1)),
    "NRM": _plain(torch.linalg.vector_norm),
    "SFM": _plain(partial(torch.softmax, dim=1)),
    "matmul-1024": _MATMUL,
    "matmul-primes": _MATMUL,
    "gemv": _MATMUL,
    "conv3x3": partial(_convolution, padding=1),
    "layer-norm": _plain(lambda x, w, b: functional.layer_norm(x, w.shape, w, b)),
    "attention": _plain(functional.scaled_dot_product_attention),
    "argmax-exp": _plain(lambda x: tuple(x.exp().max(1))[::-1]),
    "ragged-sum": _ragged_sum,
}
