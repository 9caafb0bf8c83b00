"""The workloads in PyTorch. The first formulation of each also runs on a GPU."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from peers.formulation import Call, Formulation, Formulations, plain
from suite import ATTENTION


def _convolution(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    planar: bool = False,
    transposed: bool = False,
    relu: bool = False,
    **options: Any,
) -> list[Formulation]:
    """Channels last and first in memory, and with oneDNN's packed weights, as Inductor does."""
    rank = x.ndim - 2
    if not planar:
        x, w = x.movedim(-1, 1), w.movedim((-2, -1) if transposed else (-1, -2), (0, 1))
    convolve = getattr(functional, f"conv{'_transpose' * transposed}{rank}d")

    def eager(layout: Any) -> Call:
        image, weights = (each.contiguous(memory_format=layout) for each in (x, w))
        call = partial(convolve, image, weights, bias, **options)
        return (lambda: call().relu_()) if relu else call

    last = {2: torch.channels_last, 3: torch.channels_last_3d}.get(rank, torch.contiguous_format)
    calls = [eager(last), eager(torch.contiguous_format)]
    if x.is_cpu and rank > 1:
        image = x.contiguous(memory_format=last)
        calls.append(_packed(image, w, bias, transposed, "relu" if relu else "none", **options))
    return [Formulation(call, lambda y: y if planar else y.movedim(1, -1)) for call in calls]


def _packed(
    x: Any, w: Any, bias: Any, transposed: bool, activation: str, groups: int = 1, **options: int
) -> Call:
    defaults = {"padding": 0, **({"output_padding": 0} if transposed else {}), "stride": 1}
    window = [[size] * (x.ndim - 2) for size in (defaults | {"dilation": 1} | options).values()]
    name = "convolution_transpose" if transposed else "convolution"
    pack = getattr(torch.ops.mkldnn, f"_reorder_{name}_weight")
    convolve = getattr(torch.ops.mkldnn, f"_{name}_pointwise").default
    weights = pack(w.contiguous(), *window, groups, list(x.shape))
    return partial(convolve, x, weights, bias, *window, groups, activation, [], "")


def _conv_bn_relu(x: Any, w: Any, bias: Any, scale: Any, offset: Any) -> list[Formulation]:
    """With the constants folded into the convolution."""
    return _convolution(x, w * scale, bias * scale + offset, relu=True, stride=2, padding=3)


def _fused_attention(*, causal: bool) -> Formulations:
    return plain(
        partial(functional.scaled_dot_product_attention, is_causal=causal, enable_gqa=True)
    )


def _ragged_sum(x: Any, lengths: Any) -> list[Formulation]:
    columns = torch.arange(x.shape[1], dtype=torch.int32, device=x.device)
    return [Formulation(lambda: torch.where(columns < lengths[:, None], x, 0).sum(1))]


def _dense_gelu(x: Any, w: Any, bias: Any) -> list[Formulation]:
    packed = torch.ops.mkldnn._reorder_linear_weight(w, len(x))
    fused = torch.ops.mkldnn._linear_pointwise.default
    return [
        Formulation(lambda: functional.gelu(functional.linear(x, w, bias))),
        Formulation(partial(fused, x, packed, bias, "gelu", [], "none")),
    ]


def _gated_layer(x: Any, *weights: Any) -> list[Formulation]:
    linear = torch.ops.mkldnn._linear_pointwise
    gate, up = (torch.ops.mkldnn._reorder_linear_weight(w, len(x)) for w in weights)
    return [
        Formulation(lambda: functional.silu(x @ weights[0].T).mul_(x @ weights[1].T)),
        Formulation(
            lambda: linear.binary(x, linear(x, gate, None, "swish", [], ""), up, None, "mul")
        ),
    ]


def _laplacian(x: Any) -> Any:
    around = torch.add(x[:-2, 1:-1], x[2:, 1:-1]).add_(x[1:-1, :-2]).add_(x[1:-1, 2:])
    return around.add_(x[1:-1, 1:-1], alpha=-4)


_STEM = partial(_convolution, stride=2, padding=3)
_HALVING = partial(_convolution, stride=2, padding=1)
_SAME_SIZE = partial(_convolution, padding=1)
_MATMUL = plain(torch.matmul)

IN_TORCH: dict[str, Formulations] = {
    "C1D": _HALVING,
    "C2D": _STEM,
    "C3D": _STEM,
    "DEP": partial(_SAME_SIZE, groups=32),
    "DIL": partial(_STEM, dilation=2),
    "GMM": _MATMUL,
    "GRP": partial(_HALVING, groups=4),
    "T2D": partial(_HALVING, transposed=True),
    "CBR": _conv_bn_relu,
    "TBG": plain(lambda q, k: q.transpose(1, 2) @ k.permute(0, 2, 3, 1)),
    "NRM": plain(torch.linalg.vector_norm),
    "SFM": plain(partial(torch.softmax, dim=1)),
    "matmul-1024": _MATMUL,
    "matmul-primes": _MATMUL,
    "gemv": _MATMUL,
    "conv3x3": _SAME_SIZE,
    "layer-norm": plain(lambda x, w, b: functional.layer_norm(x, w.shape, w, b)),
    "attention": plain(functional.scaled_dot_product_attention),
    **{name: _fused_attention(causal=name.startswith("causal")) for name in ATTENTION},
    "argmax-exp": plain(lambda x: tuple(x.exp().max(1))[::-1]),
    "ragged-sum": _ragged_sum,
    "dense-gelu": _dense_gelu,
    "matmul-skinny": plain(functional.linear),
    "matmul-tiny": plain(torch.bmm),
    "conv-deep": _SAME_SIZE,
    "winograd-56": _SAME_SIZE,
    "winograd-28": _SAME_SIZE,
    "winograd-14": _SAME_SIZE,
    "conv-planar": partial(_SAME_SIZE, planar=True),
    "max-pool": plain(lambda x: functional.max_pool2d(x.movedim(-1, 1), 3, 2, 1).movedim(1, -1)),
    "distances": plain(torch.cdist),
    "gated-layer": _gated_layer,
    "symmetric-part": plain(lambda x: (x + x.T).mul_(0.5)),
    "column-scores": plain(
        lambda x: functional.batch_norm(x, None, None, training=True, eps=1e-30)
    ),
    "laplacian": plain(_laplacian),
    "embedding-bags": plain(lambda table, ids: functional.embedding_bag(ids, table, mode="sum")),
}
