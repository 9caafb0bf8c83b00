"""Adding operations to the graph. One whose operands are all constant is computed at once."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.reductions import reduce_axis
from metasched.model.builder.decoding import decoder, on_stored_parts, stored_parts
from metasched.model.graph.buffers import (
    Buffer,
    Build,
    Built,
    Kind,
    Operation,
    Order,
    Quantized,
    Shape,
    TensorView,
    constant,
    empty,
    loops_over,
    moving_strides,
)
from metasched.model.graph.layers import Fused, workload_of
from metasched.ops.formulas.readers import Point, Reader
from metasched.runtime.memory import require_memory


def model_input(shape: Shape, dtype: DType) -> TensorView:
    if 0 in shape:
        return empty(shape, dtype)
    return TensorView.dense(Buffer(loops_over(shape), dtype), shape)


def operation(
    kind: Kind,
    operands: Sequence[TensorView],
    element: Callable[..., Expr],
    shape: Iterable[int],
    dtype: DType | None = None,
    order: Order | None = None,
    loops: Shape | None = None,
) -> TensorView:
    """`loops` may group the ordered axes differently. The type defaults to the first operand's."""
    sizes, dtype = tuple(shape), dtype or operands[0].dtype
    if min(sizes, default=0) < 0:
        raise ModelError(f"its result would have the shape {sizes}")
    if 0 in sizes:
        return empty(sizes, dtype)
    operands, element = on_stored_parts(operands, element)
    made = Operation(kind, operands, element, sizes, order or tuple(range(len(sizes))))
    buffer = Buffer(loops or loops_over(sizes, order), dtype, made)
    result = TensorView.dense(buffer, sizes, order)
    if any(each.buffer.array is None for each in operands):
        return result
    _fold([buffer])
    return constant(result.array)


def staged(
    kind: Kind,
    operands: Sequence[TensorView],
    build: Build,
    results: Sequence[tuple[Shape, DType]],
) -> list[TensorView]:
    """The results of an operator that builds its own stages. Each is stored row-major."""
    operands, build = on_stored_parts(operands, build)

    def result(position: int, shape: Shape, dtype: DType) -> TensorView:
        if 0 in shape:
            return empty(shape, dtype)
        order, built = tuple(range(len(shape))), Built(build, position)
        made = Operation(kind, operands, lambda at, source: source[at], shape, order, built=built)
        return TensorView.dense(Buffer(loops_over(shape), dtype, made), shape)

    views = [result(position, *each) for position, each in enumerate(results)]
    buffers = [each.buffer for each in views if each.size]
    if not buffers or any(each.buffer.array is None for each in operands):
        return views
    _fold(buffers)
    return [constant(each.array) for each in views]


def _fold(results: Sequence[Buffer]) -> None:
    """The reference computes their contents, which then take the place of their operation."""
    workload, inputs = workload_of(Fused(results, stored=results))
    require_memory(workload, "folding", 3 * sum(x.size * x.dtype.itemsize for x in results))
    pairs = zip(inputs, workload.inputs, strict=True)
    arrays = [np.asarray(each.array).reshape(tuple(map(int, x.shape))) for each, x in pairs]
    computed = workload.reference(*arrays)
    for buffer, array in zip(results, computed if len(results) > 1 else [computed], strict=True):
        buffer.array, buffer.operation = np.asarray(array), None


def dequantized(form: Quantized, dtype: DType) -> TensorView:
    """The quantized tensor with these parts. Even a constant one is not computed."""
    codes, order = form.codes, form.codes.order
    if not codes.size:
        return empty(codes.shape, dtype)
    if not form.parameters and codes.dtype is dtype:
        return codes

    def element(at: Point, *readers: Reader) -> Expr:
        return decoder(form, dtype, iter(readers))[at]

    made = Operation(Kind.POINTWISE, stored_parts(form), element, codes.shape, order, decodes=form)
    loops = codes.buffer.loops if codes.is_dense(order) else loops_over(codes.shape, order)
    return TensorView.dense(Buffer(loops, dtype, made), codes.shape, order)


def decoded(x: TensorView) -> TensorView:
    """A plain tensor with the same values."""
    return pointwise(lambda v: v, x) if x.quantized else x


def labelled(result: TensorView, operator: str, name: str) -> TensorView:
    """The operations behind it that have no label yet get this one, which names their layer."""
    waiting = [result]
    while waiting:
        made = waiting.pop().buffer.operation
        if made and not made.operator:
            made.operator, made.name = operator, name
            waiting += made.operands
    return result


def broadcast(x: TensorView, shape: Shape) -> TensorView:
    if np.broadcast_shapes(x.shape, shape) != shape:
        raise ModelError(f"the shape {x.shape} does not broadcast to {shape}")
    if form := x.quantized:
        return dequantized(replace(form, codes=broadcast(form.codes, shape)), x.dtype)
    if x.array is not None and not x.buffer.is_parameter:
        return x.with_contents(np.broadcast_to(x.array, shape))
    if 0 in shape:
        return empty(shape, x.dtype)
    new_axes = [0] * (len(shape) - x.rank)
    return replace(x, shape=shape, strides=(*new_axes, *moving_strides(x.strides, x.shape)))


def pointwise(
    fn: Callable[..., Any], *operands: TensorView, dtype: DType | None = None
) -> TensorView:
    """It loops as its newest whole operand did, so that it can become that one's last step."""
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    # A quantized constant that is read over and over, such as a bias, is better decoded once.
    size = math.prod(shape)
    operands = tuple(decoded(x) if x.is_constant and x.size < size else x for x in operands)
    stored = [x.quantized.codes if x.quantized else x for x in operands]
    lead = max(stored, key=lambda x: (x.buffer.array is None, x.size, x.buffer.serial))
    lead = broadcast(lead, shape)
    order = lead.order
    spread = [laid_out(broadcast(each, shape), order) for each in operands]

    def element(at: Point, *readers: Reader) -> Any:
        return fn(*(each[at] for each in readers))

    loops = lead.buffer.loops if lead.is_dense(order) else None
    return operation(Kind.POINTWISE, spread, element, shape, dtype, order, loops)


def laid_out(x: TensorView, order: Order) -> TensorView:
    """A constant takes any layout for free. Other values stay as they are."""
    if form := x.quantized:

        def view(part: TensorView) -> TensorView:
            return laid_out(part, order) if part.rank == x.rank else part

        return dequantized(form.viewed(view(form.codes), view), x.dtype)
    return x if x.array is None or x.buffer.is_parameter else x.with_contents(x.array, order)


def copy(x: TensorView, order: Order | None = None) -> TensorView:
    """In the given order, by default row-major. Mostly the operand's producer does the work."""
    order = order or tuple(range(x.rank))
    made = Operation(Kind.POINTWISE, [x], lambda at, source: source[at], x.shape, order)
    return TensorView.dense(Buffer(loops_over(x.shape, order), x.dtype, made), x.shape, order)


def cast(x: TensorView, dtype: DType) -> TensorView:
    return x if x.dtype is dtype else pointwise(lambda v: v.astype(dtype), x, dtype=dtype)


def widened(x: TensorView) -> TensorView:
    """Between the steps of one operator, 16-bit floats are float32."""
    return cast(x, x.dtype.computed_as)


def combined(
    fn: Callable[[Expr, Expr], Expr], operands: Iterable[TensorView], dtype: DType | None = None
) -> TensorView:
    """`dtype` is that of each step's result."""
    return reduce(lambda a, b: pointwise(fn, a, b, dtype=dtype), operands)


def reduction(
    fn: Callable[[Expr, list[Expr]], Expr],
    x: TensorView,
    axes: Iterable[int],
    dtype: DType | None = None,
) -> TensorView:
    """`fn(element, reduction axes)`. The reduced axes stay, with size 1."""
    chosen = set(axes)

    def element(at: Point, source: Reader) -> Expr:
        reduced = [axis for axis in x.order if axis in chosen and x.shape[axis] != 1]
        over = {axis: reduce_axis(x.shape[axis], f"k{n}") for n, axis in enumerate(reduced)}
        point = [over.get(axis, each) for axis, each in enumerate(at)]
        return fn(source[point], list(over.values()) or [reduce_axis(1)])

    shape = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
    return operation(Kind.REDUCTION, [x], element, shape, dtype, x.order)
