"""How an operation reads a quantized tensor: it takes the codes, and decodes each as it reads it.

So the real values are stored only if they are the model's output, and weights stay small.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.model.graph.buffers import Quantized, Shape, TensorView
from metasched.ops.formulas.readers import Inlined, Point, Reader

# Tuning draws its data from these. With larger ones, every requantized sum would saturate, and a
# wrong candidate would pass.
_SCALES_OF_SUMS = (2.0**-14, 2.0**-10)


def as_parameter(x: TensorView) -> TensorView:
    """Layers that differ only in such numbers are one workload. A 0 is worth more as a literal."""
    if x.buffer.array is None or x.buffer.size != 1 or not x.buffer.array.any():
        return x
    return replace(x, buffer=replace(x.buffer, is_parameter=True))


def stored_parts(x: Quantized) -> list[TensorView]:
    if x.scale and x.codes.dtype is DType.INT32:
        x = replace(x, scale=replace(x.scale, values=_SCALES_OF_SUMS))
    return [x.codes, *map(as_parameter, x.parameters)]


def decoder(x: Quantized, dtype: DType, readers: Iterator[Reader]) -> Reader:
    """It takes one of the readers for each of the `stored_parts`."""
    codes = next(readers)
    scale, zero = (each and _spread(next(readers), each.shape, x) for each in (x.scale, x.zero))

    def element(at: Point) -> Expr:
        value = codes[at]
        value = value if value.dtype.is_float else value.astype(DType.INT32)
        value = value - zero[at] if zero else value
        return (value * scale[at] if scale else value).astype(dtype)

    return Inlined(element)


def on_stored_parts(
    operands: Sequence[TensorView], element: Callable[..., Expr]
) -> tuple[Sequence[TensorView], Callable[..., Expr]]:
    """The operands and the element of the same operation, with no quantized operand left."""
    if not any(x.quantized for x in operands):
        return operands, element
    forms = [(x.quantized, x.dtype) for x in operands]

    def decoding(at: Point, *readers: Reader) -> Expr:
        left = iter(readers)
        return element(at, *(decoder(x, dtype, left) if x else next(left) for x, dtype in forms))

    parts = [stored_parts(x.quantized) if x.quantized else [x] for x in operands]
    return [each for listed in parts for each in listed], decoding


def _spread(parameter: Reader, shape: Shape, x: Quantized) -> Reader:
    """From a point of the codes to the parameter that it has."""

    def index(at: Point, axis: int) -> Expr | int:
        if shape[axis] == 1:
            return 0
        return at[axis] // x.blocks[axis] if x.blocks and x.blocks[axis] > 1 else at[axis]

    return Inlined(lambda at: parameter[[index(at, axis) for axis in range(-len(shape), 0)]])
