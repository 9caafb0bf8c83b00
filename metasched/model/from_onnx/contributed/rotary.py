"""ONNX Runtime's `RotaryEmbedding`, whose inputs have another order than the standard's."""

from metasched.errors import ModelError
from metasched.ir.open_sizes import Size
from metasched.model.builder import attention
from metasched.model.builder.fitting import fits
from metasched.model.builder.operations import broadcast, pointwise
from metasched.model.builder.rotary import rotated
from metasched.model.builder.sizes import positions
from metasched.model.builder.views import reshape
from metasched.model.from_onnx.contributed.table import contributes
from metasched.model.from_onnx.node import OnnxNode
from metasched.model.graph.buffers import TensorView


@contributes(
    "RotaryEmbedding",
    most_inputs=4,
    interleaved=0,
    is_packed_batching=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=1.0,
)
def _rotary_embedding(node: OnnxNode) -> TensorView:
    node.choice("is_packed_batching", 0)
    node.choice("scale", 1.0)
    x, cosines, sines = node[0], node[2], node[3]
    by_head = x if x.rank == 4 else attention.split_heads(x, _count_of_heads(node))
    width = node("rotary_embedding_dim") or int(by_head.shape[3])
    places = positions_of(node[1], by_head.shape[0], by_head.shape[2])
    interleaved = bool(node.choice("interleaved", 0, 1))
    result = rotated(by_head, places, cosines, sines, width, interleaved=interleaved)
    return result if x.rank == 4 else attention.merged_heads(result)


def _count_of_heads(node: OnnxNode) -> int:
    """Unless only a part of each head turns, the tables give its width."""
    if node("rotary_embedding_dim"):
        return int(node("num_heads"))
    return int(node[0].shape[-1]) // (2 * int(node[2].shape[-1]))


def positions_of(given: TensorView, batch: Size, tokens: Size) -> TensorView:
    """One number stands for the position of the first token."""
    if given.size == 1 or (given.rank == 1 and fits(given.shape, [1])):
        return counted_from(reshape(given, (1,)), tokens)
    if given.rank != 2:
        raise ModelError(f"its positions have the shape {given.shape}, not {(batch, tokens)}")
    return broadcast(given, (batch, tokens))


def counted_from(starts: TensorView, tokens: Size) -> TensorView:
    """For each start, a row of the positions from there on."""
    steps = positions(tokens, dtype=starts.dtype)
    return pointwise(lambda start, step: start + step, reshape(starts, (starts.size, 1)), steps)
