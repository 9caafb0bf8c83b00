"""Finding the neighbouring accesses that one aligned load or store of up to 16 bytes can make."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set

from metasched.codegen.statements import Memory, Store
from metasched.ir.algebra import index
from metasched.ir.nodes import Node
from metasched.target.gpus import VECTOR_BYTES

Pack = tuple[Node, int]
"""The offset of the first element, and how many there are."""


def packs_of(memory: Memory, offsets: Iterable[Node]) -> dict[Node, Pack]:
    """For each offset that is part of a pack. All of a pack's elements are among the offsets."""
    rows: dict[Node, set[int]] = {}
    for offset in offsets:
        if not offset.reads and not index.wraps(offset):
            fixed = index.terms_of(offset)[0]
            rows.setdefault(index.shift(offset, -fixed), set()).add(fixed)
    packs: dict[Node, Pack] = {}
    for base, left in rows.items():
        count, step = VECTOR_BYTES // memory.dtype.itemsize, index.alignment(base)[0]
        while count > 1:
            for first in sorted(n for n in left if n % count == 0 and step % count == 0):
                if left.issuperset(members := range(first, first + count)):
                    left -= set(members)
                    pack = index.shift(base, first), count
                    packs |= {index.shift(base, n): pack for n in members}
            count //= 2
    return packs


def stores_in_packs(run: Sequence[Store], private: Set[Memory]) -> dict[tuple[Memory, Node], Pack]:
    """A pack is stored when its last value is ready, so the run must not read that memory."""
    read = {memory for store in run for value in store.values for memory in value.reads}
    places = Counter((m, store.offset) for store in run for m in store.memories)
    barred = {memory for (memory, _), count in places.items() if count > 1} | read | set(private)
    barred |= {memory for store in run if store.atomic for memory in store.memories}
    return {
        (memory, offset): pack
        for memory in {memory for memory, _ in places} - barred
        for offset, pack in packs_of(memory, [at for own, at in places if own is memory]).items()
    }
