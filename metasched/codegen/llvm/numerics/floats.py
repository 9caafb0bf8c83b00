"""The float operations whose results are exact: extremes, floor division and modulo."""

import math

from metasched.codegen.llvm.numerics.routines import call_routine, repeat
from metasched.codegen.llvm.numerics.term import Term, where
from metasched.ir.dtypes import DType

_EXPONENT = 0x7FF << 52
_FRACTION = (1 << 52) - 1


def extreme(a: Term, b: Term, *, greatest: bool) -> Term:
    """The greater or the lesser, and NaN if either is."""
    if a.target_has("neon"):
        return a.intrinsic("maximum" if greatest else "minimum", b)
    if a.literal is not None:
        a, b = b, a
    result = a.at_least(b) if greatest else a.at_most(b)
    if b.literal is not None and not math.isnan(b.literal):
        return result
    if a.target_has("avx512f"):
        return where(b.is_nan(), b, result)
    # A true comparison is all ones, which is a NaN, and `or` is cheaper than a blend.
    bits = result.bits()
    return (bits | b.is_nan().convert("sext", bits.dtype)).as_float()


def modulo(a: Term, b: Term) -> Term:
    remainder = _truncated_remainder(a, b)
    return where(_signs_differ(remainder, b), remainder + b, remainder).intrinsic("copysign", b)


def floor_divide(a: Term, b: Term) -> Term:
    """NumPy's steps, rounding for rounding: 1 // 0.1 is 9, where floor(1 / 0.1) is 10."""
    remainder = _truncated_remainder(a, b)
    quotient = (a - remainder) / b
    quotient = where(_signs_differ(remainder, b), quotient - 1, quotient)
    whole = quotient.intrinsic("floor")
    whole = where(quotient - whole > 0.5, whole + 1, whole)
    plain = a / b
    return where(b.equals(0), plain, whole.intrinsic("copysign", plain))


def _signs_differ(remainder: Term, b: Term) -> Term:
    return remainder.differs(0) & ((remainder < 0) ^ (b < 0))


def _truncated_remainder(a: Term, b: Term) -> Term:
    """C's `fmod`, which is exact in any type that holds the operands."""
    if a.dtype is DType.FLOAT64:
        return call_routine(_long_division, a, b)
    wide = [x.convert("fpext", DType.FLOAT64) for x in (a, b)]
    return call_routine(_long_division, *wide).convert("fptrunc", a.dtype)


def _long_division(a: Term, b: Term) -> Term:
    """Each step takes 24 bits of the quotient, so one is nearly always enough."""
    a, divisor = a.frozen(), abs(b.frozen())
    normal = where(divisor < 1, divisor * 2.0**54, divisor)
    significand = ((normal.bits() & _FRACTION) | a.like(1).bits()).as_float()

    def step(rest: Term) -> tuple[Term]:
        scaled = divisor.at_least(significand * (rest.masked(_EXPONENT) * 2.0**-23))
        digit = (rest / scaled).intrinsic("floor")
        # Each half of the divisor times the digit is exact.
        upper = scaled.masked(-1 << 27)
        less = rest - digit * upper - digit * (scaled - upper)
        return (where(rest < divisor, rest, where(less < 0, less + scaled, less)),)

    defined = (abs(a) < math.inf) & (divisor > 0)
    (rest,) = repeat(step, [where(defined, abs(a), math.nan)], lambda rest: rest >= divisor)
    return rest.intrinsic("copysign", a)
