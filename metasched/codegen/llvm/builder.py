"""LLVM IR as text. Building strings is several times faster than llvmlite's object model."""

import struct
from functools import cache
from typing import NamedTuple

from metasched.ir.dtypes import DType, Number

# Without the last two, LLVM splits 512-bit vectors on processors that are tuned for 256.
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_ELEMENT_TYPES = {
    DType.BOOL: "i1",
    DType.INT8: "i8",
    DType.UINT8: "i8",
    DType.INT16: "i16",
    DType.UINT16: "i16",
    DType.INT32: "i32",
    DType.UINT32: "i32",
    DType.INT64: "i64",
    DType.UINT64: "i64",
    # 16-bit floats are only loaded, stored and converted, so they travel as their bits.
    DType.FLOAT16: "i16",
    DType.BFLOAT16: "i16",
    DType.FLOAT32: "float",
    DType.FLOAT64: "double",
}


@cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    element = _ELEMENT_TYPES[dtype]
    return element if lanes == 1 else f"<{lanes} x {element}>"


def mangled(dtype: DType, lanes: int = 1) -> str:
    """The type as it is written in an intrinsic's name."""
    element = {"float": "f32", "double": "f64"}.get(_ELEMENT_TYPES[dtype], _ELEMENT_TYPES[dtype])
    return element if lanes == 1 else f"v{lanes}{element}"


class Value(NamedTuple):
    """A scalar (one lane) or a vector. It formats as a typed operand: `<8 x float> %t3`."""

    dtype: DType
    lanes: int
    ref: str

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    @property
    def is_constant(self) -> bool:
        return not self.ref.startswith("%")

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.ref}"


def constant(number: Number, dtype: DType, lanes: int = 1) -> Value:
    if dtype.is_float and dtype.itemsize == 2:
        text = str(int(dtype.numpy.type(number).view("int16")))
    elif dtype.is_float:
        text = "0x" + struct.pack(">d", dtype.convert(number)).hex().upper()
    else:
        text = str(int(number))
    return Value(dtype, lanes, text if lanes == 1 else f"splat ({type_name(dtype)} {text})")


class Module:
    """Top-level definitions by name. Intrinsics need none: LLVM's parser declares them."""

    def __init__(self, features: frozenset[str] = frozenset()) -> None:
        self.features = features
        self.definitions: dict[str, str] = {}
        self.spelled_lanes = 0  # Of masked accesses that the processor has no instruction for.

    def text(self) -> str:
        return "\n\n".join(self.definitions.values()) + "\n"


class Function:
    """One function's body, appended to line by line. `close` adds it to its module."""

    def __init__(self, module: Module, name: str, header: str) -> None:
        self.module = module
        self.name = name
        self.block = "entry"
        self._header = header
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def fresh(self, prefix: str = "%t") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, instruction: str) -> str:
        name = self.fresh()
        self._lines.append(f"{name} = {instruction}")
        return name

    def emit(self, dtype: DType, lanes: int, instruction: str) -> Value:
        return Value(dtype, lanes, self.assign(instruction))

    def alloca(self, allocated: str) -> str:
        """Stack memory, placed in the entry block so that SROA can turn it into registers."""
        name = self.fresh()
        self._allocas.append(f"{name} = alloca {allocated}")
        return name

    def start_block(self, label: str) -> None:
        self.block = label
        self._lines.append(f"{label}:")

    def broadcast(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        vector = type_name(value.dtype, lanes)
        first = self.assign(f"insertelement {vector} poison, {value}, i32 0")
        shuffle = (
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )
        return self.emit(value.dtype, lanes, shuffle)

    def close(self) -> None:
        body = "\n  ".join(self._allocas + self._lines)
        self.module.definitions[self.name] = f"{self._header} {{\nentry:\n  {body}\n}}"
