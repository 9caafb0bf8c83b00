"""How an operation reads a quantized tensor: it takes the codes, and decodes each as it reads it.

So the real values are stored only if they are the model's output, and weights stay small.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import where
from metasched.ir.nodes import Call
from metasched.ir.operations import Op
from metasched.model.graph.buffers import Quantized, Shape, TensorView
from metasched.ops.formulas.readers import Inlined, Point, Reader

# Tuning draws its data from these. With larger ones, every requantized sum would saturate, and a
# wrong candidate would pass.
_SCALES_OF_SUMS = (2.0**-14, 2.0**-10)

_T = TypeVar("_T")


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
        if dtype is DType.FLOAT32 and (made_here := _just_rescaled(value)):
            value = _saturated_in_floats(*made_here, value.dtype, zero[at] if zero else 0)
        else:
            value = value if value.dtype.is_float else value.astype(DType.INT32)
            value = value - zero[at] if zero else value
        return (value * scale[at] if scale else value).astype(dtype)

    return Inlined(element)


def on_stored_parts(
    operands: Sequence[TensorView], element: Callable[..., _T]
) -> tuple[Sequence[TensorView], Callable[..., _T]]:
    """The operands and the `element` or `build` of the same operation, with none left quantized."""
    if not any(x.quantized for x in operands):
        return operands, element
    forms = [(x.quantized, x.dtype) for x in operands]

    def decoding(at: object, *readers: Reader) -> _T:
        left = iter(readers)
        return element(at, *(decoder(x, dtype, left) if x else next(left) for x, dtype in forms))

    parts = [stored_parts(x.quantized) if x.quantized else [x] for x in operands]
    return [each for listed in parts for each in listed], decoding


def _just_rescaled(code: Expr) -> tuple[Expr, Expr | int] | None:
    """The rounded sum and the zero point, if this very layer makes the code from those."""
    found: tuple[Expr, Expr | int] | None
    match code.node:
        case Call(Op.CAST, (Call(Op.ADD, (steps, Call(Op.CAST, (zero,)) as added)),)):
            found = (Expr(steps), Expr(added)) if zero.dtype is code.dtype else None
        case Call(Op.CAST, (steps,)):
            found = Expr(steps), 0
        case _:
            return None
    match steps:
        case Call(Op.ROUND, (Call(Op.MUL, (Call(Op.CAST, (sums,)), _)),)):
            is_usual = (sums.dtype, steps.dtype) == (DType.INT32, DType.FLOAT32)
            return found if is_usual and code.dtype in (DType.INT8, DType.UINT8) else None
        case _:
            return None


def _saturated_in_floats(steps: Expr, zero: Expr | int, dtype: DType, new_zero: Expr | int) -> Expr:
    """`dtype(steps + zero) - new_zero`, without the slow way through integers and back."""
    least, greatest = (limit - zero for limit in dtype.limits)
    raised = where(steps > least, steps, least)
    saturated = where(raised < greatest, raised, greatest)
    if isinstance(zero, int):
        return saturated if isinstance(new_zero, int) else saturated - new_zero
    return saturated + (zero - new_zero)


def _spread(parameter: Reader, shape: Shape, x: Quantized) -> Reader:
    """From a point of the codes to the parameter that it has."""

    def index(at: Point, axis: int) -> Expr | int:
        if shape[axis] == 1:
            return 0
        return at[axis] // x.blocks[axis] if x.blocks and x.blocks[axis] > 1 else at[axis]

    return Inlined(lambda at: parameter[[index(at, axis) for axis in range(-len(shape), 0)]])
