"""The workloads on which speed is judged: float32, batch 1, images channels-last."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import metasched as ms
from four_bit import FOUR_BIT
from images import IMAGES
from irregular import IRREGULAR, SCANS
from low_precision import LOW_PRECISION
from metasched.ir.nodes import Const
from metasched.ir.sizes import size_value, tensor_shape
from metasched.workload import typical_dims
from narrow_weights import NARROW_WEIGHTS
from rankings import RANKINGS
from scatters import SCATTERS
from state_spaces import STATE_SPACES


def _op(name: str, **params: Any) -> Callable[[], ms.Workload]:
    return partial(ms.Workload.from_op, name, **params)


def _square(size: int) -> dict[str, int]:
    return {"height": size, "width": size}


_STEM = {
    **_square(224),
    "in_channels": 3,
    "out_channels": 64,
    "kernel": 7,
    "stride": 2,
    "padding": 3,
}
_HALVING = {"in_channels": 64, "out_channels": 128, "kernel": 3, "stride": 2, "padding": 1}

PAPER = {
    "C1D": _op("conv1d", length=256, **_HALVING),
    "C2D": _op("conv2d", **_STEM),
    "C3D": _op("conv3d", depth=16, **_STEM),
    "DEP": _op("depthwise_conv2d", **_square(112), channels=32, kernel=3, padding=1),
    "DIL": _op("conv2d", **_STEM, dilation=2),
    "GMM": _op("matmul", m=128, n=128, k=128),
    "GRP": _op("conv2d", **_square(56), **_HALVING, groups=4),
    "T2D": _op(
        "conv_transpose2d",
        **_square(4),
        in_channels=512,
        out_channels=256,
        kernel=4,
        stride=2,
        padding=1,
    ),
    "CBR": _op("conv2d_bn_relu", **_STEM),
    "TBG": _op("attention_scores", tokens=128, heads=12, head_dim=64),
    "NRM": _op("norm", rows=256, cols=256),
    "SFM": _op("softmax", rows=256, cols=256),
}
"""The operators of the MetaSchedule paper (NeurIPS 2022)."""

SUITE = {
    **PAPER,
    "matmul-1024": _op("matmul", m=1024, n=1024, k=1024),
    "matmul-primes": _op("matmul", m=509, n=521, k=503),
    "gemv": _op("matmul", m=1, n=4096, k=4096),
    "conv3x3": _op("conv2d", **_square(56), in_channels=64, out_channels=64, kernel=3, padding=1),
    "layer-norm": _op("layer_norm", rows=512, cols=768),
    "attention": _op("attention", heads=12, tokens=256, head_dim=64),
    "argmax-exp": _op("argmax_exp", rows=1024, cols=1000),
    "ragged-sum": _op("ragged_sum", rows=ms.dim("n", 4096), cols=ms.dim("m", 1024)),
}


def _distances() -> ms.Workload:
    x, y, k = ms.placeholder((600, 96)), ms.placeholder((500, 96)), ms.reduce_axis(96)
    squares = ms.compute((600, 500), lambda i, j: ms.sum((x[i, k] - y[j, k]) ** 2, k))
    return ms.Workload([x, y], [ms.compute(squares.shape, lambda *i: ms.sqrt(squares[i]))])


def _gated_layer() -> ms.Workload:
    x = ms.placeholder((48, 512))
    weights = [ms.placeholder((1376, 512), name=name, constant=True) for name in ("gate", "up")]
    gate, up = ms.ops.silu(ms.ops.dense(x, weights[0])), ms.ops.dense(x, weights[1])
    return ms.Workload([x, *weights], [ms.compute(up.shape, lambda *i: gate[i] * up[i])])


def _symmetric_part() -> ms.Workload:
    x = ms.placeholder((1000, 1000))
    return ms.Workload([x], [ms.compute(x.shape, lambda i, j: (x[i, j] + x[j, i]) * 0.5)])


def _column_scores() -> ms.Workload:
    x, k = ms.placeholder((2000, 384)), ms.reduce_axis(2000)
    mean = ms.compute((384,), lambda j: ms.sum(x[k, j], k) / 2000)
    scale = ms.compute((384,), lambda j: ms.rsqrt(ms.sum((x[k, j] - mean[j]) ** 2, k) / 2000))
    return ms.Workload([x], [ms.compute(x.shape, lambda i, j: (x[i, j] - mean[j]) * scale[j])])


def _laplacian() -> ms.Workload:
    x = ms.placeholder((1002, 1002))

    def point(i: Any, j: Any) -> Any:
        return x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2] - 4 * x[i + 1, j + 1]

    return ms.Workload([x], [ms.compute((1000, 1000), point)])


def _embedding_bags() -> ms.Workload:
    table, k = ms.placeholder((50_000, 128)), ms.reduce_axis(40)
    ids = ms.placeholder((512, 40), "int64", values=(0, 50_000))
    bags = ms.compute((512, 128), lambda i, j: ms.sum(table[ids[i, k], j], k))
    return ms.Workload([table, ids], [bags])


_SAME_SIZE = {"kernel": 3, "padding": 1}
OTHERS = {
    "dense-gelu": _op(
        "dense", batch=128, in_features=384, out_features=1536, bias=True, activation="gelu"
    ),
    "matmul-skinny": _op("matmul", m=6, n=1000, k=2048, transpose_b=True),
    "matmul-tiny": _op("batch_matmul", batch=512, m=12, n=12, k=12),
    "conv-deep": _op("conv2d", **_square(7), in_channels=512, out_channels=512, **_SAME_SIZE),
    "conv-planar": _op(
        "conv2d", **_square(28), in_channels=96, out_channels=96, **_SAME_SIZE, layout="NCHW"
    ),
    "max-pool": _op("max_pool2d", **_square(112), channels=64, **_SAME_SIZE, stride=2),
    "distances": _distances,
    "gated-layer": _gated_layer,
    "symmetric-part": _symmetric_part,
    "column-scores": _column_scores,
    "laplacian": _laplacian,
    "embedding-bags": _embedding_bags,
}
"""Other shapes, and computations that the catalogue lacks."""

WINOGRAD = {
    f"winograd-{size}": _op(
        "conv2d",
        **_square(size),
        in_channels=width,
        out_channels=width,
        **_SAME_SIZE,
        winograd=True,
    )
    for size, width in ((56, 64), (28, 128), (14, 256))
}
"""ResNet's 3 × 3 convolutions, with the consent that a model gives them."""


def _attention(
    heads: int, groups: int, queries: int, keys: int, width: int, *, causal: bool = False
) -> ms.Workload:
    q = ms.placeholder((1, heads, queries, width), name="Q")
    k, v = (ms.placeholder((1, groups, keys, width), name=name) for name in "KV")
    return ms.Workload([q, k, v], [ms.ops.attention(q, k, v, causal=causal)])


ATTENTION: dict[str, Callable[[], ms.Workload]] = {
    "attention-512": partial(_attention, 8, 8, 512, 512, 64),
    "attention-2048": partial(_attention, 4, 4, 2048, 2048, 64),
    "attention-8192": partial(_attention, 2, 1, 8192, 8192, 64),
    "attention-grouped": partial(_attention, 8, 2, 1024, 1024, 128),
    "causal-512": partial(_attention, 8, 8, 512, 512, 64, causal=True),
    "causal-2048": partial(_attention, 4, 4, 2048, 2048, 64, causal=True),
    "causal-8192": partial(_attention, 2, 1, 8192, 8192, 64, causal=True),
    "causal-grouped": partial(_attention, 8, 2, 1024, 1024, 128, causal=True),
    "one-query": partial(_attention, 8, 8, 1, 4096, 64),
    "one-query-grouped": partial(_attention, 32, 8, 1, 4096, 128),
}
"""Attention over many keys. PyTorch's fused kernel is its only peer."""

WORKLOADS: dict[str, Callable[[], ms.Workload]] = {
    **SUITE,
    **OTHERS,
    **WINOGRAD,
    **ATTENTION,
    **IMAGES,
    **STATE_SPACES,
    **LOW_PRECISION,
    **FOUR_BIT,
    **NARROW_WEIGHTS,
    **IRREGULAR,
    **SCANS,
    **RANKINGS,
    **SCATTERS,
}


def arguments(workload: ms.Workload) -> list[Any]:
    """At the typical sizes: numbers from their stated ranges, or any integers and normal floats."""
    rng, dims = np.random.default_rng(0), typical_dims(workload)
    arrays: list[Any] = []
    for tensor in workload.inputs:
        shape = tensor_shape(workload, tensor, dims)
        if tensor.values and tensor.dtype.is_float:
            ends = [end.value for end in tensor.values if isinstance(end, Const)]
            arrays.append(rng.uniform(ends[0], ends[1], shape).astype(tensor.dtype.numpy))
        elif tensor.values:
            low, high = (size_value(end, dims) for end in tensor.values)
            arrays.append(rng.integers(low, high, shape).astype(tensor.dtype.numpy))
        elif tensor.dtype.is_integer:
            low, high = tensor.dtype.limits
            arrays.append(rng.integers(low, high + 1, shape).astype(tensor.dtype.numpy))
        else:
            arrays.append(rng.standard_normal(shape, "float32").astype(tensor.dtype.numpy))
    return arrays


def bound(kernel: ms.Kernel, arrays: list[Any]) -> tuple[ms.Kernel, list[Any]]:
    """The kernel with its constants bound, and the arrays that it still takes."""
    pairs = list(zip(kernel.workload.inputs, arrays, strict=True))
    constants = {tensor.name: array for tensor, array in pairs if tensor.constant}
    return kernel.bind(**constants), [array for tensor, array in pairs if not tensor.constant]
