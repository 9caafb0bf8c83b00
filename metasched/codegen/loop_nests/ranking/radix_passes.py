"""The passes of a radix sort. Each counts the keys' digits, and moves the entries into their order.

Threads that share a pass count and move parts of the entries. Among the entries with one digit,
those of an earlier part go first, so the pass is stable all the same.
"""

from collections.abc import Callable
from functools import partial

from metasched.codegen.loop_nests.ranking.row import Row, load, memory, repeat, store
from metasched.codegen.statements import Statement, Store, allocate, block, branch, loop
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import cast, fold
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ONE, ZERO, Const, Node
from metasched.ir.operations import Op
from metasched.schedule.body import loop_variable
from metasched.schedule.forms.ranking import RADIX_PART, counting_type, key_type
from metasched.schedule.state import LoopKind

_DIGITS = 256


class Keyed:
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


class Buffer:
    """`held` entries, from `first` on. Each pass moves them to the other half of the memory."""

    def __init__(self, row: Row, half: Node) -> None:
        self._row, self._half, self._bytes = row, half, row.dtype.itemsize
        self.entries = Keyed(row, index.scale(half, 2))
        self.first, self.held = memory("first", DType.INT64), memory("held", DType.INT64)
        self._is_shared = row.sharing is LoopKind.PARALLEL
        # There is a table of counts for each part, or for one thread a table for each byte.
        tables = index.ceildiv(half, Const(RADIX_PART)) if self._is_shared else Const(self._bytes)
        self._counts = memory("counts", DType.INT64, index.scale(tables, _DIGITS))

    def sorted(self) -> Statement:
        passes = self._shared_passes() if self._is_shared else self._own_passes()
        return allocate([self._counts], passes)

    def _own_passes(self) -> Statement:
        """A digit's count is the same in any order, so one sweep counts for all passes."""

        def count(place: Node) -> Statement:
            return self._each_byte(lambda byte: self._increment(self._counter(byte, place, byte)))

        def one_pass(byte: Node) -> Statement:
            moves = self._each_entry(lambda place: self._move(byte, place, byte))
            return self._unless_alike(byte, byte, ONE, moves)

        clear = self._clear(ZERO, self._bytes)
        return block([clear, self._each_entry(count), self._each_byte(one_pass)])

    def _shared_passes(self) -> Statement:
        parts = index.ceildiv(self._row.length, Const(RADIX_PART))

        def one_pass(byte: Node) -> Statement:
            def count(part: Node) -> Statement:
                sweep = self._each_entry(
                    lambda place: self._increment(self._counter(part, place, byte)), part
                )
                return block([self._clear(part, 1), sweep])

            def move(part: Node) -> Statement:
                return self._each_entry(lambda place: self._move(part, place, byte), part)

            counts, moves = (repeat("part", parts, x, LoopKind.PARALLEL) for x in (count, move))
            return block([counts, self._unless_alike(byte, ZERO, parts, moves)])

        return self._each_byte(one_pass)

    def _unless_alike(self, byte: Node, table: Node, tables: Node, moves: Statement) -> Statement:
        """If all keys have this byte in common, as small integers do, its pass changes nothing."""
        alike, other_half = (
            memory("alike", DType.INT64),
            index.subtract(self._half, load(self.first)),
        )

        def add(number: Node) -> Statement:
            counter = self._counter(index.add(table, number), load(self.first), byte)
            return store(alike, index.add(load(alike), load(self._counts, counter)))

        steps = [self._starts(table, tables, other_half), moves, store(self.first, other_half)]
        differ = fold(Op.NE, (load(alike), load(self.held)), DType.BOOL)
        counting = [store(alike, ZERO), repeat("table", tables, add)]
        return allocate([alike], block([*counting, branch(differ, block(steps))]))

    def _starts(self, table: Node, tables: Node, origin: Node) -> Statement:
        """Each count becomes the place of the first entry that it has counted."""
        end, count = memory("end", DType.INT64), memory("count", DType.INT64)

        def step(digit: Node, number: Node) -> Statement:
            counter = index.add(index.scale(index.add(table, number), _DIGITS), digit)
            steps = [
                store(count, load(self._counts, counter)),
                store(self._counts, load(end), counter),
                store(end, index.add(load(end), load(count))),
            ]
            return block(steps)

        digits = repeat(
            "digit", Const(_DIGITS), lambda x: repeat("table", tables, partial(step, x))
        )
        return allocate([end, count], block([store(end, origin), digits]))

    def _move(self, table: Node, place: Node, byte: Node) -> Statement:
        counter, destination = self._counter(table, place, byte), memory("to", DType.INT64)
        steps = [store(destination, load(self._counts, counter)), self._increment(counter)]
        return allocate([destination], block([*steps, self.entries.move(place, load(destination))]))

    def _each_byte(self, step: Callable[[Node], Statement]) -> Statement:
        return repeat("byte", Const(self._bytes), step, LoopKind.UNROLLED)

    def _each_entry(self, step: Callable[[Node], Statement], part: Node | None = None) -> Statement:
        begin = load(self.first)
        end = index.add(begin, load(self.held))
        if part is not None:
            begin = index.add(begin, index.scale(part, RADIX_PART))
            end = index.minimum(end, index.shift(begin, RADIX_PART))
        place = loop_variable("entry", index.scale(self._half, 2))
        return loop(place, begin, end, LoopKind.SERIAL, step(place))

    def _counter(self, table: Node, place: Node, byte: Node) -> Node:
        """Where the entries are counted that have this one's digit in that byte of the key."""
        key, unsigned = self.entries.key(place), DType(f"uint{8 * self._bytes}")
        rising = _bitwise(Op.XOR, cast(key, unsigned), -key.dtype.limits[0])
        shifted = fold(Op.SHR, (rising, cast(index.scale(byte, 8), unsigned)), unsigned)
        digit = cast(_bitwise(Op.AND, shifted, _DIGITS - 1), DType.INT64)
        return index.add(index.scale(table, _DIGITS), digit)

    def _increment(self, counter: Node) -> Statement:
        return store(self._counts, index.shift(load(self._counts, counter), 1), counter)

    def _clear(self, table: Node, tables: int) -> Statement:
        def clear(place: Node) -> Statement:
            return store(self._counts, ZERO, index.add(index.scale(table, _DIGITS), place))

        return self._row.in_vectors("digit", Const(tables * _DIGITS), clear)
