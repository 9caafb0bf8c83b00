"""sin, cos and atan.

sin and cos compute float32 in float64, and leave huge angles and float64 to the C library.
"""

import math

from metasched.codegen.llvm.numerics.routines import call_libm, call_routine
from metasched.codegen.llvm.numerics.term import Term, where
from metasched.ir.dtypes import DType

# Pi in two parts. Below the largest angle, the first times the count of half turns is exact.
_PI = (round(math.pi * 2**29) / 2**29, math.pi - round(math.pi * 2**29) / 2**29 + math.sin(math.pi))
_LARGEST_ANGLE = 2.0**20
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
# Chebyshev fits of (atan(t) / t - 1) / t^2 in t^2, for t up to 1.
_ATAN_TAILS = {
    DType.FLOAT32: (
        -0.3333333, 0.1999974, -0.14278568, 0.110337645, -0.0865688, 0.06250169, -0.03587154,
        0.013507771, -0.0023869972,
    ),
    DType.FLOAT64: (
        -0.3333333333333333, 0.19999999999999554, -0.14285714285648404, 0.11111111107234799,
        -0.09090908969557403, 0.07692305354678655, -0.06666636435777692, 0.05882074956371294,
        -0.05261265735709454, 0.04752086773576656, -0.04308119655330471, 0.03872640214042632,
        -0.033750132001619734, 0.027567942297344678, -0.020238706986393514, 0.012756172907694298,
        -0.006575683344151699, 0.002622977891906089, -0.0007518472526973822,
        0.0001368724853148122, -1.1832505417555692e-05,
    ),
}  # fmt: skip


def sin(x: Term) -> Term:
    return call_libm("sin", x) if x.dtype is DType.FLOAT64 else call_routine(_sin, x, inline=True)


def cos(x: Term) -> Term:
    return call_libm("cos", x) if x.dtype is DType.FLOAT64 else call_routine(_cos, x, inline=True)


def atan(x: Term) -> Term:
    """Beyond 1, it is `pi / 2 - atan(1 / x)`."""
    size = abs(x)
    is_steep = size > 1
    slope = where(is_steep, 1 / size, size)
    square = slope * slope
    angle = (slope * square).times_plus(square.polynomial(_ATAN_TAILS[x.dtype]), slope)
    return where(is_steep, math.pi / 2 - angle, angle).intrinsic("copysign", x)


def _sin(x: Term) -> Term:
    return _with_huge_angles("sin", x, where(x.equals(0), x, _shifted_sine(x, 0)))


def _cos(x: Term) -> Term:
    return _with_huge_angles("cos", x, _shifted_sine(x, 0.5))


def _shifted_sine(x: Term, half_turns: float) -> Term:
    """`sin(x + half_turns * pi)`."""
    angle = x.convert("fpext", DType.FLOAT64)
    magic = angle.like(1.5 * 2**52)
    shifted = angle.times_plus(1 / math.pi, half_turns) + magic
    turns = shifted - magic - half_turns
    r = turns.times_plus(-_PI[1], turns.times_plus(-_PI[0], angle))
    value = r * (r * r).polynomial(_SINE)
    return (value.bits() ^ (shifted.bits() << 63)).as_float().convert("fptrunc", x.dtype)


def _with_huge_angles(name: str, x: Term, usual: Term) -> Term:
    function, huge = x.function, abs(x.frozen()) > _LARGEST_ANGLE
    before, slow, after = function.block, function.fresh("slow"), function.fresh("after")
    function.line(f"br {huge.any_lane()}, label %{slow}, label %{after}")
    function.start_block(slow)
    exact = call_libm(name, x.convert("fpext", DType.FLOAT64)).convert("fptrunc", x.dtype)
    mixed = where(huge, exact, usual)
    function.line(f"br label %{after}")
    function.start_block(after)
    return x.emit(
        f"phi {x.value.type} [{usual.value.ref}, %{before}], [{mixed.value.ref}, %{slow}]"
    )
