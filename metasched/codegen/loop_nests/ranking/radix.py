"""Ranking by a radix sort: one stable pass for each byte of an integer key, the lowest first.

If a row keeps few of its terms, only a few times as many are held. Whenever that buffer is full,
it is sorted and cut to the best, and the worst of those is the threshold for the terms that follow.
So the time is linear in the row's length, whatever the data.
"""

from metasched.codegen.loop_nests.ranking.filtering import block_size, filtered
from metasched.codegen.loop_nests.ranking.row import Row, load, memory, repeat, store
from metasched.codegen.statements import Statement, allocate, block, branch, loop
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, fold
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Const, Node, Var
from metasched.ir.operations import Op
from metasched.schedule.body import loop_variable
from metasched.schedule.forms.ranking import radix_capacity
from metasched.schedule.state import LoopKind

_DIGITS = 256


def by_radix(row: Row) -> Statement:
    capacity = radix_capacity(row.kept, row.longest)
    buffer, threshold = _Buffer(row, index.minimum(capacity, row.longest)), memory("bar", row.dtype)
    first_terms, held, first = index.minimum(capacity, row.length), buffer.held, load(buffer.first)

    def read(number: Node) -> Statement:
        return buffer.entries.store(number, number, row.value(number))

    def append(number: Node, value: Node) -> Statement:
        entry = buffer.entries.store(index.add(first, load(held)), number, value)
        return block([entry, store(held, index.shift(load(held), 1))])

    steps = [row.in_vectors("term", first_terms, read)]
    steps += [store(buffer.first, ZERO), store(held, first_terms)]
    if capacity is not row.longest:
        worst = load(buffer.entries.values, index.shift(index.add(first, row.kept), -1))
        cut = block([buffer.sorted(), store(held, row.kept), store(threshold, worst)])
        is_full = fold(Op.LT, (index.shift(capacity, -block_size(row)), load(held)), DType.BOOL)
        steps.append(store(threshold, Const(0, row.dtype)))
        steps.append(filtered(row, capacity, load(threshold), append, branch(is_full, cut)))
    steps += [buffer.sorted(), row.finish_from(buffer.entries, first)]
    return allocate([*buffer.entries.memories, buffer.first, held, threshold], block(steps))


class _Buffer:
    """`held` entries, from `first` on. Each pass moves them to the other half of the memory."""

    def __init__(self, row: Row, half: Node) -> None:
        self._row, self._half = row, half
        self.entries = row.entries("held", index.scale(half, 2))
        self.first, self.held = memory("first", DType.INT64), memory("held", DType.INT64)
        self._bytes = row.dtype.itemsize
        self._counts = memory("counts", DType.INT64, Const(self._bytes * _DIGITS))

    def sorted(self) -> Statement:
        counts, place = self._counts, loop_variable("entry", self.entries.values.size)
        value = load(self.entries.values, place)

        def count(byte: Node) -> Statement:
            return self._increment(self._counter(value, byte))

        def one_pass(byte: Node) -> Statement:
            counter = self._counter(value, byte)
            move = self.entries.store(load(counts, counter), *self.entries.at(place))
            moves = self._each_entry(place, block([move, self._increment(counter)]))
            other_half = index.subtract(self._half, load(self.first))
            steps = [self._starts(byte, other_half), moves, store(self.first, other_half)]
            # If all keys have this byte in common, as small integers do, the pass changes nothing.
            sample = self._counter(load(self.entries.values, load(self.first)), byte)
            differs = fold(Op.NE, (load(counts, sample), load(self.held)), DType.BOOL)
            return branch(differs, block(steps))

        steps = [
            self._row.in_vectors("digit", counts.size, lambda at: store(counts, ZERO, at)),
            self._each_entry(place, repeat("byte", Const(self._bytes), count, LoopKind.UNROLLED)),
            repeat("byte", Const(self._bytes), one_pass),
        ]
        return allocate([counts], block(steps))

    def _each_entry(self, place: Var, body: Statement) -> Statement:
        first = load(self.first)
        return loop(place, first, index.add(first, load(self.held)), LoopKind.SERIAL, body)

    def _counter(self, value: Node, byte: Node) -> Node:
        """Where the entries are counted whose key has the same digit in that byte."""
        key, unsigned = self._row.form.key(value), DType(f"uint{8 * self._bytes}")

        def apply(op: Op, a: Node, b: Node) -> Node:
            return fold(op, (a, b), unsigned)

        rising = apply(Op.XOR, cast(key, unsigned), Const(-key.dtype.limits[0], unsigned))
        shifted = apply(Op.SHR, rising, cast(index.scale(byte, 8), unsigned))
        digit = cast(apply(Op.AND, shifted, Const(_DIGITS - 1, unsigned)), DType.INT64)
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
