"""Arrays of intervals: `(x,)` where every element is certain, else `(low, high)`.

Both ends NaN means NaN. The interval from -inf to inf means anything, NaN included.
The sign of a zero is not tracked.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from metasched.ir.reference.operations import Array
from metasched.ir.reference.semantics import Interval

Reduce: TypeAlias = Callable[[np.ufunc, Array, Any], Array]
"""From an operation, terms and the type to accumulate in, to totals. A scan gives one a term."""


def along_last_axis(ufunc: np.ufunc, terms: Array, dtype: Any) -> Array:
    return np.asarray(ufunc.reduce(terms, -1, dtype))


def is_float(x: Array) -> bool:
    return x.dtype.kind not in "biu"


def is_unknown(value: Interval) -> Array:
    """Where a float may be anything."""
    if len(value) == 1 or not is_float(value[0]):
        return np.zeros((), bool)
    return np.asarray((value[0] == -np.inf) & (value[1] == np.inf))


def is_point(value: Interval) -> Array:
    return np.ones((), bool) if len(value) == 1 else np.asarray(~(value[0] < value[1]))


def holds_zero(value: Interval) -> Array:
    return np.asarray((value[0] <= 0) & (value[-1] >= 0))


def magnitude(value: Interval) -> Array:
    return np.asarray(functools.reduce(np.maximum, map(np.abs, value)))


def between(low: Any, high: Any) -> Interval:
    """An interval from its ends. One with a single NaN end may or may not be NaN."""
    low, high = np.broadcast_arrays(low, high)
    if not is_float(low):
        return (low,) if np.array_equal(low, high) else (low, high)
    return unknown_where(np.isnan(low) != np.isnan(high), (low, high))


def unknown_where(condition: Any, value: Interval) -> Interval:
    if not np.any(condition):
        return value
    infinity = value[0].dtype.type(np.inf)
    return np.where(condition, -infinity, value[0]), np.where(condition, infinity, value[-1])


def choose(condition: Any, chosen: Interval, other: Interval) -> Interval:
    if len(chosen) == len(other) == 1:
        return (np.where(condition, chosen[0], other[0]),)
    return np.where(condition, chosen[0], other[0]), np.where(condition, chosen[-1], other[-1])


def hull(arrays: Iterable[Array]) -> Interval:
    """The least intervals that hold an element of each array."""
    first, *rest = arrays
    if not rest:
        return (first,)
    # `minimum` passes NaN on and `fmax` does not, so the ends agree only if all are NaN or none.
    return between(
        functools.reduce(np.minimum, rest, first), functools.reduce(np.fmax, rest, first)
    )


def select(condition: Interval, chosen: Interval, other: Interval) -> Interval:
    decided = choose(condition[0], chosen, other)
    if len(condition) == 1:
        return decided
    return choose(condition[0] == condition[1], decided, hull([*chosen, *other]))


def widen(value: Interval, steps: int) -> Interval:
    """Move each end outwards by this many floats, but not past zero or infinity."""
    return _moved(value[0], -steps), _moved(value[-1], steps)


def _moved(x: Array, steps: int) -> Array:
    integer = np.dtype(f"i{x.itemsize}")
    sign = integer.type(np.iinfo(integer).min)
    infinity = np.asarray(np.inf, x.dtype).view(integer)
    bits = np.asarray(x).view(integer)
    direction = (bits >> (8 * x.itemsize - 1)) | 1
    size = np.minimum(np.maximum((bits & ~sign) + direction * steps, 0), infinity)
    return np.where(np.isnan(x), x, np.asarray(size | (bits & sign)).view(x.dtype))
