"""Integer division, shifts and powers, defined for every input as NumPy defines them."""

from metasched.codegen.llvm.numerics.routines import call_routine, repeat
from metasched.codegen.llvm.numerics.term import Term, where
from metasched.ir.dtypes import DType


def floor_divide(a: Term, b: Term) -> Term:
    divisor = b.literal
    if isinstance(divisor, int) and divisor > 0:
        return _divide_by_positive(a, divisor)
    if a.lanes > 1 and a.width < 64:
        return _divide_as_floats(a, b)
    a, b = a.frozen(), b.frozen()
    if not a.is_signed:
        return where(b.equals(0), 0, a / b.at_least(1))
    # The processor traps on 0, and on -1 under the least integer. Both multiply instead.
    traps = (b + 1).compare("ule", 1)
    safe = where(traps, 1, b)
    remainder = a.apply("srem", safe)
    rounded_up = remainder.differs(0) & ((remainder ^ b) < 0)
    return where(traps, a * b, a / safe + rounded_up.convert("sext", a.dtype))


def modulo(a: Term, b: Term) -> Term:
    divisor = b.literal
    if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
        return a & (divisor - 1)
    return where(b.equals(0), 0, a - floor_divide(a, b) * b)


def _divide_by_positive(a: Term, divisor: int) -> Term:
    if divisor.bit_count() == 1:
        return a >> (divisor.bit_length() - 1)
    if not a.is_signed:
        return a / divisor
    # For negative a, a // d is ~(~a // d).
    sign = a >> (a.width - 1)
    return (a ^ sign).apply("udiv", divisor) ^ sign


def _divide_as_floats(a: Term, b: Term) -> Term:
    """Vectors have no integer division. A float that holds both numbers floors to the same."""
    real = DType.FLOAT64 if a.width == 32 else DType.FLOAT32
    widen = "sitofp" if a.is_signed else "uitofp"
    quotient = (a.convert(widen, real) / b.convert(widen, real)).intrinsic("floor")
    if a.dtype is DType.UINT32:
        return where(b.equals(0), 0, quotient.convert("fptoui", a.dtype))
    whole = quotient.convert("fptosi", DType.INT32)
    if a.width < 32:
        return where(b.equals(0), 0, whole.convert("trunc", a.dtype))
    return where((b + 1).compare("ule", 1), a * b, whole)


def shift_left(a: Term, count: Term) -> Term:
    return where(count.compare("ult", a.width), a << count, 0)


def shift_right(a: Term, count: Term) -> Term:
    if a.is_signed:
        return a >> count.intrinsic("umin", a.width - 1)
    return where(count < a.width, a >> count, 0)


def power(base: Term, exponent: Term) -> Term:
    count = exponent.literal
    if not isinstance(count, int) or count < 0:
        return call_routine(_integer_power, base, exponent)
    result = base.like(1)
    for digit in f"{count:b}":
        result = result * result * base if digit == "1" else result * result
    return result


def _integer_power(base: Term, exponent: Term) -> Term:
    """A negative power truncates: it is 0 unless the base is 1 or -1."""

    def step(result: Term, square: Term, rest: Term) -> tuple[Term, Term, Term]:
        return where((rest & 1).equals(0), result, result * square), square * square, rest >> 1

    exponent = exponent.frozen()
    negative = exponent < 0
    start = (base.like(1), base, where(negative, exponent & 1, exponent))
    result, _, _ = repeat(step, start, lambda result, square, rest: rest.differs(0))
    return where(negative & abs(base).differs(1), 0, result)
