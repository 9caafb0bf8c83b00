"""What a warp's tile of tensor-core instructions reads and computes, in one step."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from metasched.ir.nodes import Node, loads_in
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.analysis.work import instructions
from metasched.schedule.body import Buffer
from metasched.schedule.gpu.fragments import Matrices, WarpTile


class Read(NamedTuple):
    """An operand's load that is made element by element, at each point of the `loops`."""

    buffer: Buffer
    indices: tuple[Node, ...]
    loops: tuple[NestLoop, ...]


def product_count(tile: WarpTile) -> int:
    return _points(tile.loops)


def operand_arithmetic(tile: WarpTile) -> float:
    """Rounding takes one instruction for each word."""
    instruction, count = tile.product.instruction, 0.0
    for fragment, vector in zip(tile.fragments, instruction.meaning.operands, strict=True):
        rounding = (vector.dtype.itemsize == 4) / instruction.terms_in_a_word
        count += _points(fragment.loops) * (instructions([fragment.value]) + rounding)
    return count


def matrix_reads(tile: WarpTile) -> Iterator[tuple[Buffer, Matrices]]:
    for fragment in tile.fragments:
        yield from ((load.source, matrices) for load, matrices in fragment.fetched.items())


def element_reads(tile: WarpTile) -> Iterator[Read]:
    for fragment in tile.fragments:
        for load in loads_in((fragment.value,)):
            if load not in fragment.fetched:
                yield Read(load.source, load.args, fragment.loops)


def _points(loops: tuple[NestLoop, ...]) -> int:
    return math.prod(each.extent.hi for each in loops)
