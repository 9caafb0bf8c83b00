"""Sums and products of intervals, taken in any order.

In whatever order, n floats sum to within `n * u * sum(abs(terms))` of the true sum, where u is half
an ulp of 1. A kernel adds a long sum in blocks, so there n counts as `MOST_ROUNDINGS` at most.
Floats sum exactly if all are multiples of one power of two, the grain, and that many grains fit in
the significand.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from metasched.ir.dtypes import DType
from metasched.ir.reference.operations import Array
from metasched.ir.reference.products import compact, joint_shape, largest, sum_products
from metasched.ir.reference.semantics import Interval, Products
from metasched.ir.summation import MOST_ROUNDINGS
from metasched.runner.tolerance.factors import Rounding
from metasched.runner.tolerance.intervals import (
    Reduce,
    along_last_axis,
    between,
    choose,
    holds_zero,
    is_float,
    magnitude,
    unknown_where,
)

# Up to this many products with a NaN or an infinity among them are followed one by one.
_FOLLOWED_TERMS = 1 << 18


def roundoff(dtype: DType) -> float:
    """The relative error of one rounding, plus that of the float64 steps which bound it here."""
    return float(np.finfo(dtype.numpy).eps) / 2 + 2 * float(np.finfo(np.float64).eps)


def grain(x: Array) -> float:
    """The greatest power of two that divides every finite element."""
    if not is_float(x):
        return 1.0
    size = np.abs(compact(x)).ravel()
    bits = size.view(f"u{x.itemsize}")
    lowest = size - (bits & (bits - 1)).view(x.dtype)
    fraction = (1 << np.finfo(x.dtype).nmant) - 1
    lowest = np.where(bits & fraction, lowest, size)
    return float(lowest.min(initial=np.inf, where=lowest > 0))


class FloatSum:
    """Takes the terms part by part, and gives the interval of their sum.

    Each sum may have a `length` of its own. A `rounding` of the factors adds to the error.
    """

    def __init__(self, dtype: DType, length: Any, rounding: Rounding | None = None) -> None:
        self._dtype, self._length = dtype, length
        self._rounding, self._largest_term = rounding or Rounding(0), 1.0
        self._info = np.finfo(dtype.numpy)
        self._low: Any = 0.0
        self._high: Any = 0.0
        self._magnitude: Any = 0.0
        self._grain = 0 if rounding else math.inf
        self._additions = np.minimum(length, MOST_ROUNDINGS)
        self._multiplications = 0
        # This class adds in float64 and not in levels, so its own error grows with the length.
        self._parts = self._longest_product_sum = 0
        self._underflow = 0.0
        self._unknown: Any = False

    def add(self, terms: Interval, reduce: Reduce = along_last_axis) -> None:
        # NumPy adds pairwise only along a contiguous axis.
        totals = [
            reduce(np.add, np.ascontiguousarray(end, np.float64), np.float64) for end in terms
        ]
        self._parts += 1
        self._low, self._high = self._low + totals[0], self._high + totals[-1]
        sizes = magnitude(terms)
        if not np.isfinite(totals).all():
            sizes = magnitude(tuple(np.where(np.isfinite(end), end, 0) for end in terms))
        if self._rounding.least:
            self._largest_term = max(self._largest_term, float(np.max(sizes, initial=0)))
        self._magnitude = self._magnitude + reduce(np.add, sizes, np.float64)
        self._grain = min(self._grain, grain(terms[0])) if self._grain and len(terms) == 1 else 0

    def add_products(self, part: Products) -> bool:
        """False if these products must be followed term by term instead."""
        factors = part.factors
        sizes = [np.max([largest(end) for end in factor]) for factor in factors]
        if not np.isfinite(sizes).all():
            points = math.prod(joint_shape(*(factor[0].shape for factor in factors)))
            return points > _FOLLOWED_TERMS and self._add_finite_products(part)
        growth = math.prod(max(float(size), 1) for size in sizes)
        if growth * self._length > float(self._info.max) / 2:
            return False
        tiniest = float(self._info.smallest_subnormal)
        self._multiplications, self._parts = len(factors), self._parts + 1
        self._longest_product_sum = max(self._longest_product_sum, part.length)
        self._underflow = max(self._underflow, self._length * len(factors) * growth * tiniest)
        certain = all(len(factor) == 1 for factor in factors)
        grains = [grain(factor[0]) for factor in factors] if certain else [0.0]
        underflows = math.prod(min(each, 1) for each in grains) < tiniest
        self._grain = 0 if underflows else min(self._grain, math.prod(grains))

        def total(arrays: Sequence[Array], dtype: Any = np.float64) -> Array:
            return sum_products(arrays, part.rank, part.length, dtype)

        bound = math.prod(map(float, sizes))
        self._largest_term = max(self._largest_term, growth)
        radius: Any = 0.0
        if certain and self._is_exact(bound * self._length):
            centre = total([factor[0] for factor in factors], self._dtype.numpy)
            size: Any = bound * part.length
        else:
            middles = [np.add(f[0], f[1], dtype=float) / 2 if f[1:] else f[0] for f in factors]
            centre, size = total(middles), total([magnitude(factor) for factor in factors])
            if not certain:
                radius = np.maximum(size - total([np.abs(middle) for middle in middles]), 0)
        same = certain and self._low is self._high
        self._low = self._low + np.subtract(centre, radius, dtype=np.float64)
        self._high = self._low if same else self._high + np.add(centre, radius, dtype=np.float64)
        self._magnitude = self._magnitude + size
        return True

    def _add_finite_products(self, part: Products) -> bool:
        """Give up on the sums that count a NaN or an infinity, and keep the others fast."""
        finite = [np.isfinite(factor[0]) & np.isfinite(factor[-1]) for factor in part.factors]
        counted = [
            np.ones_like(mask) if is_float(factor[0]) else factor[-1]
            for factor, mask in zip(part.factors, finite, strict=True)
        ]
        usable = [a & b for a, b in zip(counted, finite, strict=True)]
        counts = [sum_products(masks, part.rank, part.length, float) for masks in (counted, usable)]
        self._unknown = self._unknown | (counts[0] != counts[1])
        factors = tuple(
            tuple(np.where(mask, end, end.dtype.type(0)) for end in factor)
            for factor, mask in zip(part.factors, finite, strict=True)
        )
        return self.add_products(Products(factors, part.rank, part.length))

    def _is_exact(self, size: Any) -> Any:
        return size <= self._grain * 2.0 ** (self._info.nmant + 1)

    def result(self) -> Interval:
        exact = self._is_exact(self._magnitude)
        kernels_error = (self._additions + self._multiplications) * roundoff(self._dtype)
        own_error = (self._longest_product_sum + self._parts) * float(np.finfo(np.float64).eps)
        allowance = (kernels_error + own_error) * self._magnitude + self._underflow
        if self._rounding.share:
            lost = self._rounding.least * self._largest_term * self._length
            allowance = allowance + self._rounding.share * self._magnitude + lost
        if self._grain and np.all(exact):
            result: Interval = (np.asarray(self._low, self._dtype.numpy),)
        else:
            allowance = np.where(exact & bool(self._grain), 0, allowance)
            ends = self._low - allowance, self._high + allowance
            result = between(*(np.asarray(end, self._dtype.numpy) for end in ends))
        may_overflow = ~np.less(self._magnitude + allowance, float(self._info.max))
        return unknown_where(may_overflow | self._unknown, result)


class FloatProduct:
    """Bounds every partial product too, since one order may overflow where another does not."""

    def __init__(self, dtype: DType, length: Any) -> None:
        self._dtype, self._length = dtype, length
        self._partials: list[list[Array]] = []

    def add(self, terms: Interval, reduce: Reduce = along_last_axis) -> None:
        high = magnitude(terms)
        low = np.where(holds_zero(terms), 0, np.minimum(np.abs(terms[0]), np.abs(terms[-1])))
        sign = np.where(terms[0] >= 0, 1, np.where(terms[-1] <= 0, -1, 0))
        columns = (low, high, np.minimum(low, 1), np.maximum(high, 1), sign)
        self._partials.append([reduce(np.multiply, x, np.float64) for x in columns])

    def result(self) -> Interval:
        low, high, least, greatest, sign = np.multiply.reduce(self._partials, 0)
        info = np.finfo(self._dtype.numpy)
        error = (1 + roundoff(self._dtype)) ** (self._length + 1)
        underflows = least / error < info.tiny
        lost = self._length * float(info.smallest_subnormal) * greatest
        high = (high + np.where(underflows, lost, 0)) * error
        low = np.where(underflows, 0, low / error)
        signed = np.where(sign > 0, low, -high), np.where(sign < 0, -low, high)
        ends = tuple(np.where(np.isnan(greatest), np.nan, end) for end in signed)
        result = between(*(np.asarray(end, self._dtype.numpy) for end in ends))
        return unknown_where(greatest * error >= info.max, result)


class IntegerTotal:
    """Wrapping arithmetic gives one answer in every order, so only uncertain terms matter."""

    def __init__(self, dtype: DType, ufunc: np.ufunc) -> None:
        self._dtype, self._ufunc = dtype, ufunc
        self._totals: list[Array] = []
        self._width: Any = 0.0

    def add(self, terms: Interval, reduce: Reduce = along_last_axis) -> None:
        self._totals.append(reduce(self._ufunc, terms[0], self._dtype.numpy))
        if len(terms) > 1:
            widths = np.subtract(terms[1], terms[0], dtype=np.int64).view(np.uint64)
            self._width = self._width + reduce(np.add, widths, np.float64)

    def result(self) -> Interval:
        dtype = self._dtype.numpy
        low = np.asarray(self._ufunc.reduce(self._totals, 0, dtype))
        fits = self._width == 0
        if self._ufunc is np.add:
            fits |= (self._width < 1 << 53) & (low + self._width < self._dtype.limits[1] * 0.99)
        high = low + np.where(fits, self._width, 0).astype(dtype)
        whole_range = tuple(np.asarray(end, dtype) for end in self._dtype.limits)
        return between(*choose(fits, (low, high), whole_range))
