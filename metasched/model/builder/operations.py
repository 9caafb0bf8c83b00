"""Adding operations to the graph. One whose operands are all constant is computed at once."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr, as_expr
from metasched.ir.language.elementwise import where
from metasched.ir.language.reductions import reduce_axis
from metasched.ir.nodes import Const
from metasched.ir.open_sizes import Size, is_open, nominal
from metasched.ir.written import as_written
from metasched.model.builder.decoding import decoder, on_stored_parts, stored_parts
from metasched.model.graph.assumptions import (
    broadcast_shapes,
    equal,
    may_be_equal,
    proves,
    require_at_least,
)
from metasched.model.graph.buffers import (
    Buffer,
    Build,
    Built,
    Columns,
    Kind,
    Operation,
    Order,
    Quantized,
    Shape,
    TensorView,
    constant,
    empty,
    fixed,
    loops_over,
    moving_strides,
)
from metasched.model.graph.formulas import is_short, listed_elements
from metasched.model.graph.layers import Fused, workload_of
from metasched.model.graph.offsets import normal_index, row_major_offset
from metasched.model.graph.size_arithmetic import size_behind
from metasched.ops.formulas.readers import Point, Reader
from metasched.runtime.memory import require_memory


def model_input(shape: Shape, dtype: DType) -> TensorView:
    if 0 in shape:
        return empty(shape, dtype)
    return TensorView.dense(Buffer(loops_over(shape), dtype), shape)


def state_input(shape: Shape, dtype: DType, order: Order) -> TensorView:
    if 0 in shape:
        return empty(shape, dtype)
    return TensorView.dense(Buffer(loops_over(shape, order), dtype, is_state=True), shape, order)


def operation(
    kind: Kind,
    operands: Sequence[TensorView],
    element: Callable[..., Expr],
    shape: Iterable[Size],
    dtype: DType | None = None,
    order: Order | None = None,
    loops: Shape | None = None,
    *,
    uses_sizes: bool = False,
) -> TensorView:
    """`loops` may group the ordered axes differently. The type defaults to the first operand's.

    `uses_sizes` says that `element` holds an open size, though the shapes may all be fixed.
    """
    sizes, dtype = tuple(shape), dtype or operands[0].dtype
    if any(proves(-size - 1) for size in sizes):
        raise ModelError(f"its result would have the shape {sizes}")
    for size in sizes:
        require_at_least(size, 0, f"a result of the shape {sizes}")
    if 0 in sizes:
        return empty(sizes, dtype)
    operands, element = on_stored_parts(operands, element)
    made = Operation(kind, operands, element, sizes, order or tuple(range(len(sizes))))
    buffer = Buffer(loops or _merged_as_in(operands, loops_over(sizes, order)), dtype, made)
    result = TensorView.dense(buffer, sizes, order)
    if not (uses_sizes or result.is_open or any(each.array is None for each in operands)):
        _fold([buffer])
        return constant(result.array)
    if kind not in (Kind.POINTWISE, Kind.MOVE) or not all(map(_is_free_of_data, operands)):
        return result
    if is_short(result) and (elements := listed_elements(result)):
        return listed(elements, sizes, dtype)
    reads_no_memory = all(x.buffer.is_formula or x.buffer.size == 1 for x in operands)
    buffer.is_formula = reads_no_memory and not any(each.values for each in operands)
    return result


def product_by_columns(
    operands: Sequence[TensorView],
    element: Callable[..., Expr],
    shape: Shape,
    dtype: DType | None,
    columns: Columns,
) -> TensorView:
    """A product that may be joined with others of the same rows: see `graph/siblings.py`."""
    result = operation(Kind.PRODUCT, operands, element, shape, dtype)
    if (made := result.buffer.operation) and not any(each.quantized for each in operands):
        made.columns = columns
    return result


def _is_free_of_data(x: TensorView) -> bool:
    return x.buffer.is_formula or (x.buffer.array is not None and not x.buffer.is_parameter)


def _merged_as_in(operands: Sequence[TensorView], loops: Shape) -> Shape:
    """Where an operand has one loop over open axes, no rule could match it with several."""
    merged = {each for x in operands if x.buffer.operation for each in x.buffer.loops}
    for first, last in combinations(range(len(loops)), 2):
        product = math.prod(loops[first : last + 1])
        if is_open(product) and product in merged:
            return (*loops[:first], product, *_merged_as_in(operands, loops[last + 1 :]))
    return loops


def listed(elements: Sequence[Expr], shape: Shape, dtype: DType) -> TensorView:
    """A short tensor from its elements, row by row. With no open size in them, it is a constant."""
    values = [_as_size_if_possible(each).astype(dtype) for each in elements]

    def element(at: Point) -> Expr:
        number = as_written(row_major_offset(shape, list(map(normal_index, at))).node)
        if isinstance(number.node, Const) and number.node.value in range(len(values)):
            return values[int(number.node.value)]
        *earlier, result = values
        for position in reversed(range(len(earlier))):
            result = where(number == position, earlier[position], result)
        return result

    made = Operation(Kind.POINTWISE, [], element, shape, tuple(range(len(shape))))
    result = TensorView.dense(Buffer(loops_over(shape), dtype, made), shape)
    if any(each.node.variables for each in values):
        result.buffer.is_formula = True
        return result
    _fold([result.buffer])
    return constant(result.array)


def _as_size_if_possible(value: Expr) -> Expr:
    """What the graph needs of its sizes may settle a comparison that their ranges leave open."""
    size = None if value.dtype.is_float else size_behind(value.node, may_assume=False)
    return value if size is None else as_expr(size)


def settled(x: TensorView) -> TensorView:
    """A part of a shape that holds no open size is a constant."""
    elements = listed_elements(x) if x.buffer.is_formula and is_short(x) else None
    return listed(elements, x.shape, x.dtype) if elements else x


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
    is_constant = all(x.array is not None for x in operands) and not any(x.is_open for x in views)
    if not (buffers and is_constant):
        return views
    _fold(buffers)
    return [constant(each.array) for each in views]


def _fold(results: Sequence[Buffer]) -> None:
    """The reference computes their contents, which then take the place of their operation."""
    workload, inputs = workload_of(Fused(results, stored=results))
    require_memory(workload, "folding", 3 * sum(int(x.size) * x.dtype.itemsize for x in results))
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
    pairs = [(a, b) for a, b in zip(x.shape[::-1], shape[::-1], strict=False) if a != 1]
    if x.rank > len(shape) or not all(may_be_equal(*each) for each in pairs):
        raise ModelError(f"the shape {x.shape} does not broadcast to {shape}")
    for own, wanted in pairs:
        equal(own, wanted)
    if form := x.quantized:
        return dequantized(replace(form, codes=broadcast(form.codes, shape)), x.dtype)
    if x.array is not None and not (x.buffer.is_parameter or is_open(*shape)):
        return x.with_contents(np.broadcast_to(x.array, fixed(shape)))
    if 0 in shape:
        return empty(shape, x.dtype)
    new_axes = [0] * (len(shape) - x.rank)
    return replace(x, shape=shape, strides=(*new_axes, *moving_strides(x.strides, x.shape)))


def pointwise(
    fn: Callable[..., Any], *operands: TensorView, dtype: DType | None = None
) -> TensorView:
    """It loops as its newest whole operand did, so that it can become that one's last step."""
    shape = broadcast_shapes(*(each.shape for each in operands))
    # A quantized constant that is read over and over, such as a bias, is better decoded once.
    size = nominal(math.prod(shape))
    operands = tuple(
        decoded(x) if x.is_constant and nominal(x.size) < size else x for x in operands
    )
    stored = [x.quantized.codes if x.quantized else x for x in operands]
    lead = max(stored, key=lambda x: (not _is_made_at_import(x), nominal(x.size), x.buffer.serial))
    lead = broadcast(lead, shape)
    order = lead.order
    spread = [_spread(each, shape, order) for each in operands]

    def element(at: Point, *readers: Reader) -> Any:
        return fn(*(each[at] for each in readers))

    loops = lead.buffer.loops if lead.is_dense(order) else None
    return operation(Kind.POINTWISE, spread, element, shape, dtype, order, loops)


def _is_made_at_import(x: TensorView) -> bool:
    return x.buffer.array is not None or x.buffer.is_formula


def _spread(x: TensorView, shape: Shape, order: Order) -> TensorView:
    """A constant takes its layout before it meets an open axis, since it has no `array` after."""
    if is_open(*shape):
        x = laid_out(broadcast(x, (*[1] * (len(shape) - x.rank), *x.shape)), order)
    return laid_out(broadcast(x, shape), order)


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
    made.copies = True
    buffer = Buffer(loops_over(x.shape, order), x.dtype, made, is_formula=x.buffer.is_formula)
    return TensorView.dense(buffer, x.shape, order)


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
