"""Operators whose elements come from one place or another, depending on their position."""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.language import elementwise as ew
from metasched.ir.language.expr import Expr
from metasched.model.from_onnx.node import Node, axis_of, converts, distinct_axes_of
from metasched.model.graph import Kind, Reader, Value, constant
from metasched.model.operations import operation, pointwise
from metasched.model.views import along, reshape, sliced

_MOST_JOINED_AT_ONCE = 16


@converts("Concat")
def _concatenate(node: Node) -> Value:
    parts = node.operands
    axis = axis_of(node("axis"), parts[0].rank)
    if len({(x.dtype, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ModelError(f"the shapes {[x.shape for x in parts]} do not fit together")
    if all(each.array is not None for each in parts):
        return constant(np.concatenate([node.known(n) for n in range(len(parts))], axis))
    parts = [each for each in parts if each.size]
    while len(parts) > 1:
        starts = range(0, len(parts), _MOST_JOINED_AT_ONCE)
        parts = [_joined(parts[n : n + _MOST_JOINED_AT_ONCE], axis) for n in starts]
    return parts[0]


def _joined(parts: Sequence[Value], axis: int) -> Value:
    *starts, size = itertools.accumulate((each.shape[axis] for each in parts), initial=0)

    def element(at: list[Expr], *readers: Reader) -> Expr:
        pieces = [
            reader[[*at[:axis], at[axis] - start, *at[axis + 1 :]]]
            for reader, start in zip(readers, starts, strict=True)
        ]
        result = pieces[-1]
        for piece, stop in zip(pieces[-2::-1], starts[:0:-1], strict=True):
            result = ew.where(at[axis] < stop, piece, result)
        return result

    lead = max(parts, key=lambda each: (each.array is None, each.size))
    shape = (*lead.shape[:axis], size, *lead.shape[axis + 1 :])
    return operation(Kind.MOVE, parts, element, shape, order=lead.order)


def _reflected(i: Expr, size: int) -> Expr:
    folded = i % max(2 * size - 2, 1)
    return ew.clip(ew.minimum(folded, 2 * size - 2 - folded), 0, size - 1)


_BORDERS: dict[str, Callable[[Expr, int], Expr]] = {
    "constant": lambda i, size: i,
    "edge": lambda i, size: ew.clip(i, 0, size - 1),
    "reflect": _reflected,
    "wrap": lambda i, size: i % size,
}


@converts("Pad")
def _pad(node: Node) -> Value:
    x, mode, widths = node[0], node.choice("mode", *_BORDERS), node.listed(1, "pads")
    axes = distinct_axes_of(node.listed(3, "", range(x.rank)), x.rank)
    pairs = dict(zip(axes, zip(widths[: len(axes)], widths[len(axes) :], strict=True), strict=True))
    if any(x.shape[n] + a + b < 0 for n, (a, b) in pairs.items()):
        raise ModelError(f"its pads {widths} take away more than the shape {x.shape} has")
    if mode != "constant" or max(widths, default=0) <= 0:
        x = sliced(x, {n: slice(max(-a, 0), x.shape[n] + min(b, 0)) for n, (a, b) in pairs.items()})
        pairs = {n: (max(a, 0), max(b, 0)) for n, (a, b) in pairs.items()}
    if not (pairs := {n: pair for n, pair in pairs.items() if any(pair)}):
        return x
    border = _BORDERS[mode]

    def element(at: list[Expr], source: Reader, filling: Reader) -> Expr:
        moved = {n: at[n] - before for n, (before, _) in pairs.items()}
        point = [border(moved[n], x.shape[n]) if n in moved else i for n, i in enumerate(at)]
        if mode != "constant":
            return source[point]
        inside = reduce(operator.and_, [(i >= 0) & (i < x.shape[n]) for n, i in moved.items()])
        return ew.where(inside, source[point], filling[()])

    given = node.optional(2)
    filling = reshape(given, ()) if given and given.size else constant(node("value", 0), x.dtype)
    shape = [size + sum(pairs.get(n, ())) for n, size in enumerate(x.shape)]
    return operation(Kind.MOVE, [x, filling], element, shape, order=x.order)


@converts("Trilu")
def _triangle(node: Node) -> Value:
    x, keeps = node[0], operator.ge if node("upper") else operator.le
    rows, columns = x.shape[-2:]
    diagonals = constant(np.arange(columns) - np.arange(rows)[:, None], DType.INT64)
    k = reshape(node.optional(1) or constant(0, DType.INT64), ())
    kept = pointwise(keeps, diagonals, k, dtype=DType.BOOL)
    return pointwise(lambda v, keep: ew.where(keep, v, v.dtype.convert(0)), x, kept)


@converts("OneHot")
def _one_hot(node: Node) -> Value:
    indices, depth = node[0], int(node.known(1).item())
    axis = axis_of(node("axis"), indices.rank + 1)

    def value(off: Expr, on: Expr, index: Expr, position: Expr) -> Expr:
        whole = index.astype(DType.INT64)
        return ew.where((whole == position) | (whole + depth == position), on, off)

    off, on = (reshape(sliced(node[2], {0: slice(n, n + 1)}), ()) for n in (0, 1))
    spaced = reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    positions = along(constant(np.arange(depth), DType.INT64), axis, spaced.rank)
    return pointwise(value, off, on, spaced, positions)
