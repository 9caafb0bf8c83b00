"""Matrix products, and their general form."""

import math
import operator
from collections import Counter
from functools import reduce

import numpy as np

from metasched.errors import ModelError
from metasched.ir.dtypes import DType, promote
from metasched.ir.language import reductions
from metasched.ir.language.expr import Expr
from metasched.model.from_onnx.node import Node, converts
from metasched.model.graph import Kind, Reader, Value
from metasched.model.operations import broadcast, cast, operation, pointwise
from metasched.model.views import reshape, reshapes_freely, transpose, without


def matmul(a: Value, b: Value, dtype: DType | None = None) -> Value:
    """As in NumPy. Against one matrix, all rows form one axis, which tiles fill better."""
    if a.rank == 1:
        product = matmul(reshape(a, (1, a.size)), b, dtype)
        return without(product, [max(product.rank - 2, 0)])
    if b.rank == 1:
        return without(matmul(a, reshape(b, (b.size, 1)), dtype), [a.rank - 1])
    depth, columns = b.shape[-2:]
    if a.shape[-1] != depth:
        raise ModelError(f"the shapes {a.shape} and {b.shape} cannot be multiplied")
    rows = (math.prod(a.shape[:-1]), depth)
    if a.rank > 2 and b.rank == 2 and reshapes_freely(a, rows):
        return reshape(matmul(reshape(a, rows), b, dtype), (*a.shape[:-1], columns))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    wide = (dtype or a.dtype).computed_as

    def element(at: list[Expr], left: Reader, right: Reader) -> Expr:
        *outer, i, j = at
        k = reductions.reduce_axis(depth)
        return reductions.sum(left[[*outer, i, k]].astype(wide) * right[[*outer, k, j]], k)

    operands = [broadcast(each, (*batch, *each.shape[-2:])) for each in (a, b)]
    return operation(Kind.PRODUCT, operands, element, (*batch, a.shape[-2], columns), dtype)


@converts("MatMul")
def _matmul(node: Node) -> Value:
    return matmul(node[0], node[1])


@converts("Gemm")
def _gemm(node: Node) -> Value:
    a, b = (_swapped(node[n]) if node(f"trans{x}") else node[n] for n, x in enumerate("AB"))
    result, alpha, beta = matmul(a, b, a.dtype.computed_as), node("alpha"), node("beta")
    # The factors are floats even where the matrices are integers. Only the result is rounded.
    scaled_as = a.dtype.computed_as if a.dtype.is_float else DType.FLOAT64

    def scaled(x: Value, factor: float) -> Value:
        if factor == 1:
            return x
        return pointwise(lambda v: v.astype(scaled_as) * factor, x, dtype=scaled_as)

    result = scaled(result, alpha)
    if (addend := node.optional(2)) and beta:
        addend = broadcast(scaled(addend, beta), result.shape)
        result = pointwise(operator.add, result, addend, dtype=promote(result.dtype, addend.dtype))
    return cast(result, a.dtype)


def _swapped(x: Value) -> Value:
    return transpose(x, (*range(x.rank)[:-2], *range(x.rank)[:-3:-1]))


def minus_zero_point(x: Value, zero: Value | None) -> Value:
    if zero is None:
        return x
    return pointwise(lambda v, z: v.astype(DType.INT16) - z, x, zero, dtype=DType.INT16)


@converts("MatMulInteger")
def _integer_matmul(node: Node) -> Value:
    of_rows = node.optional(2)
    if of_rows and of_rows.rank == 1:
        of_rows = reshape(of_rows, (of_rows.size, 1)[: node[0].rank])
    a, b = minus_zero_point(node[0], of_rows), minus_zero_point(node[1], node.optional(3))
    return matmul(a, b, DType.INT32)


@converts("Einsum")
def _einsum(node: Node) -> Value:
    operands = node.operands
    left, arrow, right = node("equation").replace(" ", "").partition("->")
    terms = list(zip(left.split(","), operands, strict=True))
    labels = [_labels(term, x.rank - len(term.replace("...", ""))) for term, x in terms]
    sizes: dict[str | int, int] = {}
    for own, x in zip(labels, operands, strict=True):
        for label, size in zip(own, x.shape, strict=True):
            (sizes[label],) = np.broadcast_shapes(sizes.get(label, 1), size)
    once = sorted(letter for letter, n in Counter(left).items() if n == 1 and letter.isalpha())
    unnamed = sum(isinstance(label, int) for label in sizes)
    kept = _labels(right if arrow else "..." + "".join(once), unnamed)
    if len(set(kept)) < len(kept):
        raise ModelError(f"its result {right!r} names an axis twice")

    def element(at: list[Expr], *readers: Reader) -> Expr:
        summed = [label for label in sizes if label not in kept]
        over = {x: reductions.reduce_axis(sizes[x], f"k{n}") for n, x in enumerate(summed)}
        point = dict(zip(kept, at, strict=True)) | over
        factors = [
            x[[point[label] for label in own]] for x, own in zip(readers, labels, strict=True)
        ]
        term: Expr = reduce(operator.mul, factors)
        return reductions.sum(term, list(over.values())) if over else term

    spread = [
        broadcast(x, tuple(sizes[label] for label in own))
        for x, own in zip(operands, labels, strict=True)
    ]
    return operation(Kind.PRODUCT, spread, element, (sizes[label] for label in kept))


def _labels(term: str, unnamed: int) -> list[str | int]:
    """The axes behind an ellipsis are numbered from the last, as they broadcast."""
    before, ellipsis, after = term.partition("...")
    return [*before, *range(-unnamed if ellipsis else 0, 0), *after]
