"""Reductions of every prefix of an array of terms at once, in linear time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from metasched.integers import round_up
from metasched.ir.reference.operations import Array
from metasched.ir.summation import BLOCK

_Columns: TypeAlias = list[tuple[Array, ...]]
"""For each component of a tuple, the ends of its intervals."""

_Combine: TypeAlias = Callable[[_Columns, _Columns], _Columns]


@dataclass(frozen=True, slots=True)
class Prefixes:
    """Each result takes the terms up to its own along all `axes`, which are reduced in turn.

    With `mirrored`, an axis holds its terms in reverse, so that a later one is a reducer's first
    argument.
    """

    axes: tuple[int, ...]
    mirrored: frozenset[int] = frozenset()

    def lengths(self, shape: Sequence[int]) -> Array:
        """How many terms each result takes. It broadcasts to the shape."""
        counts = np.ones((1,) * len(shape))
        for axis in self.axes:
            counts = counts * np.arange(1, shape[axis] + 1).reshape(
                -1, *[1] * len(shape[axis + 1 :])
            )
        return counts

    def reduce(self, ufunc: np.ufunc, terms: Array, dtype: Any = None) -> Array:
        for axis in self.axes:
            if ufunc is np.add and dtype is np.float64:
                terms = _running_sums(terms.swapaxes(axis, -1)).swapaxes(axis, -1)
            else:
                terms = ufunc.accumulate(terms, axis, dtype)
        return terms

    def combine(self, combine: _Combine, columns: _Columns) -> _Columns:
        """`combine` takes the partial results of earlier terms, and those of later ones."""
        for axis in self.axes:
            in_order = partial(_swapped, combine) if axis in self.mirrored else combine
            columns = _to_last(_running(in_order, _to_last(columns, axis)), axis)
        return columns


def _running_sums(terms: Array) -> Array:
    """Along the last axis, in float64. It adds in blocks, as kernels do."""
    *rows, length = terms.shape
    if length <= BLOCK:
        return np.cumsum(terms, -1, np.float64)
    sums = np.zeros((*rows, round_up(length, BLOCK)))
    sums[..., :length] = terms
    blocks = sums.reshape(*rows, -1, BLOCK)
    np.cumsum(blocks, -1, out=blocks)
    blocks[..., 1:, :] += _running_sums(blocks[..., :-1, -1])[..., None]
    return sums[..., :length]


def _running(combine: _Combine, columns: _Columns) -> _Columns:
    """The results at odd places come from a scan of pairs, and each gives the one after it."""
    length = columns[0][0].shape[-1]
    if length < 2:
        return columns
    pairs = combine(_taken(columns, slice(0, -1, 2)), _taken(columns, slice(1, None, 2)))
    at_odd = _running(combine, pairs)
    places = [(slice(1), _taken(columns, slice(1))), (slice(1, None, 2), at_odd)]
    if length > 2:
        even = slice(2, None, 2)
        before = _taken(at_odd, slice((length - 1) // 2))
        places.append((even, combine(before, _taken(columns, even))))
    results = []
    for component, (terms, *_) in enumerate(columns):
        count = max(len(part[component]) for _, part in places)
        ends = tuple(np.empty(terms.shape, terms.dtype) for _ in range(count))
        for place, part in places:
            for end, side in zip(ends, (0, -1), strict=False):
                end[..., place] = part[component][side]
        results.append(ends)
    return results


def _swapped(combine: _Combine, left: _Columns, right: _Columns) -> _Columns:
    return combine(right, left)


def _taken(columns: _Columns, places: slice) -> _Columns:
    return [tuple(end[..., places] for end in value) for value in columns]


def _to_last(columns: _Columns, axis: int) -> _Columns:
    """It undoes itself."""
    return [tuple(end.swapaxes(axis, -1) for end in value) for value in columns]
