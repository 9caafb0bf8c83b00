"""Pooling over windows."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from metasched.ir.dtypes import DType, Number
from metasched.ir.language import reductions
from metasched.ir.language.expr import Expr
from metasched.model.from_onnx.node import Node, converts
from metasched.model.from_onnx.sliding import Sliding, channels_last
from metasched.model.graph import Kind, Reader, Value, constant, dense_strides
from metasched.model.operations import operation, pointwise

_Pool = Callable[[Expr, list[Expr], list[Expr]], Expr]
"""From an element, the taps, and the result's point."""


def _pooled(x: Value, sliding: Sliding, filling: Number, pool: _Pool, dtype: DType) -> Value:
    def element(at: list[Expr], image: Reader) -> Expr:
        taps = sliding.window.taps()
        point = [*at[:2], *sliding.window.positions(at[2:], taps)]
        return pool(sliding.padded(image, filling)[point], taps, at)

    shape = (*x.shape[:2], *sliding.output)
    return operation(Kind.WINDOW, [x], element, shape, dtype, channels_last(x.rank))


@converts("MaxPool")
def _max_pool(node: Node) -> list[Value]:
    x, kernel = node[0], node("kernel_shape")
    sliding, least = Sliding(node, kernel), -math.inf if x.dtype.is_float else x.dtype.limits[0]
    spatial = range(2, x.rank)
    strides = dense_strides(x.shape, (0, 1, *spatial[:: -1 if node("storage_order") else 1]))

    def place(at: list[Expr], taps: list[Expr]) -> list[Expr]:
        padded = sliding.window.positions(at[2:], taps)
        return [i - before for i, (before, _) in zip(padded, sliding.padding, strict=True)]

    def position(value: Expr, taps: list[Expr], at: list[Expr]) -> Expr:
        inside = [(i >= 0) & (i < n) for i, n in zip(place(at, taps), sliding.sizes, strict=True)]
        best = reductions.argmax(value, taps, reduce(operator.and_, inside))[0]
        digits = zip(dense_strides(tuple(kernel)), kernel, strict=True)
        point = [*at[:2], *place(at, [best // step % size for step, size in digits])]
        offset: Expr = reduce(operator.add, map(operator.mul, point, strides))
        return offset

    results = [_pooled(x, sliding, least, lambda v, taps, _: reductions.max(v, taps), x.dtype)]
    if node.output_count > 1:
        results.append(_pooled(x, sliding, least, position, DType.INT64))
    return results


@converts("AveragePool")
def _average_pool(node: Node) -> Value:
    x, kernel, dtype = node[0], node("kernel_shape"), node[0].dtype.computed_as
    sliding, counts = Sliding(node, kernel), np.ones((), np.int64)
    for axis, (before, after) in enumerate(sliding.padding):
        starts = np.arange(sliding.output[axis])[:, None] * sliding.strides[axis]
        places = starts + np.arange(kernel[axis]) * sliding.dilations[axis]
        end = before + sliding.sizes[axis]
        first, stop = (0, end + after) if node("count_include_pad") else (before, end)
        counts = np.multiply.outer(counts, ((places >= first) & (places < stop)).sum(1))
    sums = _pooled(x, sliding, 0, lambda v, taps, _: reductions.sum(v.astype(dtype), taps), dtype)
    divisor = constant(counts.max() if np.ptp(counts) == 0 else counts, dtype)
    return pointwise(operator.truediv, sums, divisor, dtype=x.dtype)
