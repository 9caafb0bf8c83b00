"""The error of each transcendental function, in units in the last place, on every target."""

import itertools
import math

import mpmath
import numpy as np
import pytest

import metasched as ms
from metasched.ir.operations import Op
from metasched.ir.reference.operations import operate
from support.elementwise import FLOATS, TARGETS, Case, evaluate
from support.guarded import runnable_targets

# These are the bounds that docs/kernels.md states.
MOST_ULP = {
    Op.EXP: 1.5,
    Op.LOG: 1.5,
    Op.RSQRT: 1.5,
    Op.SIN: 1,
    Op.COS: 1,
    Op.ATAN: 2.5,
    Op.TANH: 3,
    Op.ERF: 1.5,
    Op.SIGMOID: 3,
    Op.POW: 1,
}
EXACT = {
    Op.RSQRT: lambda x: 1 / mpmath.sqrt(x),
    Op.SIGMOID: lambda x: 1 / (1 + mpmath.exp(-x)),
    Op.POW: mpmath.power,
}


def operands(op, dtype):
    rng, numpy = np.random.default_rng(0), dtype.numpy
    count = 1 << 17 if dtype.itemsize == 4 else 600
    reach = math.log(np.finfo(numpy).max)
    any_bits = rng.integers(0, 256, count * dtype.itemsize, "uint8").view(numpy)
    parts = [rng.uniform(-size, size, count).astype(numpy) for size in (1.1, 5, 1.17 * reach)]
    x = np.concatenate([*parts, any_bits[np.isfinite(any_bits)]])
    if op in (Op.SIN, Op.COS):  # Next to a root, the reduction must lose nothing.
        x = np.concatenate([x, (rng.integers(1, 1 << 20, count) * math.pi / 2).astype(numpy)])
    if op in (Op.LOG, Op.RSQRT, Op.POW):
        x = abs(x[x != 0])
    return (x, rng.uniform(-20, 20, x.size).astype(numpy)) if op is Op.POW else (x,)


def errors(op, dtype, arguments, results):
    info = np.finfo(dtype.numpy)
    if dtype.itemsize == 4:
        exact = operate(op, FLOATS[1], *(x.astype(float) for x in arguments))
        rounded, gaps = exact.astype(dtype.numpy), abs(results - exact)
    else:
        with mpmath.workprec(100):
            function = EXACT.get(op) or getattr(mpmath, op)
            limit = 1e4 if op in (Op.EXP, Op.SIGMOID, Op.TANH, Op.ERF) else math.inf
            exact = list(
                map(function, *(map(mpmath.mpf, x.clip(-limit, limit)) for x in arguments))
            )
            rounded = np.array(exact, float)
            gaps = np.array(
                [abs(a - b) for a, b in zip(results.tolist(), exact, strict=True)], float
            )
    in_ulp = gaps / np.spacing(np.minimum(abs(rounded), np.nextafter(info.max, 0)))
    return np.where(results == rounded, np.fmin(in_ulp, 0.5), in_ulp)


@pytest.mark.large
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_error_is_within_the_stated_bound(dtype, target):
    cases = [Case(op, operands(op, dtype), dtype) for op in MOST_ULP]
    with np.errstate(all="ignore"):
        for case, results in zip(cases, evaluate(cases, target), strict=True):
            worst = errors(case.op, dtype, case.operands, results).max()
            print(f"{case}: {worst:.2f} ulp")
            assert worst <= MOST_ULP[case.op], case


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_exponential_that_cannot_overflow_has_its_own_bound(dtype):
    (x,) = operands(Op.EXP, dtype)
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan], dtype.numpy)
    given = ms.placeholder((ms.dim("n", 64),), dtype.numpy)
    decay = ms.compute(given.shape, lambda i: ms.exp(-abs(given[i])))
    for target in runnable_targets():
        kernel = ms.compile(ms.Workload([given], [decay]), target)
        with np.errstate(all="ignore"):
            assert errors(Op.EXP, dtype, (-abs(x),), kernel(x)).max() <= 2.5
        np.testing.assert_equal(kernel(special), [1, 1, 0, 0, np.nan])


def test_a_result_does_not_depend_on_the_width_of_its_vector():
    for op in MOST_ULP:
        cases = [Case(op, operands(op, FLOATS[0]), FLOATS[0], lanes) for lanes in (1, 16)]
        np.testing.assert_equal(*evaluate(cases), str(op))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("lanes", [1, 16])
@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(dtype, lanes, target):
    info = np.finfo(dtype.numpy)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 1e3, info.max, np.inf, np.nan]
    values = np.array([sign * size for size in sizes for sign in (1, -1)], dtype.numpy)
    pairs = tuple(np.array(list(itertools.product(values, values))).T.copy())
    cases = [Case(op, pairs if op is Op.POW else (values,), dtype, lanes) for op in MOST_ULP]
    for case, results in zip(cases, evaluate(cases, target), strict=True):
        with np.errstate(all="ignore"):
            expected = operate(case.op, dtype, *case.operands)
        np.testing.assert_allclose(
            results, expected, 4 * info.eps, info.smallest_subnormal, err_msg=str(case)
        )
        numbers = ~np.isnan(expected)
        np.testing.assert_equal(
            np.signbit(results[numbers]), np.signbit(expected[numbers]), str(case)
        )
