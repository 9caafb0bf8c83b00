"""Products with weights that are small integer codes, with one scale for each group of them.

    weight[column, group * size + k] = (code[column, group, k] - zero_point) * scale

Each group is summed on its own and scaled once. All of it is plain shifts, masks and sums, so the
same mathematics written by hand gets the same schedules.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import elementwise, reductions
from metasched.ir.language.compute import compute
from metasched.ir.tensor import Size
from metasched.ops.formulas.precision import as_float
from metasched.ops.formulas.readers import Inlined, Point, Reader

CODE_BITS = (2, 4, 8)
_LARGEST_INT8 = 127


def middle_code(bits: int) -> int:
    """The zero point of weights that come with none."""
    return 1 << (bits - 1)


def unpacked(packed: Reader, bits: int, *, axis: int = -1, signed: bool = False) -> Reader:
    """The codes that share each byte along an axis, lowest bits first, from 0 to `2**bits - 1`.

    A `signed` one, in two's complement, has `middle_code` added. So has a signed zero point that
    is read in this way, which keeps their difference.
    """
    per_byte = 8 // bits

    def code(at: Point) -> Expr:
        subscripts = list(at)
        subscripts[axis] = at[axis] // per_byte
        shift = (at[axis] % per_byte * bits).astype(DType.INT32)
        field = (packed[subscripts].astype(DType.INT32) >> shift) & ((1 << bits) - 1)
        return field ^ middle_code(bits) if signed else field

    return Inlined(code)


def in_groups(x: Reader, depth: int, size: int) -> Reader:
    """`[..., depth]` as `[..., group, size]`. Zeros fill the last group up."""

    def element(at: Point) -> Expr:
        *outer, group, k = at
        position = group * size + k
        value = x[[*outer, position]]
        return elementwise.where(position < depth, value, 0) if depth % size else value

    return Inlined(element)


class Int8Rows(NamedTuple):
    """Rows that are rounded to int8 in groups. Each should be a stage of its own.

    `steps` and `sums` are `[*rows, group]`, and `codes` is `[*rows, group, size]`.
    """

    steps: Reader
    codes: Reader
    sums: Reader


@dataclass(frozen=True, slots=True)
class GroupedWeights:
    """`codes` is `[column, group, size]`. `scales` and `zero_points` are `[column, group]`.

    The methods give one element each. Their `x` is `[*rows, group, size]`, as from `in_groups`.
    """

    codes: Reader
    scales: Reader
    zero_points: Reader | int
    groups: int
    size: int

    def product(self, x: Reader, at: Point) -> Expr:
        """Of `x @ weights.T`, at `[*rows, column]`."""
        *rows, column = at
        group, k = self._group_axis(), self._code_axis()
        zero_points = self.zero_points
        zero_point = zero_points if isinstance(zero_points, int) else zero_points[[column, group]]
        weight = self.codes[[column, group, k]] - zero_point
        in_group = reductions.sum(as_float(x[[*rows, group, k]]) * as_float(weight), k)
        return reductions.sum(in_group * as_float(self.scales[[column, group]]), group)

    def int8_product(self, x: Int8Rows, at: Point) -> Expr:
        """The same with each group summed in integers, where the zero point is taken off once."""
        *rows, column = at
        group, k = self._group_axis(), self._code_axis()
        factor = x.codes[[*rows, group, k]].astype(DType.INT32)
        in_group = reductions.sum(factor * self.codes[[column, group, k]].astype(DType.INT32), k)
        excess = x.sums[[*rows, group]]
        if not isinstance(self.zero_points, int):
            excess = excess * self.zero_points[[column, group]]
        scale = x.steps[[*rows, group]] * as_float(self.scales[[column, group]])
        return reductions.sum(as_float(in_group - excess) * scale, group)

    def float_rows(self, name: str, x: Reader, rows: Sequence[Size], depth: int) -> Reader:
        """If zeros fill the last group up, they get a stage, which spares each term a test."""
        if depth == self.groups * self.size:
            return x
        return compute((*rows, self.groups, self.size), lambda *at: x[at], f"{name}_padded")

    def int8_rows(self, name: str, x: Reader, rows: Sequence[Size]) -> Int8Rows:
        shape = (*rows, self.groups)
        steps = compute(shape, lambda *at: self.int8_step(x, at), f"{name}_steps")
        codes = compute(
            (*shape, self.size), lambda *at: self.int8_code(x, steps, at), f"{name}_int8"
        )
        sums = compute(shape, lambda *at: self.int8_sum(codes, at), f"{name}_sums")
        return Int8Rows(steps, codes, sums)

    def int8_step(self, x: Reader, at: Point) -> Expr:
        """Of `Int8Rows.steps`: what a code of 1 stands for, so that the largest is 127."""
        k = self._code_axis()
        return reductions.max(abs(as_float(x[[*at, k]])), k) / _LARGEST_INT8

    def int8_code(self, x: Reader, steps: Reader, at: Point) -> Expr:
        """Of `Int8Rows.codes`. A group of zeros gives NaN, which the conversion makes 0."""
        return elementwise.round(as_float(x[at]) / steps[at[:-1]]).astype(DType.INT8)

    def int8_sum(self, codes: Reader, at: Point) -> Expr:
        """Of `Int8Rows.sums`. A zero point that all weights share is multiplied in already."""
        k = self._code_axis()
        total = reductions.sum(codes[[*at, k]].astype(DType.INT32), k)
        return total * self.zero_points if isinstance(self.zero_points, int) else total

    def _group_axis(self) -> Expr:
        return reductions.reduce_axis(self.groups, "group")

    def _code_axis(self) -> Expr:
        return reductions.reduce_axis(self.size, "k")
