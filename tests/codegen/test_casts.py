"""Every cast against exact arithmetic."""

import math
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np
import pytest

from metasched.ir.dtypes import DType
from metasched.ir.operations import Op
from support.elementwise import TARGETS, Case, assert_same_bits, edge_values, evaluate, random_bits

HALVES = [DType.FLOAT16, DType.BFLOAT16]


@cache
def inputs(dtype):
    """Edge values, and those at and beside the limits and the ties of every narrower type."""
    if dtype is DType.BOOL:
        return edge_values(dtype)
    if dtype in HALVES:
        with np.errstate(over="ignore"):
            return inputs(DType.FLOAT32).astype(dtype.numpy)
    exponents = [-150, -149, -134, -133, -25, -24, -15, -14]
    exponents += [0, 7, 8, 15, 16, 30, 31, 32, 53, 62, 63, 64, 127]
    ties = [1 + Fraction(odd, 2**bits) for bits in (8, 11, 24, 53) for odd in (1, 3)]
    ties += [1, Fraction(3, 2), 2 - Fraction(1, 2**8), 2 - Fraction(1, 2**11)]
    centres = [sign * tie * Fraction(2) ** e for e in exponents for tie in ties for sign in (1, -1)]
    if dtype.is_float:
        near = np.array(centres, np.float64).astype(dtype.numpy)
        near = np.concatenate([near, np.nextafter(near, 0), np.nextafter(near, near * np.inf)])
    else:
        numbers = {dtype.wrap(int(centre) + step) for centre in centres for step in (-1, 0, 1)}
        near = np.array(sorted(numbers), dtype.numpy)
    shrunk = random_bits(DType.INT64, 128) >> np.arange(128) % 64
    return np.concatenate(
        [edge_values(dtype), near, shrunk.astype(dtype.numpy), random_bits(dtype, 200)]
    )


def exact_cast(number, dtype):
    if dtype is DType.BOOL:
        return number != 0
    if dtype.is_integer and not isinstance(number, float):
        return dtype.wrap(number)
    if dtype.is_integer:
        low, high = dtype.limits
        return 0 if math.isnan(number) else int(min(max(number, low), high))
    if number == 0 or not math.isfinite(number):
        return number
    info = ml_dtypes.finfo(dtype.numpy)
    place = Fraction(2) ** (max(math.frexp(number)[1] - 1, info.minexp) - info.nmant)
    size = round(abs(Fraction(number)) / place) * place
    return math.copysign(math.inf if size > float(info.max) else size, number)


@cache
def expected(source, dtype):
    return np.array([exact_cast(number, dtype) for number in inputs(source).tolist()], dtype.numpy)


@pytest.mark.large
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("lanes", [1, 8])
def test_every_pair_of_types(target, lanes):
    pairs = [(source, dtype) for source in DType for dtype in DType]
    cases = [Case(Op.CAST, (inputs(source),), dtype, lanes) for source, dtype in pairs]
    for pair, case, actual in zip(pairs, cases, evaluate(cases, target), strict=True):
        assert_same_bits(case, actual, expected(*pair))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", TARGETS)
def test_every_16_bit_float_and_the_ties_between_them(target):
    cases = []
    for dtype in HALVES:
        narrow = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)
        wide = narrow.astype(np.float32)
        ties = (wide[:-1] / 2 + wide[1:] / 2).view(np.uint32)
        around = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
        cases += [
            Case(Op.CAST, (narrow,), DType.FLOAT32, 16),
            Case(Op.CAST, (np.concatenate([wide, around]),), dtype, 2),
        ]
    for case, actual in zip(cases, evaluate(cases, target), strict=True):
        assert_same_bits(case, actual, case.operands[0].astype(case.dtype.numpy))
