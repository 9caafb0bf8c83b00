"""Reshapes, transposes and slices. They change strides, and move nothing."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from metasched.errors import ModelError
from metasched.model.graph import Shape, Value, constant
from metasched.model.operations import copy


def transpose(x: Value, axes: Sequence[int]) -> Value:
    if sorted(axes) != list(range(x.rank)):
        raise ModelError(f"{list(axes)} is no order of {x.rank} axes")
    if x.array is not None:
        return constant(x.array.transpose(axes))
    shape, strides = (tuple(each[axis] for axis in axes) for each in (x.shape, x.strides))
    return replace(x, shape=shape, strides=strides)


def sliced(x: Value, parts: Mapping[int, slice]) -> Value:
    """As Python slices, by axis."""
    cuts: list[Any] = [parts.get(axis, slice(None)) for axis in range(x.rank)]
    if x.array is not None:
        return constant(x.array[(*cuts, ...)])
    ranges = [range(size)[cut] for size, cut in zip(x.shape, cuts, strict=True)]
    shape = tuple(map(len, ranges))
    if 0 in shape:
        return constant(np.empty(shape, x.dtype.numpy))
    pairs = list(zip(ranges, x.strides, strict=True))
    strides = tuple(each.step * stride * (len(each) > 1) for each, stride in pairs)
    offset = x.offset + sum(each.start * stride for each, stride in pairs)
    return replace(x, shape=shape, strides=strides, offset=offset)


def reshape(x: Value, sizes: Iterable[int]) -> Value:
    """Axes that merge must be neighbours in memory. If they are not, they are stored anew."""
    shape = tuple(sizes)
    if math.prod(shape) != x.size or min(shape, default=0) < 0:
        raise ModelError(f"the shape {x.shape} cannot become {shape}")
    if x.array is not None:
        return constant(x.array.reshape(shape))
    groups = list(_groups(x.shape, shape))
    if not reshapes_freely(x, shape):
        groups.sort(key=lambda group: -min(abs(x.strides[n]) or math.inf for n in group[0]))
        ones = [axis for axis, size in enumerate(x.shape) if size == 1]
        x = copy(x, (*ones, *(axis for old, _ in groups for axis in old)))
    strides = [0] * len(shape)
    for old, new in groups:
        step = x.strides[old[-1]]
        for axis in reversed(new):
            strides[axis], step = step, step * shape[axis]
    return replace(x, shape=shape, strides=tuple(strides))


def reshapes_freely(x: Value, shape: Shape) -> bool:
    return not x.size or all(_are_neighbours(x, old) for old, _ in _groups(x.shape, shape))


def without(x: Value, axes: Iterable[int]) -> Value:
    """These axes have size 1."""
    dropped = set(axes)
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


def along(x: Value, axis: int, rank: int) -> Value:
    """So that its first axis broadcasts against that axis of a tensor of this rank."""
    return reshape(x, (*x.shape, *[1] * (rank - axis - x.rank)))


def _groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold the same elements."""
    left, right = ([axis for axis, size in enumerate(each) if size != 1] for each in (old, new))
    while left:
        a, b = [left.pop(0)], [right.pop(0)]
        while gap := math.prod(old[n] for n in a) - math.prod(new[n] for n in b):
            (a if gap < 0 else b).append((left if gap < 0 else right).pop(0))
        yield a, b


def _are_neighbours(x: Value, axes: list[int]) -> bool:
    pairs = pairwise(axes)
    return all(x.strides[outer] == x.strides[inner] * x.shape[inner] for outer, inner in pairs)
