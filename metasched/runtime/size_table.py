"""Arithmetic on a call's dims, as a table that native code runs through in microseconds.

Each row gives one number from earlier rows, and is known by its position: its *slot*. Equal rows
are one, so a model's repeated blocks cost nothing, and what is constant is folded. The table is
data, so nothing is compiled for it: `size_table.ll` evaluates it, here and in exports.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import reduce
from typing import NamedTuple, NewType

from metasched.ir.nodes import MAX_EXTENT, Call, Const, Linear, Node, Var, postorder
from metasched.ir.open_sizes import ProductDim, Size, normal_of
from metasched.ir.operations import Op

Slot = NewType("Slot", int)


class Code(IntEnum):
    """The operands of the first two are a number and a dim's position. All others are slots."""

    NUMBER = 0
    DIM = 1
    ADD = 2
    MULTIPLY = 3
    DIVIDE = 4
    MINIMUM = 5
    MAXIMUM = 6
    AT_MOST = 7
    """It gives its first operand, and fails unless that lies between 0 and the second."""


class Row(NamedTuple):
    code: Code
    a: int
    b: int = 0


_MEANINGS: dict[Code, Callable[[int, int], int]] = {
    Code.ADD: operator.add,
    Code.MULTIPLY: operator.mul,
    Code.DIVIDE: lambda a, b: a // b if b else 0,
    Code.MINIMUM: min,
    Code.MAXIMUM: max,
    Code.AT_MOST: lambda a, _: a,
}
_NEUTRAL = {Code.ADD: 0, Code.MULTIPLY: 1}
LARGEST_WORD = (1 << 63) - 1
OVERFLOW = "the buffers would be too large"


class SizeTable:
    """`reasons` says of each requirement what is wrong if it fails."""

    def __init__(self, dims: Sequence[str]) -> None:
        self.dims = tuple(dims)
        self.rows: list[Row] = []
        self.reasons: dict[Slot, str] = {}
        self._slots: dict[Row, Slot] = {}
        self._of_size: dict[Node, Slot] = {}
        self.dim_slots = {name: self._add(Row(Code.DIM, n)) for n, name in enumerate(dims)}
        for name, slot in self.dim_slots.items():
            self.limit(slot, f"dim {name!r}")

    def number(self, value: int) -> Slot:
        return self._add(Row(Code.NUMBER, int(value)))

    def known(self, slot: Slot) -> int | None:
        """Its value, if no dim changes it."""
        code, value, _ = self.rows[slot]
        return value if code is Code.NUMBER else None

    def apply(self, code: Code, a: Slot, b: Slot) -> Slot:
        first, second = self.known(a), self.known(b)
        if first is not None and second is not None:
            return self.number(_MEANINGS[code](first, second))
        if code in _NEUTRAL and _NEUTRAL[code] in (first, second):
            return b if first is not None else a
        if a == b and code in (Code.MINIMUM, Code.MAXIMUM):
            return a
        return self._add(Row(code, a, b))

    def combined(self, code: Code, slots: Iterable[Slot], start: int) -> Slot:
        """The numbers among them are folded first, and their order does not matter."""
        opened = []
        for slot in sorted(slots):
            if (value := self.known(slot)) is None:
                opened.append(slot)
            else:
                start = _MEANINGS[code](start, value)
        return reduce(lambda a, b: self.apply(code, a, b), opened, self.number(start))

    def weighted_sum(self, terms: Iterable[tuple[Slot, int]], offset: int = 0) -> Slot:
        scaled = [self.apply(Code.MULTIPLY, slot, self.number(weight)) for slot, weight in terms]
        return self.combined(Code.ADD, scaled, offset)

    def rounded_up(self, slot: Slot, multiple: int) -> Slot:
        step, padded = self.number(multiple), self.weighted_sum([(slot, 1)], multiple - 1)
        return self.apply(Code.MULTIPLY, self.apply(Code.DIVIDE, padded, step), step)

    def require(self, slot: Slot, most: int, reason: str) -> None:
        """Evaluation fails if the slot is negative or above `most`."""
        value = self.known(slot)
        if value is None or not 0 <= value <= most:
            self.reasons.setdefault(self._add(Row(Code.AT_MOST, slot, self.number(most))), reason)

    def limit(self, slot: Slot, what: str, most: int = MAX_EXTENT) -> None:
        self.require(slot, most, f"{what} would be negative or too large")

    def of_size(self, size: Size) -> Slot:
        """For a size in terms of the table's own dims."""
        if (node := normal_of(size)) not in self._of_size:
            self._of_size[node] = self.of_node(node, self.dim_slots)
        return self._of_size[node]

    def of_node(self, size: Node, dims: Mapping[str, Slot]) -> Slot:
        """For an expression of other dims, such as a workload's."""
        if isinstance(size, Const):
            return self.number(size.value)
        done: dict[Node, Slot] = {}
        for node in postorder((size,)):
            operands = [done[arg] for arg in node.args]
            match node:
                case Const(value):
                    done[node] = self.number(value)
                case ProductDim() if node.name not in dims:
                    factors = [self.of_node(each, dims) for each in node.factors]
                    done[node] = self.combined(Code.MULTIPLY, factors, 1)
                case Var(name):
                    done[node] = dims[name]
                case Linear():
                    terms = zip(operands, node.coefficients, strict=True)
                    done[node] = self.weighted_sum(terms, node.offset)
                case _:
                    assert isinstance(node, Call), "a size reads no memory"
                    done[node] = self._operation(node.op, operands)
        return done[size]

    def values(self, dims: Sequence[int]) -> list[int]:
        """Every slot's, in whole numbers. Nothing is checked."""
        values: list[int] = []
        for code, a, b in self.rows:
            if code > Code.DIM:
                values.append(_MEANINGS[code](values[a], values[b]))
            else:
                values.append(dims[a] if code else a)
        return values

    def violation(self, values: Sequence[int]) -> str | None:
        """The first requirement that these values break, with the value that does."""
        for check, reason in self.reasons.items():
            if not 0 <= values[check] <= values[self.rows[check].b]:
                return f"{reason} ({values[check]:,})"
        return None

    def _add(self, row: Row) -> Slot:
        if (slot := self._slots.get(row)) is None:
            slot = self._slots[row] = Slot(len(self.rows))
            self.rows.append(row)
        return slot

    def _operation(self, op: Op, operands: Sequence[Slot]) -> Slot:
        """A truth is 0 or 1."""
        match op, operands:
            case Op.CAST, [a]:
                return a
            case Op.NEG | Op.NOT, [a]:
                return self.weighted_sum([(a, -1)], int(op is Op.NOT))
            case Op.ADD | Op.SUB, [a, b]:
                return self.weighted_sum([(a, 1), (b, 1 if op is Op.ADD else -1)])
            case Op.MUL | Op.AND, [a, b]:
                return self.apply(Code.MULTIPLY, a, b)
            case Op.MIN, [a, b]:
                return self.apply(Code.MINIMUM, a, b)
            case Op.MAX | Op.OR, [a, b]:
                return self.apply(Code.MAXIMUM, a, b)
            case Op.FLOORDIV, [a, b]:
                return self.apply(Code.DIVIDE, a, b)
            case Op.MOD, [a, b]:
                whole = self.apply(Code.MULTIPLY, self.apply(Code.DIVIDE, a, b), b)
                rest = self.weighted_sum([(a, 1), (whole, -1)])
                has_divisor = self._operation(Op.NE, [b, self.number(0)])
                return self.apply(Code.MULTIPLY, rest, has_divisor)
            case Op.LE | Op.LT, [a, b]:
                room = self.weighted_sum([(b, 1), (a, -1)], int(op is Op.LE))
                return self.combined(Code.MINIMUM, [self.combined(Code.MAXIMUM, [room], 0)], 1)
            case Op.NE, [a, b]:
                sides = self._operation(Op.LT, [a, b]), self._operation(Op.LT, [b, a])
                return self.apply(Code.ADD, *sides)
            case Op.EQ, _:
                return self._operation(Op.NOT, [self._operation(Op.NE, operands)])
            case Op.SELECT, [condition, a, b]:
                gain = self.apply(Code.MULTIPLY, condition, self._operation(Op.SUB, [a, b]))
                return self.apply(Code.ADD, b, gain)
            case _:
                raise AssertionError(f"no size is computed by {op}")
