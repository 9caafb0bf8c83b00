"""exp, log, and the functions made from them, as polynomials on whole vectors."""

import math
from typing import NamedTuple

from metasched.codegen.llvm.numerics.routines import call_libm
from metasched.codegen.llvm.numerics.term import Term, where
from metasched.ir.dtypes import DType


class _Format(NamedTuple):
    """`ln2` is in two parts, of which the first times any exponent is exact."""

    fraction_bits: int
    bias: int
    ln2: tuple[float, float]
    exp_range: tuple[float, float]
    exp_tail: tuple[float, ...]
    short_exp: tuple[float, ...]
    log_terms: int

    @property
    def rounder(self) -> float:
        """Adding this leaves no bits for a fraction, so the low bits hold the rounded number."""
        return 1.5 * (1 << self.fraction_bits)


_FORMATS = {
    DType.FLOAT32: _Format(
        23,
        127,
        (0.693359375, math.log(2) - 0.693359375),
        (-104.0, 89.0),
        # A minimax fit of (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2.
        (0.5, 0.16666543, 0.0416662821, 0.00836658251, 0.00139464453),
        # One of exp(r) itself, with a term less.
        (1, 0.99999946, 0.4999914, 0.16668111, 0.041899107, 0.008265924),
        4,
    ),
    DType.FLOAT64: _Format(
        52,
        1023,
        (0.6931471803691238, 1.9082149292705877e-10),
        (-746.0, 710.0),
        tuple(1 / math.factorial(n) for n in range(2, 14)),
        tuple(1 / math.factorial(n) for n in range(14)),
        10,
    ),
}
# Minimax fits: of erf(x) / x - 1 in x^2 below 1, and of log(erfc(x)) in x - 1 from 1 to 4.
_ERF_NEAR = (
    0.128379166,
    -0.376126271,
    0.112836002,
    -0.0268544446,
    0.00518953534,
    -0.000802084128,
    7.88911954e-05,
)
_ERF_FAR = (
    -1.84960553,
    -2.63896555,
    -0.843135362,
    -0.0414245796,
    0.00974940197,
    -0.00171366232,
    0.00015424171,
)


def _remainder(x: Term, bias: int) -> tuple[Term, Term, Term]:
    """A float with `n + bias` in its low bits, `n` itself, and a small `r`: `x = n ln(2) + r`."""
    form = _FORMATS[x.dtype]
    shifted = x.times_plus(1 / math.log(2), form.rounder + bias)
    whole = shifted - (form.rounder + bias)
    r = whole.times_plus(-form.ln2[1], whole.times_plus(-form.ln2[0], x))
    return shifted, whole, r


def _reduced(x: Term, bias: int = 0) -> tuple[Term, Term, Term]:
    """`n + bias` as an integer, `n` as a float, and a small `q`: `exp(x) = 2^n * (1 + q)`."""
    form = _FORMATS[x.dtype]
    shifted, whole, r = _remainder(x, bias)
    q = (r * r).times_plus(r.polynomial(form.exp_tail), r)
    return shifted.bits() - x.like(form.rounder).bits(), whole, q


def _power_of_two(n: Term, form: _Format) -> Term:
    return ((n + form.bias) << form.fraction_bits).as_float()


def exp(x: Term) -> Term:
    form = _FORMATS[x.dtype]
    clamped = x.at_least(form.exp_range[0]).at_most(form.exp_range[1])
    biased, whole, q = _reduced(clamped, 2 * form.bias)
    if x.target_has("avx512f") and x.dtype is DType.FLOAT32 and x.lanes == 16:
        # One instruction for the steps below, with the same bits.
        name, result = "llvm.x86.avx512.mask.scalef.ps.512", x.value.type
        return x.emit(f"call {result} @{name}({q + 1}, {whole}, {result} poison, i16 -1, i32 4)")
    # Scaling in two steps reaches subnormal results, and the largest ones.
    # The scales' exponents are the halves of `n`, rounded down and up.
    half = biased << (form.fraction_bits - 1)
    lower = half & (-1 << form.fraction_bits)
    scale = lower.as_float()
    return q.times_plus(scale, scale) * (half + (half - lower)).as_float()


def exp_of_nonpositive(x: Term) -> Term:
    """It cannot overflow, so the polynomial can hold one of the two scales that `exp` needs."""
    form = _FORMATS[x.dtype]
    headroom = form.fraction_bits + 1
    bias = form.bias + headroom
    # At this clamp the scale is 0, which spares a mask's `-inf` the slow path of an underflow.
    shifted, _, r = _remainder(x.at_least(-bias * math.log(2)), bias)
    lowered = r.polynomial([each * 2.0**-headroom for each in form.short_exp])
    return lowered * (shifted.bits() << form.fraction_bits).as_float()


def log(x: Term) -> Term:
    form = _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = where(subnormal, x * 2.0**form.fraction_bits, x).bits()
    # x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    n = (bits - x.like(math.sqrt(0.5)).bits()) >> form.fraction_bits
    f = (bits - (n << form.fraction_bits)).as_float() - 1
    n = where(subnormal, n - form.fraction_bits, n)
    narrow = n if n.dtype is DType.INT32 else n.convert("trunc", DType.INT32)
    whole = narrow.convert("sitofp", x.dtype)
    # log(1 + f) = 2 * atanh(s), and 2 * s = f - s * f.
    s = f / (f + 2)
    square = s * s
    series = square * square.polynomial([2 / (2 * k + 3) for k in range(form.log_terms)])
    small = whole.times_plus(form.ln2[1], s * (series - f))
    result = whole.times_plus(form.ln2[0], small + f)
    special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def tanh(x: Term) -> Term:
    n, _, q = _reduced(abs(x).at_most(20) * 2)
    scale = _power_of_two(n, _FORMATS[x.dtype])
    grown = q.times_plus(scale, scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def sigmoid(x: Term) -> Term:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (small + 1)


def erf(x: Term) -> Term:
    if x.dtype is DType.FLOAT64:
        return call_libm("erf", x)
    size = abs(x).at_most(4)
    near = size.times_plus((size * size).polynomial(_ERF_NEAR), size)
    n, _, q = _reduced((size - 1).polynomial(_ERF_FAR))
    scale = _power_of_two(n, _FORMATS[x.dtype])
    return where(size < 1, near, 1 - q.times_plus(scale, scale)).intrinsic("copysign", x)


def power(x: Term, y: Term) -> Term:
    if x.dtype is DType.FLOAT64:
        return call_libm("pow", x, y)
    # The logarithm's error is multiplied by up to 104, which float64 absorbs.
    base, exponent = (each.convert("fpext", DType.FLOAT64) for each in (abs(x), y))
    size = exp(exponent * log(base)).convert("fptrunc", x.dtype)
    size = where(abs(x).equals(1) & ~y.is_nan(), 1, size)
    is_whole = y.intrinsic("floor").equals(y)
    is_odd = is_whole & (y * 0.5).intrinsic("floor").differs(y * 0.5)
    result = where(is_odd, size.intrinsic("copysign", x), size)
    result = where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return where(y.equals(0) | x.equals(1), 1, result)
