"""Places in dense memory, whose strides may be open sizes.

The index algebra divides only by numbers. An `Offset` keeps each index apart from its stride, so
that a reshape of `[batch, length]` into rows and back leaves the plain indices.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import extreme
from metasched.ir.algebra.simplify import rewrite
from metasched.ir.expr import Expr, as_index
from metasched.ir.nodes import ZERO, Call, Node, Var
from metasched.ir.open_sizes import (
    Size,
    exact_quotient,
    is_open,
    is_size,
    nominal,
    normal_of,
    size_from,
    size_of,
)
from metasched.ir.operations import Op
from metasched.ir.tensor import Axis
from metasched.model.graph.assumptions import proves
from metasched.model.graph.buffers import Order, Shape, TensorView, dense_strides


class Offset(NamedTuple):
    """`start` plus each atom times its stride. No atom is a size."""

    start: Size
    strides: frozenset[tuple[Node, Size]]

    @classmethod
    def of(cls, terms: Iterable[tuple[Node, Size]], start: Size = 0) -> Offset:
        strides: defaultdict[Node, Size] = defaultdict(int)
        waiting = list(terms)
        while waiting:
            at, stride = waiting.pop()
            shift, atoms = index.terms_of(at)
            start += stride * shift
            for atom, weight in atoms.items():
                if is_size(atom):
                    start += stride * weight * size_from(atom)
                elif scaled := _scaled_by_size(atom):
                    waiting.append((scaled[0], stride * weight * scaled[1]))
                else:
                    strides[atom] += stride * weight
            if not waiting:
                waiting = _rejoined(strides)
        return cls(start, frozenset(each for each in strides.items() if each[1] != 0))

    @property
    def node(self) -> Node:
        fixed = [(atom, n) for atom, n in self.strides if isinstance(n, int)]
        scaled = [(index.multiply(x, normal_of(n)), 1) for x, n in self.strides if is_open(n)]
        return index.weighted_sum([*fixed, *scaled, (normal_of(self.start), 1)])


def _scaled_by_size(atom: Node) -> tuple[Node, Size] | None:
    match atom:
        case Call(Op.MUL, (a, b)) if is_size(a) or is_size(b):
            return (b, size_from(a)) if is_size(a) else (a, size_from(b))
    return None


def _rejoined(strides: dict[Node, Size]) -> list[tuple[Node, Size]]:
    """It takes one pair `n * (x // n) + x % n` out of the terms, and gives `x` in its place."""
    for atom, stride in strides.items():
        match atom:
            case Call(Op.MOD, (dividend, divisor)) if stride != 0 and is_size(divisor):
                quotient = index.floordiv(dividend, divisor)
                if divisor.lo >= 0 and strides.get(quotient) == stride * size_from(divisor):
                    del strides[quotient], strides[atom]
                    return [(dividend, stride)]
    return []


def normal_index(subscript: object) -> Node:
    (node,) = rewrite((as_index(subscript, "an index"),), lambda each: each)
    return ZERO if node.lo == node.hi == 0 else node


def offset_of(view: TensorView, at: Sequence[Node]) -> Offset:
    return Offset.of(zip(at, view.strides, strict=True), view.offset)


def row_major_offset(shape: Shape, at: Sequence[Node]) -> Offset:
    return Offset.of(zip(at, dense_strides(shape), strict=True))


def point_at(offset: Offset, shape: Shape, order: Order | None = None) -> list[Node]:
    at = [ZERO] * len(shape)
    axes = [axis for axis in order or range(len(shape)) if shape[axis] not in (0, 1)]
    for axis in reversed(axes[1:]):
        offset, at[axis] = _divided(offset, shape[axis])
    if axes:
        at[axes[0]] = offset.node
    return at


def _divided(offset: Offset, size: Size) -> tuple[Offset, Node]:
    """The quotient and the remainder."""
    multiples, others = [], []
    for atom, stride in [*offset.strides, (normal_of(1), offset.start)]:
        if is_open(stride, size) and (quotient := exact_quotient(stride, size)) is not None:
            multiples.append((atom, quotient))
        else:
            others.append((atom, stride))
    rest = Offset.of(others)
    if is_open(size) and _is_within(rest, size):
        return Offset.of(multiples), rest.node
    carried = index.floordiv(rest.node, normal_of(size))
    return Offset.of([*multiples, (carried, 1)]), index.mod(rest.node, normal_of(size))


def extent_of(loop: Var) -> Size:
    """Of a variable that starts at 0."""
    is_sized = isinstance(loop, Axis) and loop.stop.variables and is_size(loop.stop)
    return size_of(Expr(loop.stop)) if isinstance(loop, Axis) and is_sized else loop.hi + 1


def is_inside(at: Node, size: Size) -> bool:
    """Whether `0 <= at < size` is proved."""
    return _is_within(Offset.of([(at, 1)]), size) if is_open(size) else at.lo >= 0 and at.hi < size


def _is_within(offset: Offset, size: Size) -> bool:
    """Whatever is addressed has elements, so no extent is 0."""
    node = offset.node
    extents = {x: extent_of(x) for x in node.variables if isinstance(x, Axis) and x.lo == 0}
    known = [each - 1 for each in (size, *extents.values())]
    loops: dict[Var, Node] = {loop: normal_of(extent) for loop, extent in extents.items()}
    least, greatest = (extreme(node, loops, upper=upper) for upper in (False, True))
    is_bounded = is_size(least) and is_size(greatest)
    if is_bounded and all(
        proves(room, *known) for room in (size_from(least), size - 1 - size_from(greatest))
    ):
        return True
    return _is_within_by_digits(offset, size)


def _is_within_by_digits(offset: Offset, size: Size) -> bool:
    """The proofs of the index algebra do not see through a product of dims."""
    if not offset.strides:
        return False
    leading, stride = max(offset.strides, key=lambda each: (nominal(each[1]), each[0].order))
    lower = offset._replace(strides=offset.strides - {(leading, stride)})
    if stride != 1:
        steps = exact_quotient(size, stride) if nominal(stride) > 0 else None
        return steps is not None and is_inside(leading, steps) and _is_within(lower, stride)
    match leading:
        case Call(Op.FLOORDIV, (dividend, divisor)) if is_size(divisor) and lower.node is ZERO:
            return is_inside(dividend, size * size_from(divisor))
    return False
