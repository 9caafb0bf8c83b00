"""Replace each vector loop by its body on whole vectors.

Before: a vector loop holds no loop, and no test that differs between its lanes.
After: there is no vector loop. Each access in one has become what `read_kind` or `write_kind` says:
a scalar load, a `VectorLoad`, a `Shuffle` of such, a `GatherLoad`, a `VectorStore` or a `Scatter`.
Where the loop's variable served as a value, a `Ramp` stands.
"""

from collections.abc import Sequence
from functools import cache

from metasched.codegen.intrinsics import (
    Freeze,
    MaskedLoad,
    Shuffle,
    freeze,
    gather_load,
    ramp,
    shuffle,
    vector_load,
)
from metasched.codegen.rewriting import Rewriter
from metasched.codegen.statements import For, Memory, Scatter, Statement, Store, VectorStore
from metasched.codegen.traversal import map_children, map_nodes
from metasched.ir.algebra import index
from metasched.ir.dtypes import DType
from metasched.ir.nodes import TRUE, Call, Intrinsic, Load, Node, Var, with_operands
from metasched.ir.operations import Op
from metasched.schedule.analysis.access import (
    Broadcast,
    Contiguous,
    Gather,
    Permuted,
    Strided,
    lane_parts,
    read_kind,
    write_kind,
)
from metasched.schedule.analysis.work import PIECE_BYTES
from metasched.schedule.state import LoopKind


def vectorize_loops(tree: Statement, *, quick_masked_stores: bool) -> Statement:
    """Without `quick_masked_stores`, a fixed number of first lanes is stored without a mask."""

    @cache  # The copies of an unrolled loop have one variable.
    def vectorizer_of(lane: Var) -> _Vectorizer:
        return _Vectorizer(lane, quick_masked_stores)

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, For) and statement.kind is LoopKind.VECTOR:
            return vectorizer_of(statement.variable).statement(statement.body)
        return map_children(statement, visit)

    return visit(tree)


def in_32_bits(value: Node) -> Node:
    """If it fits. A vector of narrow offsets takes half the registers."""
    low, high = DType.INT32.limits
    return Call(Op.CAST, (value,), DType.INT32) if low <= value.lo and value.hi <= high else value


def _picked(memory: Memory, start: Node, places: Sequence[int]) -> Node:
    """The elements at these distances from `start`, read with at most two plain loads.

    The loads overlap as far as they must to stay between the first element and the last.
    """
    first, span = min(places), max(places) - min(places) + 1
    if span == 1:
        return Load(memory, (index.shift(start, first),))
    width = 1 << (span.bit_length() - 1)
    overlap = 2 * width - span
    firsts = dict.fromkeys((first, first + span - width))
    pieces = [vector_load(memory, index.shift(start, each), width) for each in firsts]
    order = [n if n < width else n + overlap for n in (place - first for place in places)]
    return shuffle(pieces, width, order)


def _every_other(memory: Memory, start: Node, lanes: int) -> Node:
    """A cheap shuffle within each piece of 16 bytes, and then a dear one that orders their halves.

    The second is the same for all such reads, so it can wait until after the arithmetic on them.
    """
    half = PIECE_BYTES // memory.dtype.itemsize // 2
    if lanes <= 2 * half:
        return _picked(memory, start, range(0, 2 * lanes, 2))
    # Each piece takes its first half from the first load, and its second half from the other.
    firsts = [first for low in range(0, lanes // 2, half) for first in (low, low + lanes // 2)]
    held = [first + n for first in firsts for n in range(half)]
    mixed = _picked(memory, start, [2 * lane for lane in held])
    return shuffle([mixed], lanes, [held.index(lane) for lane in range(lanes)])


def _reordered_last(call: Call, operands: tuple[Node, ...]) -> Node:
    """If all its vectors have had their lanes reordered alike, only its result is."""
    vectors = [operand for operand in operands if operand.lanes > 1]
    orders = {_reordering(vector) for vector in vectors}
    sizes = {x.dtype.itemsize for x in (call, *vectors) if x.dtype is not DType.BOOL}
    if len(orders) != 1 or len(sizes) > 1 or not (order := orders.pop()):
        return with_operands(call, operands)
    unordered = tuple(x.args[0] if x.lanes > 1 else x for x in operands)
    return shuffle([with_operands(call, unordered)], len(order), order)


def _reordering(vector: Node) -> tuple[int, ...] | None:
    match vector:
        case Intrinsic(Shuffle(width, order), (_,)) if sorted(order) == list(range(width)):
            return order
        case _:
            return None


class _Vectorizer(Rewriter):
    def __init__(self, lane: Var, quick_masked_stores: bool) -> None:
        super().__init__()
        self._lane, self._lanes = lane, lane.hi + 1
        self._quick_masked_stores = quick_masked_stores
        self.done[lane] = ramp(self._lanes)

    def statement(self, statement: Statement) -> Statement:
        if isinstance(statement, Store):
            return self._store(statement)
        return map_nodes(statement, self, self.statement)

    def before(self, node: Node) -> Node | None:
        if self._lane not in node.variables:
            return node
        if isinstance(node, Load) and not node.args[0].reads:
            return self._load(node.source, node.args[0], TRUE)
        return None

    def after(self, node: Node, operands: tuple[Node, ...]) -> Node:
        match node:
            case Load(memory, (offset,)):
                return self._load(memory, offset, TRUE)
            case Intrinsic(MaskedLoad(), (offset, _)):
                return self._load(node.source, offset, operands[1])
            case Intrinsic(Freeze()):
                return freeze(operands[0])
            case Call():
                return _reordered_last(node, operands)
            case _:
                return with_operands(node, operands)

    def _load(self, memory: Memory, offset: Node, mask: Node) -> Node:
        start, spread = lane_parts(offset, self._lane)
        match read_kind(offset, self._lane, self._lanes):
            case Contiguous():
                return vector_load(memory, start, self._lanes, 1, mask)
            case Permuted(places) if mask is TRUE:
                return _picked(memory, start, places)
            case Strided(2) if mask is TRUE:
                return _every_other(memory, start, self._lanes)
            case Strided(stride):
                return vector_load(memory, start, self._lanes, stride, mask)
            # A load that all lanes share comes here only if its mask differs between them.
            case Gather() | Permuted() | Broadcast():
                return gather_load(memory, start, in_32_bits(self.one(spread)), self._lanes, mask)

    def _store(self, store: Store) -> Statement:
        start, spread = lane_parts(store.offset, self._lane)
        values = tuple(self(store.values))
        match write_kind(store.offset, self._lane, self._lanes):
            case Gather():
                offsets, mask = in_32_bits(self.one(spread)), self.one(store.mask)
                return Scatter(store.memories, start, offsets, values, self._lanes, mask)
            case Contiguous():
                if not self._quick_masked_stores and (count := self._first_lanes(store.mask)):
                    return VectorStore(store.memories, start, values, count)
                return VectorStore(store.memories, start, values, self._lanes, self.one(store.mask))

    def _first_lanes(self, mask: Node) -> int | None:
        """The `n` of a mask that says `lane < n`."""
        constraint = index.constraint_of(mask)
        if constraint is None:
            return None
        last_lane, terms = index.terms_of(constraint)
        return last_lane + 1 if terms == {self._lane: -1} else None
