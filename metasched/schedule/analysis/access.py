"""How the lanes of a vector lie in memory, which decides the instructions that move them.

The rules, the estimate and lowering all ask here, so what a schedule is chosen for is what runs.
"""

from dataclasses import dataclass
from functools import lru_cache

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import rewrite, substitute
from metasched.ir.nodes import Call, Const, Node, Var, postorder
from metasched.ir.operations import Op

SHUFFLED_STRIDES = (-1, 2, 3, 4)
"""Strides for which one wide load and a shuffle beat a gather."""

INTERLEAVED_STRIDES = (2, 3, 4, 6)
"""Strides at which accesses that fill each other's gaps are done as plain vectors and shuffles."""

_MOST_VECTORS_SPANNED = 2


@dataclass(frozen=True, slots=True)
class Broadcast:
    """All lanes read one element, as in `x[i]` along `k`."""


@dataclass(frozen=True, slots=True)
class Contiguous:
    """Each lane takes the element after its neighbour's, as in `x[k]`."""


@dataclass(frozen=True, slots=True)
class Strided:
    """One wide load holds all lanes, and a shuffle picks them, as in `x[2 * k]`.

    The stride is one of `SHUFFLED_STRIDES`. A reversed read, `x[n - k]`, has the stride -1.
    """

    stride: int


@dataclass(frozen=True, slots=True)
class Permuted:
    """The lanes pick from a short run of elements in a fixed pattern, as in `x[k // 2]`.

    `places` has what each lane adds to the part of the offset that all share.
    """

    places: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Gather:
    """Each lane has an address of its own. For a write, that is a scatter.

    The stride is None unless the lanes are a constant number of elements apart.
    """

    stride: int | None


AccessKind = Broadcast | Contiguous | Strided | Permuted | Gather


@lru_cache(maxsize=1 << 14)
def read_kind(offset: Node, lane: Var, lanes: int) -> AccessKind:
    """How a vector of `lanes` consecutive values of `lane` reads the flat `offset`.

    If `lane` has more values than that, each vector starts at a multiple of `lanes`. So with
    8 lanes, `x[k // 32]` is a broadcast and `x[k % 32]` is contiguous, but `x[k // 2]` is permuted.
    """
    stride = index.stride_of(offset, lane)
    if stride is None and lane.hi >= lanes:
        first, within = _vectors_of(lane, lanes)
        stride = index.stride_of(substitute(offset, {lane: index.add(first, within)}), within)
    if stride is None and (places := _places(offset, lane, lanes)):
        return Permuted(places)
    if stride == 0:
        return Broadcast()
    if stride == 1:
        return Contiguous()
    return Strided(stride) if stride in SHUFFLED_STRIDES else Gather(stride)


def interior_read_kind(offset: Node, lane: Var, lanes: int) -> AccessKind:
    """Away from an image's borders, where lowering makes a copy that does not clamp its indices."""
    return read_kind(without_clamps(offset, lane), lane, lanes)


def write_kind(offset: Node, lane: Var, lanes: int) -> Contiguous | Gather:
    """Like `read_kind`. A wide store would overwrite the gaps, so any stride but 1 scatters."""
    match kind := read_kind(offset, lane, lanes):
        case Broadcast():
            return Gather(0)
        case Permuted():
            return Gather(None)
        case Strided(stride):
            return Gather(stride)
        case Contiguous() | Gather():
            return kind


@lru_cache(maxsize=4096)
def lane_parts(offset: Node, lane: Var) -> tuple[Node, Node]:
    """The part of the offset that all lanes share, and what each lane adds to it."""
    added, shared = index.partition(offset, lambda atom: lane in atom.variables)
    return shared, added


def clamp_parts(node: Node, lane: Var) -> tuple[Node, Node] | None:
    """The index and its bound, if the node keeps one that moves with the lanes to a fixed side."""
    if isinstance(node, Call) and node.op in (Op.MIN, Op.MAX) and node.dtype is lane.dtype:
        for subject, bound in (node.args, node.args[::-1]):
            if lane in subject.variables and lane not in bound.variables and not node.reads:
                return subject, bound
    return None


@lru_cache(maxsize=1 << 14)
def without_clamps(offset: Node, lane: Var) -> Node:
    if not any(clamp_parts(node, lane) for node in postorder((offset,))):
        return offset

    def unclamped(node: Node) -> Node:
        parts = clamp_parts(node, lane)
        return parts[0] if parts else node

    return rewrite((offset,), unclamped)[0]


def _places(offset: Node, lane: Var, lanes: int) -> tuple[int, ...] | None:
    """Those of the lanes, if all vectors have the same ones and they lie close together."""
    if lane.hi >= lanes:
        first, within = _vectors_of(lane, lanes)
        offset, lane = substitute(offset, {lane: index.add(first, within)}), within
    added = lane_parts(offset, lane)[1]
    if added.reads or added.variables != {lane}:
        return None
    places = []
    for number in range(1 << lane.hi.bit_length()):  # A short loop gets a narrow vector.
        place = substitute(added, {lane: Const(number)})
        if not isinstance(place, Const):
            return None
        places.append(int(place.value))
    return tuple(places) if max(places) - min(places) < _MOST_VECTORS_SPANNED * lanes else None


@lru_cache(maxsize=1024)
def _vectors_of(lane: Var, lanes: int) -> tuple[Node, Var]:
    """The variable's value in a vector's first lane, and a lane's number within the vector."""
    vector = Var.unique("vector", (lane.lo // lanes, lane.hi // lanes))
    return index.scale(vector, lanes), Var.unique("lane", (0, lanes - 1))
