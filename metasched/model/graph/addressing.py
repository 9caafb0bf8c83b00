"""From a point of a view to indices that the schedule rules understand.

Memory is dense, so a workload may declare a stored buffer in any shape. The best has one axis for
each loop that walks it, whatever reshapes and transposes lay between.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from metasched.ir.algebra import index
from metasched.ir.nodes import ZERO, Node, Var
from metasched.ir.open_sizes import Size, exact_quotient, is_open, nominal, normal_of
from metasched.model.graph.assumptions import proves
from metasched.model.graph.buffers import Shape, TensorView
from metasched.model.graph.offsets import Offset, extent_of, is_inside, offset_of


class Place(NamedTuple):
    shape: Shape
    at: Sequence[Node]


class _Term(NamedTuple):
    at: Node
    stride: Size
    extent: Size


def place_of(view: TensorView, at: Sequence[Node]) -> Place:
    """A shape for the view's buffer, and the point in it."""
    offset, size = offset_of(view, at), view.buffer.size
    counting = [(x, n) for x, n in offset.strides if isinstance(x, Var) and x.lo == 0]
    if len(counting) == len(offset.strides) and all(map(is_inside, at, view.shape)):
        loops = [_Term(atom, stride, extent_of(atom)) for atom, stride in counting]
        if place := _nested(sorted(loops, key=lambda x: x.at.order), offset.start, size):
            return place
    # Axis by axis, a condition still proves an index safe, and one from data is checked.
    axes = list(map(_Term, at, view.strides, view.shape))
    walked = _rejoined([x for x in axes if x.stride and x.extent not in (0, 1)])
    shape, point = _nested(walked, view.offset, size) or Place((size,), [offset.node])
    # Where the buffer has no such axis, or a longer one, an axis of size 1 does the checking.
    is_whole = view.is_dense(view.order)
    unchecked = [x for x in axes if x.at.reads and not (is_whole and x in walked)]
    checks = [index.floordiv(x.at, normal_of(x.extent or 1)) for x in unchecked]
    return Place((*[1] * len(checks), *shape), [*checks, *point])


def _rejoined(axes: list[_Term]) -> list[_Term]:
    """Open axes that one loop walks as `row // n` and `row % n` become one."""
    for outer, inner in itertools.permutations(axes, 2):
        if is_open(inner.extent) and outer.stride == inner.stride * inner.extent:
            both = Offset.of([(outer.at, inner.extent), (inner.at, 1)]).node
            if isinstance(both, Var):
                others = [each for each in axes if each is not outer and each is not inner]
                return _rejoined([*others, _Term(both, inner.stride, outer.extent * inner.extent)])
    return axes


def _nested(terms: Iterable[_Term], start: Size, size: Size) -> Place | None:
    """One axis for each term, if each one's steps fit into a single step of the one before."""
    ordered = sorted(terms, key=lambda term: -abs(nominal(term.stride)))
    if not ordered or ordered[-1].stride not in (1, -1):
        ordered.append(_Term(ZERO, 1, 1))
    shape, at, outer_step = [], [], size
    for term in ordered:
        direction = 1 if nominal(term.stride) > 0 else -1
        step = term.stride * direction
        length = exact_quotient(outer_step, step)
        first, start = _whole_steps(start, step)
        last = first + direction * (term.extent - 1)
        if length is None:
            return None
        rooms = [room for end in (first, last) for room in (end, length - 1 - end)]
        if not all(proves(room, term.extent - 1, length - 1) for room in rooms):
            return None
        shape.append(length)
        at.append(index.add(index.scale(term.at, direction), normal_of(first)))
        outer_step = step
    return Place(tuple(shape), at)


def _whole_steps(start: Size, step: Size) -> tuple[Size, Size]:
    """And the rest, which the axes further in must then be shown to hold."""
    if not is_open(step):
        return start // step, start % step
    steps = exact_quotient(start, step)
    return (0, start) if steps is None else (steps, 0)
