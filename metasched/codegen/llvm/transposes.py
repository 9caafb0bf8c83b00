"""Transposing in registers, where neighbouring gathers or scatters together cover a solid tile.

Each lane then takes 16 bytes at once, which become one element of each of several vectors.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from metasched.codegen.llvm import access
from metasched.codegen.llvm.builder import Function, Value
from metasched.codegen.speculation import risky_loads
from metasched.codegen.statements import For, Memory, Store, walk
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Const, Load, Node, Var, loads_in
from metasched.schedule.analysis.access import Gather, read_kind
from metasched.schedule.analysis.work import PIECE_BYTES

Place = tuple[Memory, Node]
Bundles = dict[Place, tuple[Place, ...]]
"""For a vector's place, all that move together with it, in the order of their addresses."""


def bundles_in(loops: Sequence[For]) -> Bundles:
    """Among vector loops that follow each other. Accesses under a mask stay as they are."""
    stores = [each for loop in loops for each in walk(loop) if isinstance(each, Store)]
    written = Counter((memory, store.offset) for store in stores for memory in store.memories)
    read = {memory for store in stores for value in store.values for memory in value.reads}
    changing = read & {memory for memory, _ in written}
    apart: defaultdict[Var, list[Place]] = defaultdict(list)
    for loop in loops:
        if isinstance(store := loop.body, Store) and not store.wary:
            places = [(memory, store.offset) for memory in store.memories]
            places = [place for place in places if written[place] == 1]
            places += _certain_loads(store, loop.variable)
            apart[loop.variable] += [
                place
                for place in places
                if place[0] not in changing and _is_spread(place, loop.variable)
            ]
    return {
        place: bundle for places in apart.values() for bundle in _runs(places) for place in bundle
    }


def _certain_loads(store: Store, lane: Var) -> list[Place]:
    loads = [x for x in loads_in(store.values) if _is_spread((x.source, x.args[0]), lane)]
    risky: Iterable[Node] = risky_loads(store.values, wary=False) if loads else ()
    return [(load.source, load.args[0]) for load in loads if load not in risky]


def _is_spread(place: Place, lane: Var) -> bool:
    memory, offset = place
    if memory.in_registers or memory.dtype is DType.BOOL or offset.reads:
        return False
    wide = (lane.hi + 1) * memory.dtype.itemsize >= PIECE_BYTES
    return wide and isinstance(read_kind(offset, lane, lane.hi + 1), Gather)


def _runs(places: list[Place]) -> Iterable[tuple[Place, ...]]:
    rows: defaultdict[Place, set[int]] = defaultdict(set)
    for memory, offset in places:
        constant = index.terms_of(offset)[0]
        rows[memory, index.shift(offset, -constant)].add(constant)
    for (memory, base), constants in rows.items():
        count = PIECE_BYTES // memory.dtype.itemsize
        for first in sorted(constants):
            if constants.issuperset(run := range(first, first + count)):
                constants.difference_update(run)
                yield tuple((memory, index.shift(base, constant)) for constant in run)


def piece_offsets(bundle: Sequence[Place], lane: Var) -> list[Node]:
    return [substitute(bundle[0][1], {lane: Const(n)}) for n in range(lane.hi + 1)]


def as_loads(bundle: Sequence[Place]) -> list[Load]:
    return [Load(memory, (offset,)) for memory, offset in bundle]


def load(function: Function, dtype: DType, addresses: Sequence[str]) -> list[Value]:
    """Lane `n` of the vectors is the piece at address `n`."""
    count = PIECE_BYTES // dtype.itemsize
    pieces = [access.load(function, dtype, count, address, None) for address in addresses]
    return _within_pieces(function, [_joined(function, pieces[n::count]) for n in range(count)])


def store(function: Function, vectors: Sequence[Value], addresses: Sequence[str]) -> None:
    count, rows = len(vectors), _within_pieces(function, vectors)
    for lane, address in enumerate(addresses):
        first = lane // count * count
        piece = access.shuffle(function, rows[lane % count], range(first, first + count))
        access.store(function, piece, address, None)


def _joined(function: Function, parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    low, high = _joined(function, parts[:half]), _joined(function, parts[half:])
    return access.shuffle(function, low, range(2 * low.lanes), high)


def _within_pieces(function: Function, vectors: Sequence[Value]) -> list[Value]:
    """Transposes each square of pieces, by interleaving the first half with the second."""
    count, lanes = len(vectors), vectors[0].lanes
    half = count // 2
    orders = [
        [n // count * count + start + n % count // 2 + n % 2 * lanes for n in range(lanes)]
        for start in (0, half)
    ]
    for _ in range(count.bit_length() - 1):
        vectors = [
            access.shuffle(function, vectors[n], order, vectors[n + half])
            for n in range(half)
            for order in orders
        ]
    return list(vectors)
