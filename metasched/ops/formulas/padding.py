"""A tensor inside a border, which is filled with a value or with the tensor's own elements."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from metasched.ir.dtypes import Number
from metasched.ir.expr import Expr, Operand
from metasched.ir.language.compute import compute
from metasched.ir.language.elementwise import clip, maximum, minimum, where
from metasched.ir.tensor import Size, Tensor
from metasched.ops.formulas.readers import Point, Reader


def is_within(index: Expr, size: Size) -> Expr:
    return (index >= 0) & (index < size)


def all_of(conditions: Iterable[Expr]) -> Expr | None:
    """None if there are no conditions."""
    listed = list(conditions)
    return reduce(operator.and_, listed) if listed else None


def _reflected(index: Expr, size: Size) -> Expr:
    """If the size holds a dim, the index must lie within one reflection."""
    period = 2 * size - 2
    folded = index % max(period, 1) if isinstance(period, int) else maximum(index, -index)
    return clip(minimum(folded, period - folded), 0, size - 1)


EXTENSIONS: Mapping[str, Callable[..., Expr]] = {
    "edge": lambda index, size: clip(index, 0, size - 1),
    "reflect": _reflected,
    "wrap": lambda index, size: index % size,
}
"""From an index that may leave an axis, and the axis's size, to the index that stands in for it."""


@dataclass(frozen=True, slots=True)
class Border:
    """Around a tensor of shape `inner`. `widths` gives `(before, after)` for some of its axes."""

    inner: Sequence[Size]
    widths: Mapping[int, Sequence[Size]]

    @property
    def shape(self) -> list[Size]:
        sizes = list(self.inner)
        for axis, pair in self.widths.items():
            if any(pair):
                sizes[axis] += sum(pair)
        return sizes

    def filled(
        self, x: Reader, at: Point, value: Callable[[], Operand], *, tests_both_ends: bool = False
    ) -> Expr:
        """One element, which is `value()` in the border. A negative width crops.

        An end with no border needs no test, but gets one with `tests_both_ends`.
        """
        conditions = []
        for axis, (before, after) in self.widths.items():
            index, size = at[axis], self.inner[axis]
            if tests_both_ends:
                conditions.append(is_within(index - before, size))
                continue
            if before > 0:
                conditions.append(index >= before)
            if after > 0:
                conditions.append(index < size + before)
        inside, element = all_of(conditions), x[self._source(at)]
        return element if inside is None else where(inside, element, value())

    def extended(self, x: Reader, at: Point, extension: str) -> Expr:
        """One element, which in the border is one of those inside, as `EXTENSIONS` chooses."""
        source = self._source(at)
        for axis in self.widths:
            source[axis] = EXTENSIONS[extension](source[axis], self.inner[axis])
        return x[source]

    def _source(self, at: Point) -> list[Expr]:
        source = list(at)
        for axis, (before, _) in self.widths.items():
            if before:
                source[axis] -= before
        return source


def padded_stage(
    name: str, x: Tensor, pairs: Sequence[Sequence[int]], value: Number | Expr
) -> Tensor:
    """`pairs` gives `(before, after)` for each axis."""
    border = Border(x.shape, dict(enumerate(pairs)))
    filling = value if isinstance(value, Expr) else x.dtype.convert(value)
    return compute(border.shape, lambda *at: border.filled(x, at, lambda: filling), name)
