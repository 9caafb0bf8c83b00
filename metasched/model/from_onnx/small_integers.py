"""ONNX's integers of 2 and 4 bits. The graph holds each in a byte, until a product packs them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.model.from_onnx.node import OnnxNode, dtype_of
from metasched.model.graph.buffers import TensorView
from metasched.runtime.arrays import Array

# By name, since an older `onnx` lacks some.
_NAMED = {
    "INT2": (DType.INT8, 2),
    "INT4": (DType.INT8, 4),
    "UINT2": (DType.UINT8, 2),
    "UINT4": (DType.UINT8, 4),
}
SMALL_TYPES = {
    code: _NAMED[name] for name, code in onnx.TensorProto.DataType.items() if name in _NAMED
}
"""From ONNX's number of a type to the type that holds it, and its bits."""

_KEEP_THE_TYPE = frozenset(
    {"Constant", "Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
)
_TAKE_THE_TYPE = _KEEP_THE_TYPE | {"Cast", "DequantizeLinear", "QuantizeLinear", "Shape"}


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class SmallIntegers(TensorView):
    """A tensor of bytes whose type in the file has only this many `bits`."""

    bits: int = 4


def stored_type(code: int) -> tuple[DType, int | None]:
    """As `dtype_of`, with the bits of a small integer."""
    return SMALL_TYPES.get(code) or (dtype_of(code), None)


def with_bits(x: TensorView, bits: int | None) -> TensorView:
    parts = x.buffer, x.shape, x.strides, x.offset, x.values
    return SmallIntegers(*parts, bits=bits) if bits else TensorView(*parts)


def bits_of(x: object) -> int | None:
    """None unless it holds small integers."""
    return x.bits if isinstance(x, SmallIntegers) else None


def limits_of(dtype: DType, bits: int) -> tuple[int, int]:
    least = -(1 << bits - 1) if dtype is DType.INT8 else 0
    return least, least + (1 << bits) - 1


def widened(content: Array, shape: Sequence[int], dtype: DType, bits: int) -> Array:
    """From bytes that hold several each, lowest bits first."""
    # Each goes to the top of its byte, so that the shift back extends its sign.
    at_top = content.view(np.uint8)[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    values: Array = at_top.view(dtype.numpy).reshape(-1) >> (8 - bits)
    return values[: math.prod(shape)].reshape(shape)


def small_type_read(node: OnnxNode) -> int | None:
    """The bits of the small integers that it reads, if any. Most operators must read none."""
    found = next(filter(None, map(bits_of, [*node.inputs, *node.attributes.values()])), None)
    if found and node.operator not in _TAKE_THE_TYPE:
        raise ModelError(f"it cannot read integers of {found} bits; dequantize or cast them first")
    return found


def typed_result(node: OnnxNode, result: TensorView, bits_read: int | None) -> TensorView:
    if not bits_read or node.operator == "QuantizeLinear":  # That one says so itself.
        return result
    return with_bits(result, bits_read if node.operator in _KEEP_THE_TYPE else None)
