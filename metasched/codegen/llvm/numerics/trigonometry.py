"""sin and cos. float32 is computed in float64; huge angles and float64 go to the C library."""

import math

from metasched.codegen.llvm.numerics.routines import call_libm, call_routine
from metasched.codegen.llvm.numerics.term import Term, where
from metasched.ir.dtypes import DType

# Pi in two parts. Below the largest angle, the first times the count of half turns is exact.
_PI = (round(math.pi * 2**29) / 2**29, math.pi - round(math.pi * 2**29) / 2**29 + math.sin(math.pi))
_LARGEST_ANGLE = 2.0**20
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]


def sin(x: Term) -> Term:
    return call_libm("sin", x) if x.dtype is DType.FLOAT64 else call_routine(_sin, x, inline=True)


def cos(x: Term) -> Term:
    return call_libm("cos", x) if x.dtype is DType.FLOAT64 else call_routine(_cos, x, inline=True)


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
