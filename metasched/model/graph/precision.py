"""Between a model's inputs and its outputs, 16-bit floats are float32.

Rounding after every operation would cost accuracy, and time too. Weights keep their types.
"""

from collections.abc import Callable, Collection
from functools import partial

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.nodes import Call
from metasched.ir.operations import Op
from metasched.model.graph.buffers import Buffer, computed_behind
from metasched.ops.formulas.readers import Inlined, Point, Reader


def keep_float32(outputs: Collection[Buffer]) -> None:
    """Change the buffers behind the outputs, but for those of an operation that `rounds`."""
    for buffer in computed_behind(outputs):
        made = buffer.operation
        if made and _is_narrow(buffer.dtype) and not made.rounds and buffer not in outputs:
            buffer.dtype = DType.FLOAT32
            made.element = partial(_in_float32, made.element)


def _is_narrow(dtype: DType) -> bool:
    return dtype is not dtype.computed_as


def _in_float32(element: Callable[..., Expr], at: Point, *readers: Reader) -> Expr:
    """A formula may end by rounding to the type that its buffer had."""
    value = element(at, *(Inlined(partial(_read_widened, each)) for each in readers))
    while True:
        match value.node:
            case Call(Op.CAST, (Call(Op.CAST, (exact,)) as rounded,)) if _is_narrow(value.dtype):
                value = Expr(exact, rounded.dtype)
            case _:
                return value


def _read_widened(reader: Reader, at: Point) -> Expr:
    value = reader[at]
    return value.astype(value.dtype.computed_as)
