"""Matrix products, and their general form."""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from functools import reduce

from metasched.errors import ModelError
from metasched.ir.dtypes import DType, promote
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.open_sizes import Size
from metasched.model.builder.grouped_products import grouped_matmul, packed_columns
from metasched.model.builder.operations import (
    broadcast,
    cast,
    decoded,
    operation,
    pointwise,
    product_by_columns,
)
from metasched.model.builder.quantized_products import plus_bias, quantized_sums, summed
from metasched.model.builder.views import reshape, reshapes_freely, without
from metasched.model.graph.assumptions import broadcast_shapes, equal, may_be_equal
from metasched.model.graph.buffers import Columns, Kind, TensorView
from metasched.ops.formulas.products import matrix_product
from metasched.ops.formulas.readers import Point, Reader

_Label = str | int
"""An axis in an einsum: a letter, or its place under an ellipsis, counted from the end."""


def matmul(a: TensorView, b: TensorView, dtype: DType | None = None) -> TensorView:
    """As in NumPy. Against one matrix, all rows form one axis, which tiles fill better."""
    if a.rank == 1:
        product = matmul(reshape(a, (1, a.size)), b, dtype)
        return without(product, [max(product.rank - 2, 0)])
    if b.rank == 1:
        return without(matmul(a, reshape(b, (b.size, 1)), dtype), [a.rank - 1])
    if not may_be_equal(a.shape[-1], b.shape[-2]):
        raise ModelError(f"the shapes {a.shape} and {b.shape} cannot be multiplied")
    equal(a.shape[-1], b.shape[-2])
    # Codes times codes are better off in integers, even if the weights then take a byte each.
    form = b.quantized
    if form and (form.blocks or not a.quantized) and (weights := packed_columns(form)):
        return grouped_matmul(a, weights, dtype or a.dtype)
    if a.quantized or b.quantized:
        return quantized_sums(_MatrixProduct(), a, b, dtype or a.dtype)
    return matrix_sums(a, b, dtype)


def matrix_sums(a: TensorView, b: TensorView, dtype: DType | None) -> TensorView:
    """Of operands that fit together, have two axes or more, and are read just as they are."""
    depth, columns = b.shape[-2:]
    rows = (math.prod(a.shape[:-1]), depth)
    if a.rank > 2 and b.rank == 2 and reshapes_freely(a, rows):
        return reshape(matrix_sums(reshape(a, rows), b, dtype), (*a.shape[:-1], columns))
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    multiplied_as = (dtype or a.dtype).computed_as

    def element(at: Point, left: Reader, right: Reader) -> Expr:
        return matrix_product(left, right, at, depth, multiplied_as)

    operands = [broadcast(each, (*batch, *each.shape[-2:])) for each in (a, b)]
    shape = (*batch, a.shape[-2], columns)
    return product_by_columns(operands, element, shape, dtype, Columns(multiplied_as, (-1,)))


class _MatrixProduct:
    summed_in_a, summed_in_b = (-1,), (-2,)

    def sums(
        self, a: TensorView, b: TensorView, dtype: DType, border: TensorView | None
    ) -> TensorView:
        return matrix_sums(a, b, dtype)

    def sums_of_a(self, a: TensorView, border: TensorView | None) -> TensorView:
        return summed(a, self.summed_in_a)

    def along_result(self, of_b: TensorView) -> TensorView:
        return of_b


def gemm(
    a: TensorView, b: TensorView, addend: TensorView | None, alpha: float, beta: float
) -> TensorView:
    """`alpha * a @ b + beta * addend`. Only the result is rounded, even if it is an integer."""
    scaled_as = a.dtype.computed_as if a.dtype.is_float else DType.FLOAT64

    def scaled(x: TensorView, factor: float) -> TensorView:
        if factor == 1:
            return x
        return pointwise(lambda v: v.astype(scaled_as) * factor, x, dtype=scaled_as)

    result = scaled(matmul(a, b, a.dtype.computed_as), alpha)
    if addend and beta == 1 and result.quantized and result.dtype.is_float:
        result = plus_bias(result, addend)
    elif addend and beta:
        addend = broadcast(decoded(scaled(addend, beta)), result.shape)
        result = pointwise(operator.add, result, addend, dtype=promote(result.dtype, addend.dtype))
    return cast(result, a.dtype)


def einsum(equation: str, operands: Sequence[TensorView]) -> TensorView:
    """As in NumPy."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    labels = [
        _labels(term, unnamed=x.rank - len(term.replace("...", "")))
        for term, x in zip(left.split(","), operands, strict=True)
    ]
    sizes: dict[_Label, Size] = {}
    for own, x in zip(labels, operands, strict=True):
        for label, size in zip(own, x.shape, strict=True):
            (sizes[label],) = broadcast_shapes([sizes.get(label, 1)], [size])
    result = right if arrow else _implied_result(left)
    kept = _labels(result, unnamed=sum(isinstance(label, int) for label in sizes))
    if len(set(kept)) < len(kept):
        raise ModelError(f"its result {result!r} names an axis twice")

    def element(at: Point, *readers: Reader) -> Expr:
        summed = [label for label in sizes if label not in kept]
        over = {x: reductions.reduce_axis(sizes[x], f"k{n}") for n, x in enumerate(summed)}
        point = dict(zip(kept, at, strict=True)) | over
        factors = [
            x[[point[label] for label in own]] for x, own in zip(readers, labels, strict=True)
        ]
        term: Expr = reduce(operator.mul, factors)
        return reductions.sum(term, list(over.values())) if over else term

    spread = [
        broadcast(x if x.is_constant else decoded(x), tuple(sizes[label] for label in own))
        for x, own in zip(operands, labels, strict=True)
    ]
    return operation(Kind.PRODUCT, spread, element, (sizes[label] for label in kept))


def _implied_result(terms: str) -> str:
    once = [letter for letter, count in Counter(terms).items() if count == 1 and letter.isalpha()]
    return "..." + "".join(sorted(once))


def _labels(term: str, unnamed: int) -> list[_Label]:
    """`unnamed` is the number of axes that an ellipsis stands for."""
    before, ellipsis, after = term.partition("...")
    return [*before, *range(-unnamed if ellipsis else 0, 0), *after]
