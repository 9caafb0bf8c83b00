"""`Term`, a value whose Python operators emit instructions, so that formulas read as formulas.

Float operators round exactly once each: none carries a flag that would let LLVM fuse or reorder.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from metasched.codegen.llvm.builder import Function, Value, constant, mangled, type_name
from metasched.ir.dtypes import DType, Number

Operand: TypeAlias = "Term | Number"

_SAME_WIDTH = {
    DType.FLOAT32: DType.INT32,
    DType.FLOAT64: DType.INT64,
    DType.INT32: DType.FLOAT32,
    DType.INT64: DType.FLOAT64,
}


def _binary(
    signed: str, floating: str = "", *, unsigned: str = "", swapped: bool = False
) -> Callable[[Term, Operand], Term]:
    def method(self: Term, other: Operand) -> Term:
        integral = signed if self.is_signed else unsigned or signed
        name = floating if self.dtype.is_float else integral
        return self.like(other).apply(name, self) if swapped else self.apply(name, other)

    return method


def _comparison(signed: str, unsigned: str, floating: str) -> Callable[[Term, Operand], Term]:
    def method(self: Term, other: Operand) -> Term:
        integral = signed if self.is_signed else unsigned
        return self.compare(floating if self.dtype.is_float else integral, other)

    return method


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    function: Function
    value: Value

    __add__, __radd__ = _binary("add", "fadd"), _binary("add", "fadd", swapped=True)
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", swapped=True)
    __mul__, __rmul__ = _binary("mul", "fmul"), _binary("mul", "fmul", swapped=True)
    __truediv__ = _binary("sdiv", "fdiv", unsigned="udiv")
    __rtruediv__ = _binary("sdiv", "fdiv", unsigned="udiv", swapped=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr", unsigned="lshr")
    __lt__, __le__ = _comparison("slt", "ult", "olt"), _comparison("sle", "ule", "ole")
    __gt__, __ge__ = _comparison("sgt", "ugt", "ogt"), _comparison("sge", "uge", "oge")
    equals, differs = _comparison("eq", "eq", "oeq"), _comparison("ne", "ne", "une")

    def __neg__(self) -> Term:
        return self.emit(f"fneg {self}") if self.dtype.is_float else 0 - self

    def __invert__(self) -> Term:
        return self ^ -1

    def __abs__(self) -> Term:
        if self.dtype.is_float:
            return self.intrinsic("fabs")
        return self.intrinsic("smax", -self) if self.is_signed else self

    def __str__(self) -> str:
        return str(self.value)

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def lanes(self) -> int:
        return self.value.lanes

    @property
    def width(self) -> int:
        return 1 if self.dtype is DType.BOOL else 8 * self.dtype.itemsize

    @property
    def is_signed(self) -> bool:
        return self.dtype.is_signed

    @property
    def literal(self) -> int | float | None:
        """The number in every lane, if this came from `constant`."""
        text = self.value.ref.removesuffix(")").rpartition(" ")[2]
        if text.startswith("0x"):
            return float(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
        return self.dtype.wrap(int(text)) if text.lstrip("-").isdigit() else None

    def target_has(self, *features: str) -> bool:
        """Whether the target has any of the features."""
        return not self.function.module.features.isdisjoint(features)

    def like(self, operand: Operand) -> Term:
        if isinstance(operand, Term):
            return operand
        return Term(self.function, constant(operand, self.dtype, self.lanes))

    def emit(self, instruction: str, dtype: DType | None = None) -> Term:
        return Term(self.function, self.function.emit(dtype or self.dtype, self.lanes, instruction))

    def apply(self, name: str, other: Operand) -> Term:
        return self.emit(f"{name} {self}, {self.like(other).value.ref}")

    def compare(self, predicate: str, other: Operand) -> Term:
        name = "fcmp" if self.dtype.is_float else "icmp"
        return self.emit(f"{name} {predicate} {self}, {self.like(other).value.ref}", DType.BOOL)

    def intrinsic(self, name: str, *others: Operand) -> Term:
        arguments = ", ".join(str(self.like(operand)) for operand in (self, *others))
        suffix = mangled(self.dtype, self.lanes)
        return self.emit(f"call {self.value.type} @llvm.{name}.{suffix}({arguments})")

    def times_plus(self, factor: Operand, addend: Operand) -> Term:
        """Fused where the target can. Formulas that use this are accurate enough either way."""
        return self.intrinsic("fmuladd", factor, addend)

    def polynomial(self, coefficients: Sequence[float]) -> Term:
        """The coefficients start with the constant one."""
        result = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result.times_plus(self, coefficient)
        return result

    def convert(self, name: str, dtype: DType) -> Term:
        return self.emit(f"{name} {self} to {type_name(dtype, self.lanes)}", dtype)

    def viewed_as(self, dtype: DType) -> Term:
        """The same register under another type that LLVM does not tell from this one."""
        return Term(self.function, Value(dtype, self.lanes, self.value.ref))

    def bits(self) -> Term:
        return self.convert("bitcast", _SAME_WIDTH[self.dtype])

    as_float = bits

    def masked(self, mask: int) -> Term:
        """A float with only the given bits kept."""
        return (self.bits() & mask).as_float()

    def is_nan(self) -> Term:
        return self.compare("uno", 0)

    def frozen(self) -> Term:
        """Idle lanes may hold poison, by which it is undefined to branch or divide."""
        return self if self.literal is not None else self.emit(f"freeze {self}")

    def any_lane(self) -> Value:
        if self.lanes == 1:
            return self.value
        reduce = f"call i1 @llvm.vector.reduce.or.v{self.lanes}i1({self})"
        return self.function.emit(DType.BOOL, 1, reduce)

    def at_least(self, bound: Operand) -> Term:
        """One instruction. NaN here is passed on; NaN in `bound` is not."""
        if self.dtype.is_float and self.target_has("neon") and not isinstance(bound, Term):
            return self.intrinsic("maximum", bound)
        return where(self < bound, bound, self)

    def at_most(self, bound: Operand) -> Term:
        if self.dtype.is_float and self.target_has("neon") and not isinstance(bound, Term):
            return self.intrinsic("minimum", bound)
        return where(self > bound, bound, self)


def where(condition: Term, chosen: Operand, other: Operand) -> Term:
    """One of `chosen` and `other` must be a term, to give the type."""
    typed = chosen if isinstance(chosen, Term) else other
    assert isinstance(typed, Term)
    return typed.emit(f"select {condition}, {typed.like(chosen)}, {typed.like(other)}")
