"""Sums of products as matrix multiplications."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from metasched.ir.nodes import Call, Const, Node
from metasched.ir.operations import Op
from metasched.ir.reference.operations import Array

MAX_FACTORS = 6

Shape = tuple[int, ...]


def split_product(value: Node) -> tuple[list[Node], list[Node]]:
    """Conditions and factors: `value` is the factors' product where the conditions hold, else 0."""
    conditions = []
    while isinstance(value, Call) and value.op is Op.SELECT:
        condition, chosen, other = value.args
        if not (isinstance(other, Const) and other.value == 0):
            break
        conditions.append(condition)
        value = chosen
    factors: list[Node] = []
    pending = [value]
    while pending:
        node = pending.pop()
        has_room = len(factors) + len(pending) + 2 <= MAX_FACTORS
        if isinstance(node, Call) and node.op is Op.MUL and has_room:
            pending += node.args
        else:
            factors.append(node)
    return conditions, factors


def joint_shape(*shapes: Shape) -> Shape:
    return tuple(max(sizes) for sizes in zip(*shapes, strict=True))


def two_sides(shapes: Sequence[Shape]) -> list[tuple[Shape, list[int]]]:
    """The factors in at most two groups, each with the shape of its product, kept small."""
    groups = [(shape, [position]) for position, shape in enumerate(shapes)]
    while len(groups) > 2:
        a, b = min(
            itertools.combinations(groups, 2),
            key=lambda pair: math.prod(joint_shape(pair[0][0], pair[1][0])),
        )
        groups = [group for group in groups if group is not a and group is not b]
        groups.append((joint_shape(a[0], b[0]), a[1] + b[1]))
    return groups


def sum_products(factors: Sequence[Array], rank: int, length: int, dtype: Any) -> Array:
    """The sum of `length` products along the last `rank` axes, computed in `dtype`."""
    sides = []
    for _, members in two_sides([factor.shape for factor in factors]):
        side = factors[members[0]]
        for member in members[1:]:
            side = np.multiply(side, factors[member], dtype=dtype, casting="unsafe")
        sides.append(side)
    a, b = sides
    shape = joint_shape(a.shape, b.shape)
    kept, summed = range(len(shape) - rank), range(len(shape) - rank, len(shape))
    repeats = length // math.prod(shape[len(kept) :])

    def summed_alone(side: Array, other: Array) -> Array:
        """An axis along which only this side varies can be summed before the product."""
        axes = tuple(axis for axis in summed if side.shape[axis] > other.shape[axis])
        return side.sum(axes, dtype, keepdims=True) if axes else side

    a, b = summed_alone(a, b), summed_alone(b, a)
    batch = [axis for axis in kept if a.shape[axis] == b.shape[axis]]
    rows = [axis for axis in kept if a.shape[axis] > b.shape[axis]]
    columns = [axis for axis in kept if a.shape[axis] < b.shape[axis]]
    left = _matrices(a, batch, rows, [*summed], columns, dtype)
    right = _matrices(b, batch, [*summed], columns, rows, dtype)
    order = [*batch, *rows, *columns]
    product = np.matmul(left, right).reshape([shape[axis] for axis in order])
    total = product.transpose([order.index(axis) for axis in kept])
    return np.asarray(total if repeats == 1 else total * repeats)


def _matrices(
    x: Array, batch: list[int], rows: list[int], columns: list[int], unused: list[int], dtype: Any
) -> Array:
    """A stack of dense matrices. BLAS takes either layout, so copy in the one nearer to `x`'s."""

    def step(axes: list[int]) -> float:
        return min((abs(x.strides[axis]) for axis in axes if x.shape[axis] > 1), default=math.inf)

    flipped = step(rows) < step(columns)
    groups = (batch, columns, rows) if flipped else (batch, rows, columns)
    dense = x.transpose([*itertools.chain(*groups), *unused]).astype(dtype, order="C", copy=False)
    stack = dense.reshape([math.prod(x.shape[axis] for axis in group) for group in groups])
    return stack.swapaxes(1, 2) if flipped else stack


def compact(x: Array) -> Array:
    """The same set of elements, without the repeats of a sliding window where that is simple."""
    # Axes whose elements overlap or adjoin are merged into one run, from the least stride up.
    counts: list[int] = []
    strides: list[int] = []
    for size, stride in sorted(zip(x.shape, x.strides, strict=True), key=lambda axis: axis[1]):
        if size <= 1 or stride == 0:
            continue
        if stride < 0:
            return x
        if strides and stride % strides[-1] == 0 and stride <= counts[-1] * strides[-1]:
            counts[-1] += (size - 1) * (stride // strides[-1])
        else:
            counts.append(size)
            strides.append(stride)
    return np.lib.stride_tricks.as_strided(x, counts[::-1], strides[::-1], writeable=False)


def largest(x: Array) -> float:
    """The greatest magnitude, or NaN if there is one."""
    elements = compact(x)
    return max(float(elements.max()), -float(elements.min()))
