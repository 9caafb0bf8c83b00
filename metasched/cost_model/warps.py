"""What one warp's access costs, found by working out the address of each of its lanes."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from metasched.instructions.tensor_cores import THREAD_ROWS
from metasched.ir.algebra import index
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Const, Linear, Load, Node, SizeVar, Var, postorder
from metasched.ir.operations import Op
from metasched.schedule.analysis.access import Contiguous, read_kind
from metasched.schedule.analysis.nest import NestLoop
from metasched.schedule.gpu.fragments import Matrices
from metasched.schedule.gpu.teams import Block, axis_of
from metasched.target.gpus import VECTOR_BYTES, WARP
from metasched.workload import Workload

SECTOR_BYTES = 32
_BANKS, _WORD, _LINE = 32, 4, 128
_ON_INDICES: dict[Op, Any] = {
    Op.FLOORDIV: lambda a, b: a // np.maximum(b, 1),
    Op.MOD: lambda a, b: a % np.maximum(b, 1),
    Op.MUL: np.multiply,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.XOR: np.bitwise_xor,
    Op.CAST: lambda a: a,
}
# Data may point anywhere, but equal subscripts load equal values.
_SCATTER = 7919


class Request(NamedTuple):
    """Each lane takes `width` elements. In global memory, they lie in `sectors` of 32 bytes and
    `lines` of 128. In shared memory, bank conflicts make the request take `passes`, of
    which `conflicts` are beyond the least."""

    width: int
    sectors: int
    lines: int
    passes: int
    conflicts: int


@lru_cache(maxsize=4096)
def request_of(
    offset: Node,
    itemsize: int,
    bound: tuple[NestLoop, ...],
    unrolled: tuple[NestLoop, ...],
    block: Block,
    workload: Workload,
) -> Request:
    """`bound` are the loops on threads. A run along one of the `unrolled` may be one access."""
    starts, width = _lane_offsets(offset, bound, block, workload), 1
    written_out = {loop.variable for loop in unrolled}
    step, _ = index.alignment(index.partition(offset, lambda x: x.variables - written_out)[0])
    for loop in (x for x in unrolled if x.variable in offset.variables):
        aligned = math.gcd(VECTOR_BYTES // itemsize, loop.extent.hi, step, *starts.tolist())
        width = max(width, _contiguous_lanes(offset, loop.variable, aligned))
    return _request((starts * itemsize).tolist(), width, itemsize)


@lru_cache(maxsize=1024)
def matrices_request(
    matrices: Matrices, itemsize: int, bound: tuple[NestLoop, ...], block: Block, workload: Workload
) -> Request:
    """Each lane that names a row reads its 16 bytes."""
    rows = _lane_offsets(matrices.offset, bound, block, workload)[: THREAD_ROWS * matrices.at_once]
    return _request((rows * itemsize).tolist(), VECTOR_BYTES // itemsize, itemsize)


def _lane_offsets(
    offset: Node, bound: tuple[NestLoop, ...], block: Block, workload: Workload
) -> Any:
    ranks = np.arange(min(block[0] * block[1] * block[2], WARP))
    numbers = (ranks % block[0], ranks // block[0] % block[1], ranks // (block[0] * block[1]))
    lanes = {x.variable: np.minimum(numbers[axis_of(x)], x.variable.hi) for x in bound}
    return np.broadcast_to(_value(postorder((offset,)), lanes, workload), ranks.shape)


def _request(first_bytes: list[int], width: int, itemsize: int) -> Request:
    starts = [byte // _WORD for byte in first_bytes]
    passes = _passes(starts, max(width * itemsize // _WORD, 1))
    return Request(
        width,
        sectors=len({byte // SECTOR_BYTES for byte in first_bytes}),
        lines=len({byte // _LINE for byte in first_bytes}),
        passes=sum(passes),
        conflicts=sum(passes) - len(passes),
    )


def _contiguous_lanes(offset: Node, variable: Var, most: int) -> int:
    """The widest vector along the variable that one access serves. `most` is a power of two."""
    lanes = most
    while lanes > 1 and not isinstance(read_kind(offset, variable, lanes), Contiguous):
        lanes //= 2
    return lanes


def _passes(starts: list[int], words: int) -> list[int]:
    """For each part of the warp that is served at once.

    A pass brings 32 words, and twice the lanes are served if they read alike in pairs.
    """
    paired = any(
        all(start == starts[n ^ bit] for n, start in enumerate(starts) if n ^ bit < len(starts))
        for bit in (1, 2)
    )
    served, passes = min(_BANKS // words * (1 + paired), WARP), []
    for lane in range(0, len(starts), served):
        wanted = {start + n for start in starts[lane : lane + served] for n in range(words)}
        passes.append(max(Counter(word % _BANKS for word in wanted).values()))
    return passes


def _value(order: Sequence[Node], lanes: Mapping[Var, Any], workload: Workload) -> Any:
    """The last node's value, with all loops but the given ones at 0."""
    values: dict[Node, Any] = {}
    for node in order:
        args = [values[arg] for arg in node.args]
        match node:
            case Const(value):
                values[node] = DType.INT64.wrap(value) if node.dtype.is_integer else 0
            case SizeVar():
                values[node] = workload.typical[node]
            case Var():
                values[node] = lanes.get(node, 0)
            case Linear() if not any(abs(n) >> 40 for n in (node.offset, *node.coefficients)):
                values[node] = node.offset + sum(map(np.multiply, args, node.coefficients))
            case Call(op) if op in _ON_INDICES:
                values[node] = _ON_INDICES[op](*args)
            case _:
                values[node] = sum(args) % _SCATTER * (_SCATTER if isinstance(node, Load) else 1)
    return values[order[-1]]
