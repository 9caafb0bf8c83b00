"""The families from which the data set's workloads are drawn. A score holds whole ones out."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import encoders
import generated
import images
import light_networks
import metasched as ms
import networks
from catalogue import CATALOGUE
from metasched.model.model import searched_workloads
from sizes import size


def _layer_of(network: Any, rng: Random, shapes: Any = None) -> ms.Workload:
    return rng.choice(list(searched_workloads(ms.load_onnx(network, shapes))))


def _vision_layer(rng: Random) -> ms.Workload:
    side = 32 * rng.randint(3, 10)
    makers: list[Callable[[], Any]] = [
        partial(networks.resnet, (2, 2, 1), rng.choice([32, 48, 64]), side),
        partial(networks.unet, (16, 32, 64), side // 2),
        partial(light_networks.mobilenet_v2, side),
        partial(light_networks.shufflenet_v2, (2, 2, 2), rng.choice([48, 116, 176]), side),
    ]
    return _layer_of(rng.choice(makers)(), rng)


def _transformer_layer(rng: Random) -> ms.Workload:
    heads = rng.randint(3, 12)
    width = heads * rng.choice([32, 64])
    kind = rng.choice(["text", "images", "speech"])
    if kind == "text":
        tokens = {"input_ids": (1, size(rng, 1, 256))}
        return _layer_of(networks.decoder(1, width, heads, 4096), rng, tokens)
    if kind == "images":
        return _layer_of(encoders.vision_transformer(1, width, heads, 14 * size(rng, 6, 20)), rng)
    return _layer_of(encoders.speech_encoder(1, width, heads, 2 * size(rng, 50, 500)), rng)


def _image_pipeline(rng: Random) -> ms.Workload:
    pipeline = rng.choice([images.harris, images.blur, images.unsharp_mask, images.demosaic])
    return pipeline(2 * size(rng, 64, 700), 2 * size(rng, 64, 1000))


FAMILIES: dict[str, Callable[[Random], ms.Workload]] = {
    **CATALOGUE,
    "vision-layers": _vision_layer,
    "transformer-layers": _transformer_layer,
    "image-pipelines": _image_pipeline,
    "contractions": generated.contraction,
    "maps": generated.map_and_reduce,
    "stencils": generated.stencils,
}

# These hold many kinds of computation, or what most programs spend their time on.
_WIDE = ("matmul", "convolution", "vision-layers", "transformer-layers", "contractions", "maps")

TURNS = [*FAMILIES, *_WIDE]
"""The families in the order in which they are drawn from, again and again."""
