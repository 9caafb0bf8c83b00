"""Data types and the rules by which they promote."""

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
    INT32 = "int32"
    INT64 = "int64"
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


def as_dtype(dtype: object) -> DType:
    """Read a type's name, or a NumPy type."""
    name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else str(dtype)
    try:
        return DType(name.strip().lower())
    except ValueError:
        raise WorkloadError(unknown_choice("data type", name, map(str, DType))) from None


def promote(a: DType, b: DType) -> DType:
    """NumPy's promotion, except that an integer never widens a float."""
    if a is b:
        return a
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float and a.itemsize == b.itemsize:
        return DType.FLOAT32
    if a.is_float:
        return a if a.itemsize > b.itemsize else b
    return DType(np.promote_types(a.numpy, b.numpy).name)
