"""The greatest or least of some intervals, and the positions at which it may be found."""

import numpy as np

from metasched.ir.reference.exact import take_last
from metasched.ir.reference.operations import Array
from metasched.ir.reference.semantics import Interval
from metasched.runner.tolerance.intervals import (
    Reduce,
    along_last_axis,
    between,
    is_float,
    is_unknown,
    unknown_where,
)


class Extreme:
    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc = ufunc
        self._partials: list[Interval] = []

    def add(self, terms: Interval, reduce: Reduce = along_last_axis) -> None:
        self._partials.append(self._of(terms, reduce))

    def result(self) -> Interval:
        return self._of(stacked(self._partials), along_last_axis)

    def _of(self, terms: Interval, reduce: Reduce) -> Interval:
        result = tuple(reduce(self._ufunc, end, None) for end in terms)
        unknown = is_unknown(terms)
        return (
            unknown_where(reduce(np.logical_or, unknown, None), result) if unknown.ndim else result
        )


def stacked(values: list[Interval]) -> Interval:
    """The values side by side along a new last axis."""
    ends = (0, -1)[: max(map(len, values))]
    return tuple(np.stack([value[end] for value in values], -1) for end in ends)


def ranks(value: Interval, greatest_wins: bool) -> tuple[Array, Array]:
    """The worst and the best that each term may do, as integers. Higher wins; NaN is highest."""

    def rank(x: Array) -> Array:
        if not is_float(x):
            # Taking 2**63 from every uint64 keeps their order.
            ordered = (x ^ (1 << 63) if x.dtype == np.uint64 else x).astype(np.int64)
            return ordered if greatest_wins else ~ordered
        size = np.asarray(np.abs(x)).view(f"i{x.itemsize}")
        signed = np.where((x < 0) == greatest_wins, -size, size)
        return np.where(np.isnan(x), np.iinfo(size.dtype).max, signed)

    ends = [rank(end) for end in value][:: 1 if greatest_wins else -1]
    return ends[0], np.where(is_unknown(value), np.iinfo(ends[0].dtype).max, ends[-1])


class Winner:
    """The first and the last position that may win. Among equal terms the first does."""

    def __init__(self, greatest_wins: bool) -> None:
        self._greatest_wins = greatest_wins
        self._partials: list[tuple[Array, ...]] = []

    def add(self, terms: Interval, active: Interval | None, positions: Array) -> None:
        active = active or (np.ones(positions.shape, bool),)
        worst, best = ranks(terms, self._greatest_wins)
        self._partials.append(_contest(worst, best, active[0], active[-1], positions, positions))

    def result(self) -> Interval:
        columns = (np.stack(column, -1) for column in zip(*self._partials, strict=True))
        *_, surely, possibly, first, last = _contest(*columns)
        first, last = np.where(possibly, first, -1), np.where(possibly, last, -1)
        return between(
            np.where(surely, first, np.minimum(first, -1)),
            np.where(surely, last, np.maximum(last, -1)),
        )


def _contest(
    worst: Array, best: Array, surely: Array, possibly: Array, first: Array, last: Array
) -> tuple[Array, ...]:
    """Reduce the entrants along the last axis to one, described in the same way."""
    lowest = np.iinfo(worst.dtype).min
    bar = worst.max(-1, keepdims=True, initial=lowest, where=surely)
    found = np.asarray(surely.any(-1, keepdims=True))
    earliest = (possibly & (best >= bar)).argmax(-1)
    beats = possibly & ((best > bar) | ~found)
    latest = np.maximum(
        (surely & (worst == bar)).argmax(-1),
        np.where(beats.any(-1), beats.shape[-1] - 1 - beats[..., ::-1].argmax(-1), 0),
    )
    return (
        bar[..., 0],
        best.max(-1, initial=lowest, where=possibly),
        found[..., 0],
        np.asarray(possibly.any(-1)),
        take_last(first, earliest),
        take_last(last, latest),
    )
