"""Operators that take their indices from a tensor."""

import math
from dataclasses import replace

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.language import elementwise as ew
from metasched.ir.language.expr import Expr
from metasched.model.from_onnx.node import Node, axis_of, converts
from metasched.model.graph import Kind, Reader, Value, constant
from metasched.model.operations import operation
from metasched.model.views import reshape, sliced


def _holding_indices(indices: Value, size: int) -> Value:
    """So that tuning draws valid ones."""
    return replace(indices, values=(0, max(min(size, indices.dtype.limits[1]), 1)))


def _from_the_start(index: Expr, size: int) -> Expr:
    index = index.astype(DType.INT64)
    return ew.where(index < 0, index + size, index)


def _known_indices(node: Node, size: int) -> np.ndarray:
    indices = node.known(1).astype(np.int64)
    if indices.size and not -size <= indices.min() <= indices.max() < size:
        raise ModelError(f"an index leaves an axis of {size}")
    return np.where(indices < 0, indices + size, indices)


@converts("Gather")
def _gather(node: Node) -> Value:
    x, indices = node[0], node[1]
    size = x.shape[axis := axis_of(node("axis"), x.rank)]
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.array is not None and indices.size:
        flat = _known_indices(node, size).reshape(-1)
        first, step = int(flat[0]), int(flat[1] - flat[0]) if flat.size > 1 else 1
        if step > 0 and (np.diff(flat) == step).all():
            return reshape(sliced(x, {axis: slice(first, int(flat[-1]) + 1, step)}), shape)
        if x.array is not None:
            return constant(x.array.take(flat, axis).reshape(shape))
    stop = axis + indices.rank

    def element(at: list[Expr], source: Reader, chosen: Reader) -> Expr:
        return source[[*at[:axis], _from_the_start(chosen[at[axis:stop]], size), *at[stop:]]]

    order = x.order if indices.rank == 1 else None
    return operation(Kind.MOVE, [x, _holding_indices(indices, size)], element, shape, order=order)


@converts("GatherElements")
def _gather_elements(node: Node) -> Value:
    x, indices = node[0], node[1]
    if x.rank != indices.rank:
        raise ModelError(f"indices of {indices.shape} do not suit the shape {x.shape}")
    size = x.shape[axis := axis_of(node("axis"), x.rank)]

    def element(at: list[Expr], source: Reader, chosen: Reader) -> Expr:
        return source[[*at[:axis], _from_the_start(chosen[at], size), *at[axis + 1 :]]]

    return operation(Kind.MOVE, [x, _holding_indices(indices, size)], element, indices.shape)


@converts("GatherND")
def _gather_points(node: Node) -> Value:
    x, indices, batch = node[0], node[1], node("batch_dims", 0)
    *outer, depth = indices.shape
    if not 0 < depth <= x.rank - batch:
        raise ModelError(f"indices of {indices.shape} do not suit the shape {x.shape}")
    sizes = x.shape[batch : batch + depth]

    def element(at: list[Expr], source: Reader, chosen: Reader) -> Expr:
        point = [_from_the_start(chosen[[*at[: len(outer)], n]], x) for n, x in enumerate(sizes)]
        return source[[*at[:batch], *point, *at[len(outer) :]]]

    shape = (*outer, *x.shape[batch + depth :])
    return operation(Kind.MOVE, [x, _holding_indices(indices, min(sizes))], element, shape)


@converts("ScatterND")
def _scatter_points(node: Node) -> Value:
    """With constant indices, a table says which update, if any, each place takes."""
    x, indices = node[0], node.known(1)
    if node("reduction", "none") != "none":
        raise ModelError("a reduction is not supported")
    depth = indices.shape[-1]
    count = math.prod(indices.shape[:-1])
    if not count:
        return x
    table = np.full(x.shape[:depth], -1, np.int64)
    table[tuple(indices.reshape(count, depth).T)] = np.arange(count)

    def element(at: list[Expr], source: Reader, updates: Reader, chosen: Reader) -> Expr:
        number = chosen[at[:depth]]
        update = updates[[ew.clip(number, 0, count - 1), *at[depth:]]]
        return ew.where(number >= 0, update, source[at])

    updates = reshape(node[2], (count, *x.shape[depth:]))
    operands = [x, updates, replace(constant(table), values=(-1, count))]
    return operation(Kind.MOVE, operands, element, x.shape, order=x.order)
