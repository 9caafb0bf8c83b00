"""Ranking by a radix sort: one stable pass for each byte of an integer key, the lowest first.

If a row keeps few of its terms, only a few times as many are held. Whenever that buffer is full,
it is sorted and cut to the best, and the worst of those is the threshold for the terms that follow.
So the time is linear in the row's length, whatever the data.
"""

from metasched.codegen.loop_nests.ranking.filtering import block_size, filtered
from metasched.codegen.loop_nests.ranking.row import Row, load, memory, repeat, store
from metasched.codegen.statements import Statement, Store, allocate, block, branch, loop
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, fold, negate
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Node, Var
from metasched.ir.operations import Op
from metasched.schedule.body import loop_variable
from metasched.schedule.forms.ranking import counting_type, key_type, radix_capacity
from metasched.schedule.state import LoopKind

_DIGITS = 256


def by_radix(row: Row) -> Statement:
    capacity = radix_capacity(row.kept, row.longest)
    buffer = _Buffer(row, index.minimum(capacity, row.longest))
    entries, first, held = buffer.entries, load(buffer.first), buffer.held
    first_terms, threshold = index.minimum(capacity, row.length), memory("threshold", row.dtype)

    def read(number: Node) -> Statement:
        return entries.store(number, number, row.value(number))

    def append(number: Node, value: Node) -> Statement:
        entry = entries.store(index.add(first, load(held)), number, value)
        return block([entry, store(held, index.shift(load(held), 1))])

    steps = [row.in_vectors("term", first_terms, read)]
    steps += [store(buffer.first, ZERO), store(held, first_terms)]
    if capacity is not row.longest:
        worst = entries.value(index.shift(index.add(first, row.kept), -1))
        cut = block([buffer.sorted(), store(held, row.kept), store(threshold, worst)])
        is_full = fold(Op.LT, (index.shift(capacity, -block_size(row)), load(held)), DType.BOOL)
        steps.append(store(threshold, Const(0, row.dtype)))
        steps.append(filtered(row, capacity, load(threshold), append, branch(is_full, cut)))
    steps += [buffer.sorted(), _finish(row, entries, first)]
    return allocate([*entries.memories, buffer.first, held, threshold], block(steps))


class _Keyed:
    """Terms in memory, as their keys and numbers. Two of 32 bits share a word, and move as one."""

    def __init__(self, row: Row, size: Node) -> None:
        self._form, self._dtype = row.form, row.dtype
        self._key_type, number_type = key_type(row.dtype), counting_type(row.longest)
        self._is_packed = max(self._key_type.itemsize, number_type.itemsize) <= 4
        parts = {"keys": self._key_type, "numbers": number_type}
        parts = {"entries": DType.UINT64} if self._is_packed else parts
        self.memories = tuple(memory(name, dtype, size) for name, dtype in parts.items())

    def store(self, offset: Node, number: Node, value: Node) -> Statement:
        key, number = self._form.key(value), cast(number, self.memories[-1].dtype)
        if not self._is_packed:
            return Store(self.memories, offset, (key, number))
        high = _bitwise(Op.SHL, cast(key, DType.UINT64), 32)
        return Store(self.memories, offset, (fold(Op.OR, (high, number), DType.UINT64),))

    def move(self, source: Node, destination: Node) -> Statement:
        return Store(self.memories, destination, tuple(load(x, source) for x in self.memories))

    def key(self, offset: Node) -> Node:
        word = load(self.memories[0], offset)
        return cast(_bitwise(Op.SHR, word, 32), self._key_type) if self._is_packed else word

    def number(self, offset: Node) -> Node:
        word = load(self.memories[-1], offset)
        return cast(word, DType.INT32) if self._is_packed else word

    def value(self, offset: Node) -> Node:
        return self._form.value_of(self.key(offset), self._dtype)


def _bitwise(op: Op, word: Node, operand: int) -> Node:
    return fold(op, (word, Const(operand, word.dtype)), word.dtype)


def _finish(row: Row, entries: _Keyed, first: Node) -> Statement:
    """A key does not tell a zero's sign, or which NaN it was. Those terms are computed again."""
    found = index.minimum(row.kept, row.length)

    def from_key(rank: Node) -> Statement:
        place = index.add(first, rank)
        return row.finish(rank, entries.number(place), entries.value(place))

    def from_term(rank: Node) -> Statement:
        place = index.add(first, rank)
        number, size = entries.number(place), fold(Op.ABS, (entries.value(place),), row.dtype)
        is_ambiguous = negate(fold(Op.LT, (Const(0, row.dtype), size), DType.BOOL))
        return branch(is_ambiguous, row.finish(rank, number, row.value(cast(number, DType.INT64))))

    steps = [row.in_vectors("rank", found, from_key)]
    if row.dtype.is_float:
        steps.append(repeat("rank", found, from_term))
    return block(steps)


class _Buffer:
    """`held` entries, from `first` on. Each pass moves them to the other half of the memory."""

    def __init__(self, row: Row, half: Node) -> None:
        self._row, self._half, self._bytes = row, half, row.dtype.itemsize
        self.entries = _Keyed(row, index.scale(half, 2))
        self.first, self.held = memory("first", DType.INT64), memory("held", DType.INT64)
        self._counts = memory("counts", DType.INT64, Const(self._bytes * _DIGITS))

    def sorted(self) -> Statement:
        counts, place = self._counts, loop_variable("entry", index.scale(self._half, 2))
        destination = memory("destination", DType.INT64)

        def count(byte: Node) -> Statement:
            return self._increment(self._counter(place, byte))

        def one_pass(byte: Node) -> Statement:
            counter = self._counter(place, byte)
            move = [store(destination, load(counts, counter)), self._increment(counter)]
            move.append(self.entries.move(place, load(destination)))
            other_half = index.subtract(self._half, load(self.first))
            steps = [self._starts(byte, other_half), self._each_entry(place, block(move))]
            # If all keys have this byte in common, as small integers do, the pass changes nothing.
            alike = load(counts, self._counter(load(self.first), byte))
            differs = fold(Op.NE, (alike, load(self.held)), DType.BOOL)
            return branch(differs, block([*steps, store(self.first, other_half)]))

        steps = [
            self._row.in_vectors("digit", counts.size, lambda at: store(counts, ZERO, at)),
            self._each_entry(place, repeat("byte", Const(self._bytes), count, LoopKind.UNROLLED)),
            repeat("byte", Const(self._bytes), one_pass, LoopKind.UNROLLED),
        ]
        return allocate([counts, destination], block(steps))

    def _each_entry(self, place: Var, body: Statement) -> Statement:
        first = load(self.first)
        return loop(place, first, index.add(first, load(self.held)), LoopKind.SERIAL, body)

    def _counter(self, place: Node, byte: Node) -> Node:
        """Where the entries are counted that have this one's digit in that byte of the key."""
        key, unsigned = self.entries.key(place), DType(f"uint{8 * self._bytes}")
        rising = _bitwise(Op.XOR, cast(key, unsigned), -key.dtype.limits[0])
        shifted = fold(Op.SHR, (rising, cast(index.scale(byte, 8), unsigned)), unsigned)
        digit = cast(_bitwise(Op.AND, shifted, _DIGITS - 1), DType.INT64)
        return index.add(index.scale(byte, _DIGITS), digit)

    def _increment(self, counter: Node) -> Statement:
        return store(self._counts, index.shift(load(self._counts, counter), 1), counter)

    def _starts(self, byte: Node, origin: Node) -> Statement:
        """Each digit's count becomes the place of its first entry."""
        end, count = memory("end", DType.INT64), memory("count", DType.INT64)

        def step(digit: Node) -> Statement:
            counter = index.add(index.scale(byte, _DIGITS), digit)
            steps = [
                store(count, load(self._counts, counter)),
                store(self._counts, load(end), counter),
                store(end, index.add(load(end), load(count))),
            ]
            return block(steps)

        digits = repeat("digit", Const(_DIGITS), step)
        return allocate([end, count], block([store(end, origin), digits]))
