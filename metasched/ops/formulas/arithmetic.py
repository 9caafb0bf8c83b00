"""Functions of single elements that the language lacks."""

import math

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import cos, log, sin, where


def truncated_quotient(a: Expr, b: Expr) -> Expr:
    """`a / b`. As in C, integers round towards zero."""
    if a.dtype.is_float:
        return a / b
    is_negative, is_inexact = (a < 0) != (b < 0), a % b != 0
    return a // b + (is_negative & is_inexact).astype(a.dtype)


def truncated_remainder(a: Expr, b: Expr) -> Expr:
    """As C's `fmod` and `%`, it has the sign of `a`."""
    if not a.dtype.is_float:
        return a - truncated_quotient(a, b) * b
    magnitude = abs(a) % abs(b)
    of_zero = a * (magnitude + 1)  # It keeps the zero's sign, and is NaN if the magnitude is.
    return where(a == 0, of_zero, where(a < 0, -magnitude, magnitude))


def log_of_one_plus(x: Expr) -> Expr:
    """The quotient makes up for the rounding of the sum."""
    rounded = 1 + x
    return where((rounded == 1) | (x == math.inf), x, log(rounded) * (x / (rounded - 1)))


def sign(x: Expr) -> Expr:
    """A zero or a NaN stays as it is."""
    return where(x > 0, 1, where(x < 0, -1, x.astype(DType.FLOAT32)))


def tan(x: Expr) -> Expr:
    return sin(x) / cos(x)


def is_infinite(x: Expr, *, negative: bool = True, positive: bool = True) -> Expr:
    return (x == -math.inf) & negative | (x == math.inf) & positive
