"""Elementwise operations as CUDA C++, defined for every input. Helpers are in `prelude.cuh`."""

import math
from collections.abc import Sequence

import numpy as np

from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Const, Linear, Node
from metasched.ir.operations import Op

C_TYPES = {
    DType.BOOL: "bool",
    DType.INT8: "signed char",
    DType.UINT8: "unsigned char",
    DType.INT16: "short",
    DType.UINT16: "unsigned short",
    DType.INT32: "int",
    DType.UINT32: "unsigned",
    DType.INT64: "long long",
    DType.UINT64: "unsigned long long",
    DType.FLOAT16: "unsigned short",
    DType.BFLOAT16: "unsigned short",
    DType.FLOAT32: "float",
    DType.FLOAT64: "double",
}
_SUFFIXES = {"long long": "LL", "unsigned": "U", "unsigned long long": "ULL"}
_TO_BITS = {DType.FLOAT32: "__float_as_uint", DType.FLOAT64: "__double_as_longlong"}
_FROM_BITS = {DType.FLOAT32: "__uint_as_float", DType.FLOAT64: "__longlong_as_double"}
_COMPARISONS = {Op.EQ: "==", Op.NE: "!=", Op.LT: "<", Op.LE: "<="}
_WIDE_UNSIGNED = (DType.UINT32, DType.UINT64)
_RING = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*"}
_BITS = {Op.AND: "&", Op.OR: "|", Op.XOR: "^"}
_LIBRARY = {Op.ABS: "fabs", Op.ROUND: "rint"}
_HELPERS = {
    Op.MIN: "least",
    Op.MAX: "greatest",
    Op.FLOORDIV: "floor_divide",
    Op.MOD: "modulo",
    Op.SIGMOID: "sigmoid",
}
_INTEGER_HELPERS = _HELPERS | {Op.SHL: "shift_left", Op.SHR: "shift_right", Op.POW: "power"}


def is_narrow(node: Node) -> bool:
    """Whether 32 bits hold the integer. A GPU takes several instructions for 64."""
    return node.lo > -(2**31) and node.hi < 2**31


def type_of(node: Node) -> str:
    return "int" if node.dtype is DType.INT64 and is_narrow(node) else C_TYPES[node.dtype]


def literal(constant: Const) -> str:
    value, dtype = constant.value, constant.dtype
    if dtype is DType.BOOL:
        return "true" if value else "false"
    if dtype.is_integer:
        suffix = _SUFFIXES.get(type_of(constant), "")
        least = value == dtype.limits[0] and value < 0 and dtype.itemsize >= 4
        text = f"{value + 1}{suffix} - 1" if least else f"{value}{suffix}"
        return f"({text})" if value < 0 else text
    bits = int(np.array(value, dtype.numpy).view(f"u{dtype.itemsize}"))
    if dtype.itemsize == 2:
        return f"(unsigned short){bits:#x}"
    if not math.isfinite(value):
        single = dtype is DType.FLOAT32
        return f"__uint_as_float({bits:#x}u)" if single else f"__longlong_as_double({bits:#x}ULL)"
    text = f"{np.float32(value)!s}f" if dtype is DType.FLOAT32 else repr(value)
    return f"({text})" if text.startswith("-") else text


def weighted_sum(node: Linear, operands: Sequence[str]) -> str:
    """In the narrowest type in which no partial sum overflows."""
    pairs = list(zip(node.args, node.coefficients, strict=True))
    bound = abs(node.offset) + sum(abs(n) * max(-atom.lo, atom.hi, 1) for atom, n in pairs)
    cast = "" if bound < 2**31 else "(long long)" if bound < 2**63 else "(unsigned long long)"
    terms = [
        f"{cast}{text}" + ("" if n == 1 else f" * {literal(Const(n))}")
        for text, n in zip(operands, node.coefficients, strict=True)
    ]
    return " + ".join(terms + [literal(Const(node.offset))] * bool(node.offset))


def call(node: Call, operands: Sequence[str]) -> str:
    """The text is assigned to a variable of the node's type, which converts it."""
    op, source = node.op, node.args[-1].dtype
    if op is Op.SELECT:
        return "{} ? {} : {}".format(*operands)
    if op is Op.CAST:
        is_small = source.is_integer and max(-node.args[0].lo, node.args[0].hi) <= 1 << 24
        if is_small and node.dtype.is_float and node.dtype.itemsize == 2 and source.itemsize >= 4:
            return _cast(f"(float){operands[0]}", DType.FLOAT32, node.dtype)  # That is exact.
        return _cast(operands[0], source, node.dtype)
    if op is Op.BITCAST:
        # A 16-bit float is held as its bits already.
        return f"{_TO_BITS.get(source) or _FROM_BITS.get(node.dtype, '')}({operands[0]})"
    if op in _COMPARISONS:
        return f" {_COMPARISONS[op]} ".join(operands)
    return _on_floats(node, operands) if source.is_float else _on_integers(node, operands)


def _on_floats(node: Call, operands: Sequence[str]) -> str:
    op, listed = node.op, ", ".join(operands)
    if op in _RING or op is Op.DIV:
        return f" {_RING.get(op, '/')} ".join(operands)
    if op is Op.NEG:
        return f"-{listed}"
    if op is Op.ISNAN:
        return f"{listed} != {listed}"
    if op in _HELPERS:
        return f"{_HELPERS[op]}({listed})"
    return f"{_LIBRARY.get(op, op.value)}{'f' * (node.dtype is DType.FLOAT32)}({listed})"


def _on_integers(node: Call, operands: Sequence[str]) -> str:
    op, kind, a, b = node.op, C_TYPES[node.dtype], operands[0], operands[-1]
    narrow = node.dtype.itemsize < 8 or all(map(is_narrow, (node, *node.args)))
    working = "int" if narrow else "long long"
    # Unsigned arithmetic wraps, where signed overflow would be undefined.
    may_overflow = (node.lo, node.hi) == node.dtype.limits or node.dtype in _WIDE_UNSIGNED
    ring = f"(unsigned {working})" if may_overflow else f"({working})"
    if op in _RING:
        return f"{ring}{a} {_RING[op]} {ring}{b}"
    if op in _BITS:
        return f"{a} {_BITS[op]} {b}"
    if op is Op.NOT:
        return f"!{a}" if node.dtype is DType.BOOL else f"~{a}"
    if op is Op.ABS and not node.dtype.is_signed:
        return a
    if op in (Op.NEG, Op.ABS):
        return f"{a} < 0 ? -{ring}{a} : {ring}{a}" if op is Op.ABS else f"-{ring}{a}"
    if op in (Op.FLOORDIV, Op.MOD) and node.args[0].lo >= 0 and node.args[1].lo > 0:
        return f"(unsigned {working}){a} {'%' if op is Op.MOD else '/'} (unsigned {working}){b}"
    same_in_any_width = op in (Op.MIN, Op.MAX, Op.FLOORDIV, Op.MOD) and node.dtype is DType.INT64
    return f"{_INTEGER_HELPERS[op]}<{working if same_in_any_width else kind}>({a}, {b})"


def _cast(text: str, source: DType, dtype: DType) -> str:
    if source.is_float and source.itemsize == 2:
        widen = "__nv_half2float" if source is DType.FLOAT16 else "from_bfloat16"
        text, source = f"{widen}({text})", DType.FLOAT32
    if dtype is DType.BOOL:
        return f"{text} != 0"
    if dtype.is_float and dtype.itemsize == 2:
        narrow = "__nv_float2half_rn" if dtype is DType.FLOAT16 else "to_bfloat16"
        if source is DType.FLOAT32 or source.itemsize < 4:
            return f"{narrow}({text})"
        wide = C_TYPES[source] if source.itemsize == 8 else "long long"
        return f"{narrow}(to_odd(({wide}){text}))"
    if source.is_float and dtype.is_integer:
        low, high = (literal(Const(end, dtype)) for end in dtype.limits)
        return f"saturate<{C_TYPES[dtype]}>({text}, {low}, {high})"
    return f"({C_TYPES[dtype]}){text}"
