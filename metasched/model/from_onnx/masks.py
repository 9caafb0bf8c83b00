"""A constant mask before a softmax that is just a triangle or a band is not stored."""

import numpy as np

from metasched.ir.language.elementwise import where
from metasched.ir.open_sizes import is_open
from metasched.model.builder.bands import Band, banded
from metasched.model.builder.operations import labelled
from metasched.model.from_onnx.node import OnnxNode
from metasched.model.graph.buffers import TensorView, fixed
from metasched.runtime.arrays import Array

# A smaller mask stays in cache and leaves little to skip, so its layer may as well keep its key.
_FEWEST_TOKENS = 256


def logits_of(softmax: OnnxNode) -> TensorView:
    """The node's input, made anew with a comparison of indices if it has such a mask."""
    logits, feeder = softmax[0], softmax.feeder
    matrix = logits.shape[-2:]
    is_large = len(matrix) == 2 and not is_open(*matrix) and min(fixed(matrix)) >= _FEWEST_TOKENS
    if not (feeder and is_large and logits.dtype.is_float):
        return logits
    match feeder.operator, feeder.operands:
        case "Add", [a, b]:
            masked = _added(a, b, logits) or _added(b, a, logits)
        case "Where", [flags, a, b] if (kept := _matrices(flags, logits)) is not None:
            masked = _chosen(kept, a, b, logits) or _chosen(~kept, b, a, logits)
        case _:
            masked = None
    return labelled(masked, feeder.operator, feeder.name) if masked else logits


def _added(scores: TensorView, mask: TensorView, logits: TensorView) -> TensorView | None:
    bias = _matrices(mask, logits)
    if bias is None or scores.shape != logits.shape or not (band := Band.of(bias == 0)):
        return None
    outside = bias.min()
    if not np.all((bias == 0) | (bias == outside)):
        return None
    zero, filling = map(logits.dtype.computed_as.numpy.type, (0, outside))
    return banded(lambda v, inside: v + where(inside, zero, filling), scores, band)


def _chosen(
    kept: Array, scores: TensorView, other: TensorView, logits: TensorView
) -> TensorView | None:
    if other.array is None or other.buffer.size != 1 or scores.shape != logits.shape:
        return None
    filling, band = float(other.array.flat[0]), Band.of(kept)
    return banded(lambda v, inside: where(inside, v, filling), scores, band) if band else None


def _matrices(mask: TensorView, logits: TensorView) -> Array | None:
    """A constant's contents, if it spans the last two axes of the logits."""
    return mask.array if mask.shape[-2:] == logits.shape[-2:] else None
