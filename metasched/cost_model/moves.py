"""The instructions that move a stage's values between memory and registers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import assert_never

from metasched.cost_model.loops import Loops
from metasched.cost_model.traffic import Access
from metasched.ir.algebra.simplify import substitute
from metasched.ir.nodes import Load, Node
from metasched.schedule.analysis.access import (
    INTERLEAVED_STRIDES,
    AccessKind,
    Broadcast,
    Contiguous,
    Gather,
    Permuted,
    Strided,
    interior_read_kind,
    read_kind,
    write_kind,
)
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.tensorized import Tensorized
from metasched.schedule.analysis.work import PIECE_BYTES, tested_axes
from metasched.schedule.body import Role
from metasched.target.processors import LINE_BYTES

# Narrower broadcasts take a shuffle besides the load.
_LEAST_BROADCAST_BYTES = 4

# Every processor has instructions that interleave two vectors. More take general shuffles.
_PAIR_SHARE = 0.3


@dataclass(slots=True)
class Moves:
    """As in `Counts`."""

    vector_loads: float = 0.0
    scalar_loads: float = 0.0
    straddling: float = 0.0
    shuffled: float = 0.0
    gathered_lanes: float = 0.0


def moves_of(
    loops: Loops, reads: Mapping[Load, Access], write: Access, iterations: float, stores: float
) -> Moves:
    """`iterations` is how often the unrolled code runs. A plain store is not counted here."""
    moves = Moves()
    for load in loops.nest.stage.body.operands:
        access = reads[load]
        count = iterations * loops.copies(access.variables)
        match kind := kind_of_read(loops, access, load):
            case Broadcast():
                moves.scalar_loads += count
                moves.shuffled += count * _is_widened_alone(loops, load)
            case Contiguous():
                moves.vector_loads += count
                moves.straddling += count * _straddling_share(loops, load)
            case Strided(2) if not loops.nest.stage.body.combiner:
                # All such reads share the dear one of their two shuffles.
                moves.vector_loads += 2 * count
                moves.shuffled += count / len(loops.nest.stage.body.operands)
            case Strided() | Permuted():
                moves.shuffled += count
            case Gather():
                _add_lane_by_lane(moves, loops, access, count)
            case _:
                assert_never(kind)
    if _is_interleaved(loops, write):
        is_pair = loops.copies(write.neighbours) == 2
        moves.shuffled += stores * (_PAIR_SHARE if is_pair else 1)
    elif is_scattered(loops, write):
        _add_lane_by_lane(moves, loops, write, stores)
    return moves


def kind_of_read(loops: Loops, access: Access, load: Load | None = None) -> AccessKind:
    if loops.fit and load:
        return _kind_of_operand(loops.fit, load, _offset(access.storage, access.indices))
    if loops.lane is None or loops.lane not in access.variables:
        return Broadcast()
    return interior_read_kind(_offset(access.storage, access.indices), loops.lane, loops.lanes)


def _is_widened_alone(loops: Loops, load: Load) -> bool:
    """A narrow factor that all lanes share is converted as a scalar, and then spread over them."""
    terms = loops.nest.stage.body.terms
    in_float_lanes = bool(terms) and terms[0].dtype.is_float and loops.lane is not None
    return in_float_lanes and not loops.fit and load.dtype.itemsize < _LEAST_BROADCAST_BYTES


def _kind_of_operand(fit: Tensorized, load: Load, offset: Node) -> AccessKind:
    """A few neighbours that repeat in all lanes are one broadcast, if they fill 4 bytes."""
    for lanes, value in fit.operands:
        if load.source in value.reads:
            kind = read_kind(substitute(offset, lanes.places), lanes.lane, lanes.vector.lanes)
            if isinstance(kind, Permuted):
                run = tuple(range(max(kind.places) + 1))
                repeats = kind.places == run * (len(kind.places) // len(run))
                if repeats and len(run) * load.dtype.itemsize >= _LEAST_BROADCAST_BYTES:
                    return Broadcast()
            return kind
    return Broadcast()


def is_scattered(loops: Loops, write: Access) -> bool:
    """Lanes that share a reduction are folded first, and stored as one number."""
    offset, lane = _offset(write.storage, write.indices), loops.lane
    if loops.fit:
        offset, lane = substitute(offset, loops.fit.total.places), loops.fit.total.lane
    if lane is None or loops.lanes_reduce:
        return False
    return isinstance(write_kind(offset, lane, loops.lanes), Gather)


def border_loads(loops: Loops, reads: Mapping[Load, Access]) -> float:
    """The loads of the unrolled code that test their indices, on average over all tiles."""
    nest = loops.nest
    tested = tested_axes(nest.stage.body)
    if not tested:
        return 0.0
    interior_share = 1.0
    for axis, root in zip(nest.stage.body.spatial, nest.stage.roots, strict=False):
        if axis.variable in tested:
            tile_size = loops.copies(nest.values[axis.variable].variables)
            tiles = loops.sizes[root] / max(tile_size, 1)
            # The first and the last tile lie at the border.
            interior_share *= 1 - 2 / max(tiles, 2)
    padded = [access for load, access in reads.items() if load.variables >= tested]
    return (1 - interior_share) * sum(loops.copies(access.variables) for access in padded)


def prefetches(loops: Loops, reads: Mapping[Load, Access]) -> int:
    """Those of the unrolled code: one for each load of a prefetched buffer."""
    buffers = {each.buffer for each in loops.nest.stage.prefetches}
    ahead = [access for load, access in reads.items() if load.source in buffers]
    return sum(loops.copies(access.variables) for access in ahead)


def _straddling_share(loops: Loops, load: Load) -> float:
    """The caller's arrays seldom start at a cache line. Those that a kernel makes always do."""
    if load.source.role is not Role.INPUT or load.source.constant:
        return 0
    return min(loops.width, loops.lanes) * load.dtype.itemsize / LINE_BYTES


def _add_lane_by_lane(moves: Moves, loops: Loops, access: Access, count: float) -> None:
    if _is_transposed(loops, access):
        moves.shuffled += count
    else:
        moves.gathered_lanes += count * loops.lanes


def _is_interleaved(loops: Loops, write: Access) -> bool:
    """Whether the unrolled code stores all channels of its pixels, which lowering interleaves."""
    if loops.lane is None or loops.lanes_reduce or loops.width < loops.lanes:
        return False
    channels = loops.copies(write.neighbours)
    kind = write_kind(_offset(write.storage, write.indices), loops.lane, loops.lanes)
    return channels in INTERLEAVED_STRIDES and kind == Gather(channels)


def _is_transposed(loops: Loops, access: Access) -> bool:
    """Whether the unrolled code moves a solid tile, which lowering transposes in registers."""
    if loops.lane is None:
        return False
    offset = _offset(access.storage, access.indices)
    far_apart = isinstance(read_kind(offset, loops.lane, loops.lanes), Gather)
    if not far_apart or offset.reads or loops.width < loops.lanes:
        return False
    return loops.copies(access.neighbours) >= PIECE_BYTES // loops.nest.stage.body.itemsize


@lru_cache(maxsize=4096)
def _offset(storage: Storage, indices: tuple[Node, ...]) -> Node:
    return storage.offset(indices)
