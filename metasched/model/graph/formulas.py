"""Tensors that follow from open sizes and positions alone: shapes, ranges and masks made of those.

They are never stored. Each reader computes the element that it needs, so a causal mask becomes a
comparison of indices, and an element of a shape becomes a size again.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

from metasched.ir.algebra.simplify import rewrite
from metasched.ir.expr import Expr, as_expr
from metasched.ir.language.compute import compute
from metasched.ir.nodes import Const, Node
from metasched.ir.written import as_written
from metasched.model.graph.buffers import Buffer, TensorView
from metasched.model.graph.offsets import Offset, normal_index, offset_of, point_at
from metasched.ops.formulas.readers import Inlined

# A shape has a size for each axis, and `Pad` takes two.
_MOST_LISTED = 64


class _NeedsMemoryError(Exception):
    """A constant is read at a place that depends on a size."""


class Formulas:
    """It builds each element once, however many operations read it."""

    def __init__(self) -> None:
        self._elements: dict[tuple[Buffer, Offset], Expr] = {}

    def read(self, view: TensorView, subscripts: Sequence[object]) -> Expr:
        at = list(map(normal_index, subscripts))
        buffer, offset = view.buffer, offset_of(view, at)
        if buffer.array is not None:
            return _literal(buffer, offset.node)
        if (buffer, offset) not in self._elements:
            made = buffer.operation
            assert made
            point = list(map(as_written, point_at(offset, made.shape, made.order)))
            readers = [Inlined(partial(self.read, each)) for each in made.operands]
            self._elements[buffer, offset] = made.element(point, *readers).astype(buffer.dtype)
        return self._elements[buffer, offset]


def _literal(constant: Buffer, offset: Node) -> Expr:
    """A concatenation also reads beyond its parts, and does not use what it finds there."""
    array, dtype = constant.array, constant.dtype
    assert array is not None
    if array.size > 1 and not isinstance(offset, Const):
        raise _NeedsMemoryError
    value = array.flat[min(max(offset.lo, 0), array.size - 1)].item() if array.size else 0
    return Expr(Const(dtype.convert(value), dtype.computed_as), dtype)


def is_short(x: TensorView) -> bool:
    return isinstance(x.size, int) and x.size <= _MOST_LISTED


def last_element(x: TensorView) -> Node | None:
    """Of a formula, as an expression of the dims. If it is empty, that stands for nothing."""
    try:
        made = compute(x.shape, lambda *at: Formulas().read(x, at)).definition
    except _NeedsMemoryError:
        return None
    assert made and isinstance(made.value, Node)
    ends: dict[Node, Node] = {
        axis: as_expr(size - 1).node for axis, size in zip(made.axes, x.shape, strict=True)
    }
    return as_written(rewrite((made.value,), lambda node: ends.get(node, node))[0]).node


def listed_elements(x: TensorView) -> list[Expr] | None:
    """Those of a short tensor that reads only formulas and constants, row by row, simplified."""
    points, formulas = itertools.product(*(range(int(size)) for size in x.shape)), Formulas()
    try:
        elements = [formulas.read(x, point).node for point in points]
    except _NeedsMemoryError:
        return None
    return [Expr(as_written(each).node, x.dtype) for each in rewrite(elements, lambda node: node)]
