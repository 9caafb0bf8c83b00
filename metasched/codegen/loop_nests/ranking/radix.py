"""Ranking by a radix sort: one stable pass for each byte of an integer key, the lowest first.

If a row keeps few of its terms, only a few times as many are held. Whenever that buffer is full,
it is sorted and cut to the best, and the worst of those is the threshold for the terms that follow.
So the time is linear in the row's length, whatever the data.
"""

from metasched.codegen.loop_nests.ranking.filtering import block_size, filtered
from metasched.codegen.loop_nests.ranking.radix_passes import Buffer, Keyed
from metasched.codegen.loop_nests.ranking.row import Row, load, memory, repeat, store
from metasched.codegen.statements import Statement, allocate, block, branch
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, fold, negate
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Node
from metasched.ir.operations import Op
from metasched.schedule.forms.ranking import radix_capacity


def by_radix(row: Row) -> Statement:
    capacity = radix_capacity(row.kept, row.longest)
    buffer = Buffer(row, index.minimum(capacity, row.longest))
    entries, first, held = buffer.entries, load(buffer.first), buffer.held
    first_terms, threshold = index.minimum(capacity, row.length), memory("threshold", row.dtype)

    def read(number: Node) -> Statement:
        return entries.store(number, number, row.value(number))

    def append(number: Node, value: Node) -> Statement:
        entry = entries.store(index.add(first, load(held)), number, value)
        return block([entry, store(held, index.shift(load(held), 1))])

    steps = [row.in_vectors("term", first_terms, read, row.sharing)]
    steps += [store(buffer.first, ZERO), store(held, first_terms)]
    if capacity is not row.longest:
        worst = entries.value(index.shift(index.add(first, row.kept), -1))
        cut = block([buffer.sorted(), store(held, row.kept), store(threshold, worst)])
        is_full = fold(Op.LT, (index.shift(capacity, -block_size(row)), load(held)), DType.BOOL)
        steps.append(store(threshold, Const(0, row.dtype)))
        steps.append(filtered(row, capacity, load(threshold), append, branch(is_full, cut)))
    steps += [buffer.sorted(), _finish(row, entries, first)]
    return allocate([*entries.memories, buffer.first, held, threshold], block(steps))


def _finish(row: Row, entries: Keyed, first: Node) -> Statement:
    """A key does not tell a zero's sign, or which NaN it was. Those terms are computed again."""
    found, values = index.minimum(row.kept, row.length), memory("values", row.dtype, row.kept)

    def decode(rank: Node) -> Statement:
        return store(values, entries.value(index.add(first, rank)), rank)

    def restore(rank: Node) -> Statement:
        size = fold(Op.ABS, (load(values, rank),), row.dtype)
        is_ambiguous = negate(fold(Op.LT, (Const(0, row.dtype), size), DType.BOOL))
        number = cast(entries.number(index.add(first, rank)), DType.INT64)
        return branch(is_ambiguous, store(values, row.value(number), rank))

    def finish(rank: Node) -> Statement:
        place = index.add(first, rank)
        value = load(values, rank) if row.dtype.is_float else entries.value(place)
        return row.finish(rank, entries.number(place), value)

    results = row.in_vectors("rank", found, finish, row.sharing)
    if not row.dtype.is_float:
        return results
    decoding = row.in_vectors("rank", found, decode, row.sharing)
    restoring = repeat("rank", found, restore, row.sharing)
    return allocate([values], block([decoding, restoring, results]))
