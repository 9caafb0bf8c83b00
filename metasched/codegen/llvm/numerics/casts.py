"""Conversions between all data types. Each rounds once; a float saturates to an integer."""

import math

from metasched.codegen.llvm.builder import mangled, type_name
from metasched.codegen.llvm.numerics.term import Term, where
from metasched.ir.dtypes import DType

# Adding this to a whole float64 below 2**51 leaves the number in the low bits.
_INTEGER_SHIFT = 1.5 * 2.0**52
# Exponent biases differ by 112 between float32 and float16.
_REBIAS = 112 << 23


def cast(x: Term, dtype: DType) -> Term:
    if x.dtype is dtype:
        return x
    if x.dtype is DType.FLOAT16:
        return cast(_from_float16(x), dtype)
    if x.dtype is DType.BFLOAT16:
        return cast((x.convert("zext", DType.INT32) << 16).as_float(), dtype)
    if dtype is DType.BOOL:
        return x.differs(0)
    if dtype is DType.FLOAT16:
        # An integer that float32 would round is far past the greatest float16.
        return _to_float16(_to_odd_float32(x) if x.dtype.is_float else cast(x, DType.FLOAT32))
    if dtype is DType.BFLOAT16:
        return _to_bfloat16(_to_odd_float32(x))
    if not x.dtype.is_float:
        return _integer_to_float(x, dtype) if dtype.is_float else _resize(x, dtype)
    if dtype.is_float:
        return x.convert("fpext" if dtype is DType.FLOAT64 else "fptrunc", dtype)
    return _saturate(x, dtype)


def _resize(x: Term, dtype: DType) -> Term:
    if x.width == 8 * dtype.itemsize:
        return x.viewed_as(dtype)
    if x.width > 8 * dtype.itemsize:
        return x.convert("trunc", dtype)
    return x.convert("sext" if x.is_signed else "zext", dtype)


def _lacks_int64_conversions(x: Term) -> bool:
    """Here LLVM would convert lane by lane."""
    return x.lanes > 1 and not x.target_has("avx512dq", "neon")


def _integer_to_float(x: Term, dtype: DType) -> Term:
    if x.width == 64 and x.lanes > 1 and not x.target_has("avx512dq"):
        if dtype is DType.FLOAT32:
            return cast(cast(_to_odd_53_bits(x), DType.FLOAT64), dtype)
        if x.is_signed and _lacks_int64_conversions(x):
            return _join_halves(x)
    return x.convert("sitofp" if x.is_signed else "uitofp", dtype)


def _join_halves(x: Term) -> Term:
    """Each half of an int64 goes into the fraction of a float64; only their sum is rounded."""
    upper = (x.apply("lshr", 32) ^ ((1023 + 84) << 52 | 1 << 31)).as_float()
    lower = ((x & 0xFFFF_FFFF) | (1023 + 52) << 52).as_float()
    return upper - (2.0**84 + 2.0**63 + 2.0**52) + lower


def _saturate(x: Term, dtype: DType) -> Term:
    name = "fptosi" if dtype.is_signed else "fptoui"
    if x.target_has("neon"):
        suffix = f"{mangled(dtype, x.lanes)}.{mangled(x.dtype, x.lanes)}"
        return x.emit(f"call {type_name(dtype, x.lanes)} @llvm.{name}.sat.{suffix}({x})", dtype)
    low, high = dtype.limits
    # With a limit of 0, one comparison deals with NaN too.
    raised = where(x.is_nan(), 0, x.at_least(low)) if low else where(x > 0, x, 0)
    if dtype.itemsize < x.dtype.itemsize:
        if dtype is DType.UINT32:
            return raised.at_most(high).convert(name, dtype)
        return cast(raised.at_most(high).convert("fptosi", DType.INT32), dtype)
    # The float type cannot hold `high`, so it is chosen after the conversion.
    if dtype.itemsize == 8 and _lacks_int64_conversions(x):
        whole = _split_halves(cast(raised.intrinsic("trunc"), DType.FLOAT64)).viewed_as(dtype)
    else:
        whole = raised.convert(name, dtype)
    return where(x >= high + 1, high, whole)


def _split_halves(whole: Term) -> Term:
    upper = (whole * 2.0**-32).intrinsic("floor")
    lower = whole - upper * 2.0**32
    return ((upper + _INTEGER_SHIFT).bits() << 32) | ((lower + _INTEGER_SHIFT).bits() & 0xFFFF_FFFF)


def _to_odd_53_bits(x: Term) -> Term:
    """An integer that float64 holds exactly, and that rounds to any shorter float as `x` does."""
    sticky = (x | ((x & 0x7FF) + 0x7FF)) & ~0x7FF
    excess = (x + (1 << 53)).apply("lshr", 54) if x.is_signed else x >> 53
    return where(excess.equals(0), x, sticky)


def _to_odd_float32(x: Term) -> Term:
    """Truncate, and set the last bit if any was lost, so that a second rounding does no harm."""
    if x.dtype is DType.FLOAT32 or x.width < 32:
        return cast(x, DType.FLOAT32)
    wide = cast(_to_odd_53_bits(x) if x.dtype.is_integer and x.width == 64 else x, DType.FLOAT64)
    nearest = cast(wide, DType.FLOAT32)
    back = cast(nearest, DType.FLOAT64)
    truncated = nearest.bits() - cast(abs(back) > abs(wide), DType.INT32)
    return (truncated | cast(back.compare("one", wide), DType.INT32)).as_float()


def _to_bfloat16(x: Term) -> Term:
    bits = x.bits()
    rounded = where(x.is_nan(), bits | 1 << 22, bits + 0x7FFF + ((bits >> 16) & 1))
    return (rounded >> 16).convert("trunc", DType.BFLOAT16)


def _half_type(lanes: int) -> str:
    return "half" if lanes == 1 else f"<{lanes} x half>"


def _to_float16(x: Term) -> Term:
    if x.target_has("f16c", "neon"):
        # Unfenced, LLVM moves the operation before this into half precision, where it may fuse
        # with the next and skip the rounding, or need a library.
        half = _half_type(x.lanes)
        narrow = x.function.assign(f"fptrunc {x.intrinsic('arithmetic.fence')} to {half}")
        bits_type = type_name(DType.FLOAT16, x.lanes)
        return x.emit(f"bitcast {half} {narrow} to {bits_type}", DType.FLOAT16)
    size = abs(x).at_most(65536)
    bits = size.bits()
    normal = (bits + (0xFFF - _REBIAS) + ((bits >> 13) & 1)) >> 13
    # The last place of 0.5 is the least float16, so the addition does the rounding.
    subnormal = (size + 0.5).bits() & 0x7FF
    magnitude = where(x.is_nan(), 0x7E00, where(size < 2.0**-14, subnormal, normal))
    return (magnitude | ((x.bits() >> 16) & 0x8000)).convert("trunc", DType.FLOAT16)


def _from_float16(x: Term) -> Term:
    if x.target_has("f16c", "neon"):
        half = _half_type(x.lanes)
        narrow = x.function.assign(f"bitcast {x} to {half}")
        wide_type = type_name(DType.FLOAT32, x.lanes)
        wide = x.emit(f"fpext {half} {narrow} to {wide_type}", DType.FLOAT32)
        return wide.intrinsic("arithmetic.fence")
    bits = x.convert("sext", DType.INT32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    subnormal = magnitude.convert("sitofp", DType.FLOAT32) * 2.0**-24
    special = normal | subnormal.like(math.inf).bits()
    size = where(magnitude < 0x400, subnormal.bits(), where(magnitude < 0x7C00, normal, special))
    return (size | (bits & -(1 << 31))).as_float()
