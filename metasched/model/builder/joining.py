"""Operators whose elements come from one place or another, depending on their position."""

import itertools
from collections.abc import Sequence

import numpy as np

from metasched.errors import ModelError
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import where
from metasched.ir.open_sizes import is_open, nominal
from metasched.model.builder.axes import axis_of
from metasched.model.builder.operations import operation
from metasched.model.graph.assumptions import equal, may_be_equal
from metasched.model.graph.buffers import Kind, Order, TensorView, constant, empty
from metasched.ops.formulas.readers import Point, Reader

_MOST_JOINED_AT_ONCE = 16


def concatenate(parts: Sequence[TensorView], axis: int) -> TensorView:
    axis = axis_of(axis, parts[0].rank)
    across = [x.shape[:axis] + x.shape[axis + 1 :] for x in parts]
    pairs = [pair for each in across for pair in zip(across[0], each, strict=False)]
    if len({(x.dtype, x.rank) for x in parts}) > 1 or not all(may_be_equal(*x) for x in pairs):
        raise ModelError(f"the shapes {[x.shape for x in parts]} do not fit together")
    for first, other in pairs:
        equal(first, other)
    arrays = [each.array for each in parts if each.array is not None]
    if len(arrays) == len(parts):
        return constant(np.concatenate(arrays, axis))
    if not any(each.size for each in parts):
        length = sum(each.shape[axis] for each in parts)
        return empty((*across[0][:axis], length, *across[0][axis:]), parts[0].dtype)
    parts = [each for each in parts if each.size]
    if len(parts) > 1 and grows_along(parts[0], axis):
        return _appended(parts[0], concatenate(parts[1:], axis), axis)
    while len(parts) > 1:
        starts = range(0, len(parts), _MOST_JOINED_AT_ONCE)
        parts = [_joined(parts[n : n + _MOST_JOINED_AT_ONCE], axis) for n in starts]
    return parts[0]


def grows_along(x: TensorView, axis: int) -> bool:
    """Whether it is a whole state, behind whose memory more of this axis could lie."""
    is_outermost = x.strides[axis] * x.shape[axis] == x.buffer.size
    return x.buffer.is_state and is_open(x.shape[axis]) and is_outermost and x.is_dense(x.order)


def _appended(state: TensorView, rows: TensorView, axis: int) -> TensorView:
    """If it turns out to feed the state, `stored_states.py` does it in place."""
    whole = _joined([state, rows], axis, (axis, *(each for each in state.order if each != axis)))
    assert whole.buffer.operation
    whole.buffer.operation.appends = True
    return whole


def _joined(parts: Sequence[TensorView], axis: int, order: Order | None = None) -> TensorView:
    *starts, size = itertools.accumulate((each.shape[axis] for each in parts), initial=0)

    def element(at: Point, *readers: Reader) -> Expr:
        *earlier, result = [
            reader[[*at[:axis], at[axis] - start, *at[axis + 1 :]]]
            for reader, start in zip(readers, starts, strict=True)
        ]
        for n in reversed(range(len(earlier))):
            result = where(at[axis] < starts[n + 1], earlier[n], result)
        return result

    lead = max(parts, key=lambda each: (each.array is None, nominal(each.size)))
    shape = (*lead.shape[:axis], size, *lead.shape[axis + 1 :])
    return operation(Kind.MOVE, parts, element, shape, order=order or lead.order)
