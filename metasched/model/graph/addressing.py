"""From a point of a view to indices that the schedule rules understand.

Memory is dense, so a workload may declare a stored buffer in any shape. The best has one axis for
each loop that walks it, whatever reshapes and transposes lay between.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.nodes import ZERO, Const, Node, Var
from metasched.model.graph.buffers import Order, Shape, TensorView, dense_strides


class Place(NamedTuple):
    shape: Shape
    at: Sequence[Node]


class _Term(NamedTuple):
    at: Node
    stride: int
    extent: int


def offset_of(view: TensorView, at: Sequence[Node]) -> Node:
    return index.weighted_sum(zip(at, view.strides, strict=True), view.offset)


def row_major_offset(shape: Shape, at: Sequence[Node]) -> Node:
    return index.weighted_sum(zip(at, dense_strides(shape), strict=True))


def point_at(offset: Node, shape: Shape, order: Order | None = None) -> list[Node]:
    at = [ZERO] * len(shape)
    axes = [axis for axis in order or range(len(shape)) if shape[axis] > 1]
    for axis in reversed(axes):
        size = Const(shape[axis])
        at[axis] = offset if axis == axes[0] else index.mod(offset, size)
        offset = index.floordiv(offset, size)
    return at


def place_of(view: TensorView, at: Sequence[Node]) -> Place:
    """A shape for the view's buffer, and the point in it."""
    offset, size = offset_of(view, at), view.buffer.size
    start, atoms = index.terms_of(offset)
    inside = all(x.lo >= 0 and x.hi < n for x, n in zip(at, view.shape, strict=True))
    if inside and all(isinstance(atom, Var) and atom.lo == 0 for atom in atoms):
        loops = [_Term(atom, stride, atom.hi + 1) for atom, stride in atoms.items()]
        if place := _nested(loops, start, size):
            return place
    # Axis by axis, a condition still proves an index safe, and one from data is checked.
    axes = list(map(_Term, at, view.strides, view.shape))
    walked = [x for x in axes if x.stride and x.extent > 1]
    shape, point = _nested(walked, view.offset, size) or Place((size,), [offset])
    # Where the buffer has no such axis, or a longer one, an axis of size 1 does the checking.
    is_whole = view.is_dense(view.order)
    unchecked = [x for x in axes if x.at.reads and not (is_whole and x in walked)]
    checks = [index.floordiv(x.at, Const(max(x.extent, 1))) for x in unchecked]
    return Place((*[1] * len(checks), *shape), [*checks, *point])


def _nested(terms: Iterable[_Term], start: int, size: int) -> Place | None:
    """One axis for each term, if each one's steps fit into a single step of the one before."""
    ordered = sorted(terms, key=lambda term: -abs(term.stride))
    if not ordered or abs(ordered[-1].stride) != 1:
        ordered.append(_Term(ZERO, 1, 1))
    shape, at, outer_step = [], [], size
    for term in ordered:
        step = abs(term.stride)
        direction = term.stride // step
        length, leftover = divmod(outer_step, step)
        first, start = divmod(start, step)
        last = first + direction * (term.extent - 1)
        if leftover or not 0 <= last < length:
            return None
        shape.append(length)
        at.append(index.shift(index.scale(term.at, direction), first))
        outer_step = step
    return Place(tuple(shape), at)
