"""Data types and the rules by which they promote."""

import re
from enum import StrEnum
from typing import Any

import numpy as np

from metasched.errors import WorkloadError, unknown_choice
from metasched.lazy import cached_property

Number = bool | int | float


class DType(StrEnum):
    BOOL = "bool"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    UINT16 = "uint16"
    INT32 = "int32"
    UINT32 = "uint32"
    INT64 = "int64"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    def __repr__(self) -> str:
        return repr(self.value)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is not DType.BFLOAT16:
            return np.dtype(self.value)
        import ml_dtypes  # Slower to import than all the rest.

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16

    @cached_property
    def itemsize(self) -> int:
        return 2 if self is DType.BFLOAT16 else self.numpy.itemsize

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self.value

    @cached_property
    def is_signed(self) -> bool:
        return self.is_float or self.limits[0] < 0

    @cached_property
    def computed_as(self) -> "DType":
        """16-bit floats are a storage format: their arithmetic is done in float32."""
        return DType.FLOAT32 if self.is_float and self.itemsize == 2 else self

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type or bool. For floats, (0, -1)."""
        if self.is_integer:
            info = np.iinfo(self.numpy)
            return int(info.min), int(info.max)
        return (0, -1) if self.is_float else (0, 1)

    def wrap(self, value: int) -> int:
        low, high = self.limits
        return (value - low) % (high - low + 1) + low

    def convert(self, value: Number) -> Number:
        """The Python number that stands for `value` in this type."""
        if self.is_float:
            with np.errstate(over="ignore"):
                return float(self.numpy.type(float(value)))
        return self.wrap(int(value)) if self.is_integer else bool(value)


_OTHER_NAMES = {
    **dict.fromkeys(["half", "fp16", "f16"], DType.FLOAT16),
    **dict.fromkeys(["float", "single", "fp32", "f32"], DType.FLOAT32),
    **dict.fromkeys(["double", "fp64", "f64"], DType.FLOAT64),
    **dict.fromkeys(["int", "i32"], DType.INT32),
    **dict.fromkeys(["long", "i64"], DType.INT64),
    **{"short": DType.INT16, "i16": DType.INT16, "i8": DType.INT8, "u8": DType.UINT8},
    **{"u16": DType.UINT16, "u32": DType.UINT32, "uint": DType.UINT32, "u64": DType.UINT64},
    "bf16": DType.BFLOAT16,
}
_MISSING_TYPES = {
    r"(u?int|i|u)[1-7]": "keep each value in an int8, or pack them in a uint8 and use >> and &",
    r"u?int(128|256)": "the widest integers are int64 and uint64",
    r"(float|fp|f|nf)[468](_?e\d\w*)?": "convert the data to bfloat16, or decode it from a uint8",
    r"float(80|96|128)|longdouble": "the widest float is float64",
    r"complex\d*": "keep the real and the imaginary parts in two tensors of floats",
}


def as_dtype(dtype: object) -> DType:
    """Read a type's name, or a NumPy type."""
    name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else str(dtype)
    try:
        return DType(name.strip().lower())
    except ValueError:
        raise WorkloadError(unknown_dtype(name)) from None


def unknown_dtype(name: str) -> str:
    """A type that exists elsewhere gets advice, since the nearest spelling would mislead."""
    word = name.strip().lower().rpartition(".")[2]
    if word in _OTHER_NAMES:
        return f"unknown data type {name!r}; did you mean '{_OTHER_NAMES[word]}'?"
    for pattern, advice in _MISSING_TYPES.items():
        if re.fullmatch(pattern, word):
            return f"there is no data type {name[:80]!r}; {advice}"
    return unknown_choice("data type", name, map(str, DType))


def no_integer_holds(a: DType, b: DType) -> bool:
    """Whether one type is uint64, and the other a signed integer."""
    return DType.UINT64 in (a, b) and any(x.is_integer and x.is_signed for x in (a, b))


def promote(a: DType, b: DType) -> DType:
    """NumPy's promotion, except that an integer never widens a float, nor becomes one."""
    if a is b:
        return a
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float and a.itemsize == b.itemsize:
        return DType.FLOAT32
    if a.is_float:
        return a if a.itemsize > b.itemsize else b
    if no_integer_holds(a, b):
        raise WorkloadError(
            f"no integer type holds both {a} and {b}; convert one operand with "
            ".astype('uint64') or .astype('int64'). Indices and dims are int64"
        )
    return DType(np.promote_types(a.numpy, b.numpy).name)
