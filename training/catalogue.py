"""The catalogue's operators, and products of narrow numbers, at drawn sizes."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import metasched as ms
from low_precision import Convolution, Matmul
from narrow_weights import NarrowWeights
from sizes import size
from state_spaces import selective_scan

_op = ms.Workload.from_op


def _chance(rng: Random, share: float) -> bool:
    return rng.random() < share


def _ending(rng: Random) -> dict[str, Any]:
    return {"bias": _chance(rng, 0.5), "activation": rng.choice(["none", "none", "relu", "gelu"])}


def _matmul(rng: Random) -> ms.Workload:
    sizes = {"m": size(rng, 1, 1024), "n": size(rng, 8, 2048), "k": size(rng, 8, 4096)}
    orders = {"transpose_a": _chance(rng, 0.15), "transpose_b": _chance(rng, 0.3)}
    dtype = "float64" if _chance(rng, 0.1) else "float32"
    return _op("matmul", **sizes, **orders, dtype=dtype)


def _batch_matmul(rng: Random) -> ms.Workload:
    sizes = {name: size(rng, 3, 256) for name in "mnk"}
    return _op("batch_matmul", batch=size(rng, 2, 1024), **sizes, transpose_b=_chance(rng, 0.4))


def _dense(rng: Random) -> ms.Workload:
    features = {name: size(rng, 32, 4096) for name in ("in_features", "out_features")}
    return _op("dense", batch=size(rng, 1, 512), **features, **_ending(rng))


def _quantized_dense(rng: Random) -> ms.Workload:
    return _op(
        "quantized_dense",
        batch=size(rng, 1, 128),
        in_features=64 * size(rng, 2, 64),
        out_features=size(rng, 64, 4096),
        zero_points=_chance(rng, 0.3),
        int8_activations=_chance(rng, 0.6),
    )


def _narrow_products(rng: Random) -> ms.Workload:
    rows, columns, depth = size(rng, 1, 512), size(rng, 16, 2048), size(rng, 16, 2048)
    if _chance(rng, 0.3):
        return NarrowWeights((rows, depth), columns, rng.choice(["float16", "bfloat16", "int8"]))()
    if _chance(rng, 0.35):
        channels = size(rng, 8, 256), size(rng, 16, 256)
        return Convolution(size(rng, 7, 56), *channels, rng.choice([1, 3]), rng.choice([1, 1, 2]))()
    dtypes = rng.choice([("uint8", "int8"), ("int8", "int8"), ("bfloat16", "bfloat16")])
    return Matmul(rows, columns, depth, dtypes, has_weights=_chance(rng, 0.7))()


def _attention(rng: Random) -> ms.Workload:
    groups, width, keys = size(rng, 1, 12), rng.choice([32, 64, 64, 80, 128]), size(rng, 32, 2048)
    queries = rng.choice([keys, keys, 1, size(rng, 2, 64)])
    q = ms.placeholder((1, groups * rng.choice([1, 1, 4]), queries, width), name="Q")
    k, v = (ms.placeholder((1, groups, keys, width), name=name) for name in "KV")
    is_causal = queries == keys and _chance(rng, 0.5)
    return ms.Workload([q, k, v], [ms.ops.attention(q, k, v, causal=is_causal)])


def _recurrence(rng: Random) -> ms.Workload:
    if _chance(rng, 0.3):
        return selective_scan(size(rng, 1, 4), size(rng, 16, 256), size(rng, 64, 1536))
    widths = {name: size(rng, 16, 384) for name in ("in_features", "units")}
    return _op(
        rng.choice(["lstm", "gru"]), length=size(rng, 8, 96), batch=size(rng, 1, 16), **widths
    )


def _image(rng: Random, rank: int) -> dict[str, Any]:
    side = size(rng, *{1: (32, 4096), 2: (7, 160), 3: (6, 32)}[rank])
    names = {1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}[rank]
    layout = "channels_first" if _chance(rng, 0.25) else "channels_last"
    return {**dict.fromkeys(names, side), "batch": rng.choice([1, 1, 1, 2, 8]), "layout": layout}


def _window(rng: Random) -> dict[str, Any]:
    kernel = rng.choice([1, 3, 3, 3, 5, 7])
    padding = kernel // 2 if _chance(rng, 0.8) else 0
    return {"kernel": kernel, "padding": padding, "stride": rng.choice([1, 1, 2])}


def _channels(rng: Random) -> dict[str, int]:
    groups = rng.choice([1, 1, 1, 1, 2, 4, 8])
    inputs, outputs = size(rng, 3, 512 // groups), size(rng, 8, 512 // groups)
    return {"groups": groups, "in_channels": groups * inputs, "out_channels": groups * outputs}


def _convolution(name: str, ranks: tuple[int, ...], rng: Random) -> ms.Workload:
    rank = rng.choice(ranks)
    return _op(
        f"{name}{rank}d", **_image(rng, rank), **_window(rng), **_channels(rng), **_ending(rng)
    )


def _winograd(rng: Random) -> ms.Workload:
    channels = {name: size(rng, 16, 384) for name in ("in_channels", "out_channels")}
    return _op("conv2d", **_image(rng, 2), **channels, padding=1, winograd=True, **_ending(rng))


def _depthwise(rng: Random) -> ms.Workload:
    channels = size(rng, 8, 1024)
    return _op("depthwise_conv2d", **_image(rng, 2), **_window(rng), channels=channels)


def _pooling(rng: Random) -> ms.Workload:
    name, rank = rng.choice(["max_pool", "avg_pool"]), rng.choice([1, 2, 2, 3])
    window = {"kernel": rng.choice([2, 3]), "stride": rng.choice([1, 2, 2])}
    return _op(f"{name}{rank}d", **_image(rng, rank), **window, channels=size(rng, 8, 512))


def _table(rng: Random) -> dict[str, int]:
    return {"rows": size(rng, 1, 16384), "cols": size(rng, 4, 32768)}


def _along_an_axis(names: tuple[str, ...], rng: Random) -> ms.Workload:
    return _op(rng.choice(names), **_table(rng), axis=rng.choice([0, 1, 1]))


def _normalization(rng: Random) -> ms.Workload:
    if _chance(rng, 0.5):
        return _along_an_axis(("softmax", "log_softmax"), rng)
    return _op(rng.choice(["layer_norm", "rms_norm"]), **_table(rng))


def _ranking(rng: Random) -> ms.Workload:
    if _chance(rng, 0.3):
        return _op("sort", **_table(rng))
    table = _table(rng)
    return _op("top_k", **table, k=min(size(rng, 1, 100), table["cols"]))


def _scatter(rng: Random) -> ms.Workload:
    if _chance(rng, 0.5):
        sizes = {"length": size(rng, 10_000, 4_000_000), "bins": size(rng, 8, 100_000)}
        return _op(rng.choice(["bincount", "histogram"]), **sizes)
    sizes = {"rows": size(rng, 256, 65536), "cols": size(rng, 4, 512)}
    return _op(rng.choice(["segment_sum", "scatter_add"]), **sizes, segments=size(rng, 8, 16384))


CATALOGUE: dict[str, Callable[[Random], ms.Workload]] = {
    "matmul": _matmul,
    "batch-matmul": _batch_matmul,
    "dense": _dense,
    "four-bit": _quantized_dense,
    "narrow-products": _narrow_products,
    "attention": _attention,
    "recurrence": _recurrence,
    "convolution": partial(_convolution, "conv", (1, 2, 2, 2, 3)),
    "transposed-convolution": partial(_convolution, "conv_transpose", (1, 2, 2)),
    "winograd": _winograd,
    "depthwise": _depthwise,
    "pooling": _pooling,
    "normalization": _normalization,
    "reduction": partial(_along_an_axis, ("sum", "mean", "max", "norm", "argmax")),
    "scan": partial(_along_an_axis, ("cumsum", "cummax")),
    "ranking": _ranking,
    "scatter": _scatter,
}
