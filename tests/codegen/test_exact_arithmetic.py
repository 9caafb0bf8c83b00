"""Operations that have one right answer give NumPy's, bit for bit."""

import numpy as np
import pytest

from metasched.ir.dtypes import DType
from metasched.ir.operations import BITWISE, COMPARISONS, Op
from metasched.ir.reference.operations import operate
from support.elementwise import (
    FLOATS,
    INTEGERS,
    TARGETS,
    Case,
    assert_same_bits,
    edge_values,
    evaluate,
    operand_sets,
    random_bits,
)

UNARY = {Op.NEG, Op.ABS, Op.NOT, Op.SQRT, Op.FLOOR, Op.CEIL, Op.ROUND, Op.ISNAN}
ON_NUMBERS = {Op.ADD, Op.SUB, Op.MUL, Op.FLOORDIV, Op.MOD, Op.MIN, Op.MAX, Op.NEG, Op.ABS}
ON_INTEGERS = ON_NUMBERS | COMPARISONS | BITWISE | {Op.POW, Op.SHL, Op.SHR}
ON_FLOATS = ON_NUMBERS | COMPARISONS | UNARY - {Op.NOT} | {Op.DIV}

on_every_target = pytest.mark.parametrize("target", TARGETS)


def cases_of(ops, dtypes, lane_counts):
    return [
        Case(
            op,
            operand_sets(dtype, 1 if op in UNARY else 2),
            DType.BOOL if op in COMPARISONS or op is Op.ISNAN else dtype,
            lanes,
        )
        for op in sorted(ops)
        for dtype in dtypes
        for lanes in lane_counts
    ]


def check(cases, target):
    for case, actual in zip(cases, evaluate(cases, target), strict=True):
        with np.errstate(all="ignore"):
            expected = operate(case.op, case.dtype, *case.operands)
            if case.op in (Op.MIN, Op.MAX) and case.dtype.is_float:
                # Which of two zeros NumPy picks depends on the processor.
                actual, expected = actual + 0, expected + 0
        assert_same_bits(case, actual, expected)


@pytest.mark.large
@on_every_target
def test_integer_operations(target):
    check(cases_of(ON_INTEGERS, INTEGERS, [1, 8]), target)


@on_every_target
def test_float_operations(target):
    check(cases_of(ON_FLOATS, FLOATS, [1, 8]), target)


@on_every_target
def test_operations_on_conditions(target):
    check(cases_of(BITWISE | COMPARISONS | {Op.MIN, Op.MAX}, [DType.BOOL], [1, 8]), target)


@pytest.mark.parametrize("lanes", [2, 4, 16, 64])
def test_other_lane_counts(lanes):
    ops = {Op.FLOORDIV, Op.MOD, Op.MAX, Op.LT}
    cases = cases_of(ops, [DType.UINT8, DType.INT32, DType.FLOAT32], [lanes])
    check(cases + cases_of({Op.POW, Op.SHR}, [DType.INT16], [lanes]), "cpu")


@pytest.mark.large
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations_with_a_constant(dtype):
    (x,) = operand_sets(dtype, 1)
    low, high = dtype.limits
    numbers = sorted({n for n in (low, -7, -1, 0, 1, 3, 64, 128, high) if low <= n <= high})
    cases = [
        Case(op, (x, dtype.numpy.type(number)), dtype, lanes)
        for op in (Op.FLOORDIV, Op.MOD, Op.POW, Op.SHL, Op.SHR)
        for number in numbers
        for lanes in (1, 4)
    ]
    check(cases, "cpu")


@on_every_target
def test_extremes_with_a_constant_pass_nan_on(target):
    x = edge_values(DType.FLOAT32)
    cases = [
        Case(op, operands, DType.FLOAT32)
        for op in (Op.MIN, Op.MAX)
        for bound in np.float32([0, 6, -np.inf, np.nan])
        for operands in ((x, bound), (bound, x))
    ]
    check(cases, target)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_division_of_near_multiples(dtype):
    rng = np.random.default_rng(0)
    b = np.concatenate([rng.normal(size=20_000).astype(dtype.numpy), random_bits(dtype, 20_000)])
    with np.errstate(all="ignore"):
        multiples = b * np.floor(2 ** rng.uniform(0, 60, b.size)).astype(dtype.numpy)
        a = np.nextafter(multiples, multiples * rng.integers(0, 3, b.size).astype(dtype.numpy))
    check([Case(op, (a, b), dtype) for op in (Op.FLOORDIV, Op.MOD)], "cpu")


def test_select():
    condition = random_bits(DType.BOOL, 100, seed=2)
    cases = [
        Case(Op.SELECT, (condition, random_bits(dtype, 100), random_bits(dtype, 100, 1)), dtype, n)
        for dtype in DType
        for n in (1, 8)
    ]
    check(cases, "cpu")
