"""The arithmetic of intervals, in the form that the reference's walk asks for."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call
from metasched.ir.reference.exact import Exact, identities
from metasched.ir.reference.prefixes import Prefixes
from metasched.ir.reference.semantics import Interval, Products, Steps, Terms
from metasched.ir.tensor import Reduction, ReductionKind, Tensor
from metasched.runner.tolerance.drift import tolerated_steps
from metasched.runner.tolerance.elementwise import apply
from metasched.runner.tolerance.extremes import Extreme, Winner
from metasched.runner.tolerance.factors import Rounding
from metasched.runner.tolerance.intervals import choose, hull, is_point, select
from metasched.runner.tolerance.rankings import rank_intervals
from metasched.runner.tolerance.reducers import CustomTotal
from metasched.runner.tolerance.sums import FloatProduct, FloatSum, IntegerTotal


class _Uncertain(Exception):
    """A factor of an integer sum of products is not known exactly."""


class Tolerant:
    def __init__(self, roundings: Mapping[Reduction, Rounding] | None = None) -> None:
        self._roundings = roundings or {}

    def call(self, node: Call, operands: Sequence[Interval]) -> Interval:
        return apply(node, operands)

    def gather(self, source: Interval, indices: Sequence[Interval]) -> Interval:
        found = tuple(end[tuple(index[0] for index in indices)] for end in source)
        certain = functools.reduce(np.logical_and, map(is_point, indices))
        if certain.all():
            return found
        anywhere = hull([np.asarray(source[0].min()), np.asarray(np.fmax.reduce(source[-1], None))])
        return choose(certain, found, anywhere)

    def fold(self, reduction: Reduction, parts: Iterable[Terms], length: int) -> Sequence[Interval]:
        if reduction.combiner:
            custom = CustomTotal(self, reduction.combiner, length)
            for part in parts:
                custom.add(_counted(reduction, part))
            return custom.result()
        dtype, rounding = reduction.values[0].dtype, self._roundings.get(reduction)
        total = (
            FloatSum(dtype, length, rounding) if rounding else _total(reduction.kind, dtype, length)
        )
        winner = Winner(reduction.kind is ReductionKind.ARGMAX)
        for part in parts:
            total.add(_counted(reduction, part)[0])
            if part.positions is not None:
                winner.add(part.values[0], part.active, part.positions)
        return [winner.result(), total.result()] if reduction.dtypes[1:] else [total.result()]

    def scan(self, reduction: Reduction, terms: Terms, prefixes: Prefixes) -> Sequence[Interval]:
        counted = _counted(reduction, terms)
        lengths = prefixes.lengths(counted[0][0].shape)
        if reduction.combiner:
            return CustomTotal(self, reduction.combiner, lengths).of_prefixes(counted, prefixes)
        total = _total(reduction.kind, reduction.values[0].dtype, lengths)
        total.add(counted[0], prefixes.reduce)
        return [total.result()]

    def contract(
        self, reduction: Reduction, parts: Iterable[Products], length: int
    ) -> Interval | None:
        if (dtype := reduction.values[0].dtype).is_float:
            total = FloatSum(dtype, length, self._roundings.get(reduction))
            return total.result() if all(map(total.add_products, parts)) else None
        try:
            return Exact().contract(reduction, map(_certain, parts), length)
        except _Uncertain:
            return None

    def follow(self, steps: Steps) -> Iterator[Mapping[Tensor, Interval]]:
        return tolerated_steps(steps)

    def rank(self, terms: Interval, largest: bool) -> Sequence[Interval]:
        return rank_intervals(terms, largest)


def _total(
    kind: ReductionKind, dtype: DType, length: Any
) -> FloatSum | FloatProduct | IntegerTotal | Extreme:
    if kind is ReductionKind.SUM:
        return FloatSum(dtype, length) if dtype.is_float else IntegerTotal(dtype, np.add)
    if kind is ReductionKind.PROD:
        return FloatProduct(dtype, length) if dtype.is_float else IntegerTotal(dtype, np.multiply)
    return Extreme(np.maximum if kind in (ReductionKind.MAX, ReductionKind.ARGMAX) else np.minimum)


def _counted(reduction: Reduction, part: Terms) -> Sequence[Interval]:
    if part.active is None:
        return part.values
    pairs = zip(part.values, identities(reduction), strict=True)
    return [select(part.active, value, (identity,)) for value, identity in pairs]


def _certain(part: Products) -> Products:
    if any(len(factor) > 1 for factor in part.factors):
        raise _Uncertain
    return part
